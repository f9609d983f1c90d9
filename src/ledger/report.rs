//! Use over a stretch of time, added up by whatever a run records.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::run::{Row, Stretch};
use crate::model::amount::Amount;
use crate::model::calendar::{Period, Window, Zone};
use crate::model::labels;

#[derive(Clone, Debug, PartialEq)]
pub enum By {
    Team,
    Namespace,
    User,
    Flavor,
    Day,
    Workload,
    Price,
    Label(String),
    /// All of them, as a JSON object.
    Labels,
}

const NAMED: [(&str, By); 8] = [
    ("team", By::Team),
    ("namespace", By::Namespace),
    ("user", By::User),
    ("flavor", By::Flavor),
    ("day", By::Day),
    ("workload", By::Workload),
    ("price", By::Price),
    ("labels", By::Labels),
];

impl FromStr for By {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = NAMED.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        let key = text.trim().strip_prefix("label:").unwrap_or(text.trim());
        let label = labels::is_key(key).then(|| Self::Label(key.to_owned()));
        named
            .map(|(_, by)| by)
            .or(label)
            .ok_or("use team, namespace, user, flavor, day, workload, price or a label's key")
    }
}

impl fmt::Display for By {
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
    pub runs: u64,
    /// The parts of the amount that have no price, whose start or end was not seen, and that belong
    /// to runs which have not ended.
    pub unpriced: Amount,
    pub estimated: Amount,
    pub running: Amount,
    /// The number of the last run counted, since one run can have many stretches.
    last: u64,
}

/// None where a run has no such thing.
pub type Key = Vec<Option<String>>;

pub struct Report {
    pub by: Vec<By>,
    pub window: Window,
    pub zone: Zone,
    /// Only these flavors count. Empty for all.
    pub flavors: Vec<String>,
    pub lines: BTreeMap<Key, Totals>,
    pub total: Totals,
    rows: u64,
}

impl Report {
    pub fn new(by: Vec<By>, window: Window, zone: Zone) -> Self {
        Self {
            by,
            window,
            zone,
            flavors: Vec::new(),
            lines: BTreeMap::new(),
            total: Totals::default(),
            rows: 0,
        }
    }

    pub fn add(&mut self, row: &Row, is_running: bool) {
        self.rows += 1;
        let period = if self.by.contains(&By::Day) { Period::Daily } else { Period::Once };
        for stretch in row
            .stretches
            .iter()
            .filter(|s| self.flavors.is_empty() || self.flavors.contains(&s.share.flavor))
        {
            let mut rest = Window { start: stretch.from, end: stretch.to }.within(self.window);
            while rest.start < rest.end {
                let part = self.zone.window(period, rest.start).within(rest);
                let amount = stretch.share.rate().times(part.length().0);
                let only = |is_so: bool| if is_so { amount } else { Amount::ZERO };
                let key = self.by.iter().map(|by| self.value(by, row, stretch, part)).collect();
                for totals in [self.lines.entry(key).or_default(), &mut self.total] {
                    totals.amount += amount;
                    totals.unpriced += only(stretch.share.price.is_none());
                    totals.estimated += only(row.is_estimated);
                    totals.running += only(is_running);
                    totals.runs +=
                        u64::from(std::mem::replace(&mut totals.last, self.rows) != self.rows);
                }
                rest.start = part.end;
            }
        }
    }

    fn value(&self, by: &By, row: &Row, stretch: &Stretch, part: Window) -> Option<String> {
        let (holder, labels) = (&row.account.holder, &row.account.labels);
        match by {
            By::Team => holder.team.clone(),
            By::Namespace => Some(holder.namespace.clone()),
            By::User => holder.user.clone(),
            By::Flavor => Some(stretch.share.flavor.clone()).filter(|flavor| !flavor.is_empty()),
            By::Day => Some(self.zone.date(part.start).to_string()),
            By::Workload => Some(format!("{}/{}", holder.namespace, row.owner)),
            By::Price => stretch.share.price.map(|price| price.to_string()),
            By::Label(key) => labels.get(key).cloned(),
            By::Labels => (!labels.is_empty()).then(|| serde_json::json!(labels).to_string()),
        }
    }
}
