//! Usage over a span of time, added up by any of the things that a run records.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::pod_use::PodUse;
use super::run::{Run, Source, UsageInterval, UsageRecord};
use crate::model::amount::Amount;
use crate::model::calendar::{Period, Window, Zone};
use crate::model::labels;
use crate::model::priority::PriceFactor;
use crate::model::time::Time;
use crate::policy::budget::Budget;

/// One column of a report's key, as `usage --by` names it.
#[derive(Clone, Debug, PartialEq)]
pub enum GroupBy {
    Team,
    Namespace,
    User,
    Flavor,
    Day,
    Workload,
    Price,
    PriorityClass,
    PriceFactor,
    BestEffort,
    Source,
    Label(String),
    /// All recorded labels, as one JSON object.
    Labels,
}

const NAMED: [(&str, GroupBy); 12] = [
    ("team", GroupBy::Team),
    ("namespace", GroupBy::Namespace),
    ("user", GroupBy::User),
    ("flavor", GroupBy::Flavor),
    ("day", GroupBy::Day),
    ("workload", GroupBy::Workload),
    ("price", GroupBy::Price),
    ("priority-class", GroupBy::PriorityClass),
    ("price-factor", GroupBy::PriceFactor),
    ("best-effort", GroupBy::BestEffort),
    ("source", GroupBy::Source),
    ("labels", GroupBy::Labels),
];

impl FromStr for GroupBy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Some((_, by)) = NAMED.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            return Ok(by);
        }
        match text.strip_prefix("label:").unwrap_or(text) {
            key if labels::is_key(key) => Ok(Self::Label(key.to_owned())),
            _ => Err(
                "use team, namespace, user, flavor, day, workload, price, priority-class, price-factor, \
                 best-effort, source or a label's key",
            ),
        }
    }
}

impl fmt::Display for GroupBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(key) => write!(f, "label:{key}"),
            _ => f.write_str(NAMED.iter().find(|(_, by)| by == self).map_or("", |(name, _)| name)),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub amount: Amount,
    /// The number of runs. An unqueued job counts as one. Lingering use is the tail of a run, so it
    /// counts only in a line of its own.
    pub runs: u64,
    /// The part of the amount that has no price.
    pub unpriced: Amount,
    /// The part that belongs to runs whose start or end was not seen.
    pub estimated: Amount,
    /// The part that belongs to runs which have not ended.
    pub running: Amount,
    /// The number of the last run that was counted. One run can add many intervals.
    last_run: u64,
}

/// One value for each [`GroupBy`], or None where a run has no such value.
pub type GroupKey = Vec<Option<String>>;

pub struct UsageReport {
    pub by: Vec<GroupBy>,
    pub window: Window,
    /// The zone whose midnights end the days.
    pub zone: Zone,
    /// If there is one, only the GPUs that this budget charges for count.
    pub budget: Option<Arc<Budget>>,
    pub lines: BTreeMap<GroupKey, Totals>,
    pub total: Totals,
    runs_added: u64,
    /// The jobs whose pods have been counted as a run: in which line, or with None in the total.
    counted_jobs: HashSet<(Option<GroupKey>, String)>,
}

#[derive(Clone, Copy, PartialEq)]
enum RunState {
    Ended,
    Open,
}

impl UsageReport {
    pub fn new(by: Vec<GroupBy>, window: Window, zone: Zone) -> Self {
        Self {
            by,
            window,
            zone,
            budget: None,
            lines: BTreeMap::new(),
            total: Totals::default(),
            runs_added: 0,
            counted_jobs: HashSet::new(),
        }
    }

    pub fn add_ended(&mut self, record: &UsageRecord) {
        self.add(record, RunState::Ended);
    }

    /// Adds what an open run has used so far.
    pub fn add_open(&mut self, run: &Run, now: Time) {
        self.add(&run.record_until(run.latest_end(now)), RunState::Open);
    }

    /// Adds what a job's pods have held since their last change.
    pub fn add_open_pods(&mut self, pods: &PodUse, now: Time) {
        self.add(&pods.record_until(now), RunState::Open);
    }

    fn add(&mut self, record: &UsageRecord, state: RunState) {
        self.runs_added += 1;
        let period = if self.by.contains(&GroupBy::Day) { Period::Daily } else { Period::Once };
        for interval in &record.intervals {
            let allocation = &interval.allocation;
            if self.budget.as_ref().is_some_and(|budget| !budget.charges(allocation)) {
                continue;
            }
            let mut rest = Window { start: interval.from, end: interval.to }.intersect(self.window);
            while rest.start < rest.end {
                let part = self.zone.window(period, rest.start).intersect(rest);
                let amount = allocation.rate().times(part.length().0);
                let key: GroupKey =
                    self.by.iter().map(|by| self.value(by, record, interval, part)).collect();
                let is_run = [Some(&key), None].map(|line| self.counts_as_run(record, line));
                let both = [self.lines.entry(key).or_default(), &mut self.total];
                for (totals, is_run) in both.into_iter().zip(is_run) {
                    totals.amount += amount;
                    if allocation.price.is_none() {
                        totals.unpriced += amount;
                    }
                    if record.is_estimated {
                        totals.estimated += amount;
                    }
                    if state == RunState::Open {
                        totals.running += amount;
                    }
                    if is_run && totals.last_run != self.runs_added {
                        totals.last_run = self.runs_added;
                        totals.runs += 1;
                    }
                }
                rest.start = part.end;
            }
        }
    }

    /// Returns whether the record adds to the runs of this line, or with None to those of the total.
    /// One job's pods can leave many records.
    fn counts_as_run(&mut self, record: &UsageRecord, line: Option<&GroupKey>) -> bool {
        match record.source {
            Source::Queued => true,
            Source::Lingering if line.is_none() || !self.by.contains(&GroupBy::Source) => false,
            _ => {
                let job = format!("{}/{}", record.account.consumer.namespace, record.owner);
                self.counted_jobs.insert((line.cloned(), job))
            }
        }
    }

    fn value(
        &self,
        by: &GroupBy,
        record: &UsageRecord,
        interval: &UsageInterval,
        part: Window,
    ) -> Option<String> {
        let (consumer, labels) = (&record.account.consumer, &record.account.labels);
        let allocation = &interval.allocation;
        match by {
            GroupBy::Team => consumer.team.clone(),
            GroupBy::Namespace => Some(consumer.namespace.clone()),
            GroupBy::User => consumer.user.clone(),
            GroupBy::Flavor => (!allocation.flavor.is_empty()).then(|| allocation.flavor.clone()),
            GroupBy::Day => Some(self.zone.date(part.start).to_string()),
            GroupBy::Workload => Some(format!("{}/{}", consumer.namespace, record.owner)),
            GroupBy::Price => allocation.price.map(|price| price.to_string()),
            GroupBy::PriorityClass => allocation.class.as_ref().map(|class| class.name.clone()),
            GroupBy::PriceFactor => Some(
                allocation
                    .class
                    .as_ref()
                    .map_or(PriceFactor::ONE, |it| it.price_factor)
                    .to_string(),
            ),
            GroupBy::BestEffort => Some(allocation.is_best_effort().to_string()),
            GroupBy::Source => Some(record.source.name().to_owned()),
            GroupBy::Label(key) => labels.get(key).cloned(),
            GroupBy::Labels => (!labels.is_empty()).then(|| serde_json::json!(labels).to_string()),
        }
    }
}
