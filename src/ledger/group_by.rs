//! The things by which a report can be added up.

use std::fmt;
use std::str::FromStr;

use crate::model::labels;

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
    /// The name of the adjustment.
    Adjustment,
    /// The month of the use, which for an adjustment can be earlier than its day.
    UsageMonth,
    Label(String),
    /// All recorded labels, as one JSON object.
    Labels,
}

const NAMED: [(&str, GroupBy); 14] = [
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
    ("adjustment", GroupBy::Adjustment),
    ("usage-month", GroupBy::UsageMonth),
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
                 best-effort, source, adjustment, usage-month or a label's key",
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
