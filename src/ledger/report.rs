//! Usage over a span of time, added up by any of the things that a run records.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::adjustments::{Adjustment, Adjustments, Charge, Correction};
pub use super::group_by::GroupBy;
use super::run::{Source, UsageInterval, UsageRecord};
use crate::model::account::{Account, Allocation};
use crate::model::amount::Amount;
use crate::model::calendar::{Period, Window, Zone};
use crate::model::priority::PriceFactor;
use crate::model::signed_amount::SignedAmount;
use crate::model::time::Time;
use crate::policy::budget::Budget;

/// What `usage --by source` shows for an adjustment.
const ADJUSTMENT_SOURCE: &str = "adjustment";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// The use as it was metered.
    pub amount: Amount,
    /// What adjustments have added to that.
    pub adjusted: SignedAmount,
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

impl Totals {
    /// Returns what is charged: the use, with its adjustments.
    pub fn net(&self) -> SignedAmount {
        SignedAmount::from(self.amount) + self.adjusted
    }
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
    /// By name, each adjustment that is in the report, with what it adds there.
    pub adjustments: BTreeMap<String, (Arc<Adjustment>, SignedAmount)>,
    runs_added: u64,
    /// The jobs whose pods have been counted as a run: in which line, or with None in the total.
    counted_jobs: HashSet<(Option<GroupKey>, String)>,
}

#[derive(Clone, Copy, PartialEq)]
enum RunState {
    Ended,
    Open,
}

/// What one line's key is made from.
#[derive(Clone, Copy)]
struct Row<'a> {
    account: &'a Account,
    /// The job, as `Kind/name`. A charge has none.
    owner: Option<&'a str>,
    source: &'static str,
    allocation: &'a Allocation,
    /// When the report shows it.
    reported_at: Time,
    used_at: Time,
    adjustment: Option<&'a Arc<Adjustment>>,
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
            adjustments: BTreeMap::new(),
            runs_added: 0,
            counted_jobs: HashSet::new(),
        }
    }

    /// Returns the time whose ended use has to be added.
    pub fn use_needed(&self, adjustments: &Adjustments) -> Window {
        if self.budget.is_some() { self.window } else { adjustments.use_reported_in(self.window) }
    }

    /// Adds use that has ended, with its corrections.
    pub fn add_ended(&mut self, record: &UsageRecord, adjustments: &Adjustments) {
        self.add(record, RunState::Ended, adjustments);
    }

    /// Adds one of the ledger's [`open_use`](super::state::LedgerState::open_use), with its corrections.
    pub fn add_open(&mut self, record: &UsageRecord, adjustments: &Adjustments) {
        self.add(record, RunState::Open, adjustments);
    }

    pub fn add_charge(&mut self, charge: &Charge<'_>) {
        if self.window.contains(charge.at) && self.counts(&charge.allocation) {
            let row = Row {
                account: charge.account,
                owner: None,
                source: ADJUSTMENT_SOURCE,
                allocation: &charge.allocation,
                reported_at: charge.at,
                used_at: charge.at,
                adjustment: Some(charge.adjustment),
            };
            self.adjust(row, charge.adjustment, charge.adjustment.amount);
        }
    }

    fn counts(&self, allocation: &Allocation) -> bool {
        self.budget.as_ref().is_none_or(|budget| budget.charges(allocation))
    }

    /// Returns the period at whose ends use has to be cut, so that each part has one key.
    fn grain(&self) -> Period {
        if self.by.contains(&GroupBy::Day) {
            Period::Daily
        } else if self.by.contains(&GroupBy::UsageMonth) {
            Period::Monthly
        } else {
            Period::Once
        }
    }

    fn add(&mut self, record: &UsageRecord, state: RunState, adjustments: &Adjustments) {
        self.runs_added += 1;
        for UsageInterval { allocation, from, to } in &record.intervals {
            if !self.counts(allocation) {
                continue;
            }
            let within = Window { start: *from, end: *to }.intersect(self.window);
            for part in self.zone.cut(self.grain(), within) {
                let amount = allocation.rate().times(part.length().0);
                let key = self.key(Row::of(record, allocation, part.start));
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
            }
        }
        if adjustments.count() > 0 {
            let UsageRecord { account, owner, intervals, .. } = record;
            adjustments.apply(account, owner, intervals, |it| self.correct(record, &it));
        }
    }

    /// Takes the use off as it was charged, and adds it as it is charged now. A budget takes that in
    /// the period of the use. Any other report shows it when the adjustment was applied.
    fn correct(&mut self, record: &UsageRecord, correction: &Correction<'_>) {
        let Correction { adjustment, before, after } = correction;
        let (used, grain, applied_at) = match self.budget {
            Some(_) => (after.window.intersect(self.window), self.grain(), None),
            None if !self.window.contains(adjustment.applied_at) => return,
            None => (after.window, Period::Monthly, Some(adjustment.applied_at)),
        };
        if !self.counts(&after.allocation) {
            return;
        }
        for part in self.zone.cut(grain, used) {
            let [old, new] = [before, after].map(|it| SignedAmount::from(it.amount_in(part)));
            if old == new {
                continue;
            }
            for (allocation, amount) in [(&before.allocation, -old), (&after.allocation, new)] {
                let row = Row {
                    source: ADJUSTMENT_SOURCE,
                    reported_at: applied_at.unwrap_or(part.start),
                    adjustment: Some(adjustment),
                    ..Row::of(record, allocation, part.start)
                };
                self.adjust(row, adjustment, amount);
            }
        }
    }

    fn adjust(&mut self, row: Row<'_>, adjustment: &Arc<Adjustment>, amount: SignedAmount) {
        let key = self.key(row);
        self.lines.entry(key).or_default().adjusted += amount;
        self.total.adjusted += amount;
        let none = || (Arc::clone(adjustment), SignedAmount::ZERO);
        self.adjustments.entry(adjustment.name.clone()).or_insert_with(none).1 += amount;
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

    fn key(&self, row: Row<'_>) -> GroupKey {
        self.by.iter().map(|by| self.value(by, row)).collect()
    }

    fn value(&self, by: &GroupBy, row: Row<'_>) -> Option<String> {
        let Row { account: Account { consumer, labels }, allocation, .. } = row;
        let unless_empty = |text: &String| (!text.is_empty()).then(|| text.clone());
        match by {
            GroupBy::Team => consumer.team.clone(),
            GroupBy::Namespace => unless_empty(&consumer.namespace),
            GroupBy::User => consumer.user.clone(),
            GroupBy::Flavor => unless_empty(&allocation.flavor),
            GroupBy::Day => Some(self.zone.date(row.reported_at).to_string()),
            GroupBy::UsageMonth => Some(self.zone.month(row.used_at)),
            GroupBy::Workload => row.owner.map(|owner| format!("{}/{owner}", consumer.namespace)),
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
            GroupBy::Source => Some(row.source.to_owned()),
            GroupBy::Adjustment => row.adjustment.map(|adjustment| adjustment.name.clone()),
            GroupBy::Label(key) => labels.get(key).cloned(),
            GroupBy::Labels => (!labels.is_empty()).then(|| serde_json::json!(labels).to_string()),
        }
    }
}

impl<'a> Row<'a> {
    fn of(record: &'a UsageRecord, allocation: &'a Allocation, used_at: Time) -> Self {
        Self {
            account: &record.account,
            owner: Some(&record.owner),
            source: record.source.name(),
            allocation,
            reported_at: used_at,
            used_at,
            adjustment: None,
        }
    }
}
