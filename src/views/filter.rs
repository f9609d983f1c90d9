//! What a caller can narrow a view to.

use serde::Serialize;

use crate::model::duration::Seconds;
use crate::model::time::Time;

/// A field that is None filters nothing. Each view uses the fields that make sense for it.
#[derive(Clone, Debug, Default)]
pub struct ViewFilter {
    pub namespace: Option<String>,
    pub team: Option<String>,
    pub queue: Option<String>,
    /// The key of a [`super::workloads::Category`].
    pub category: Option<String>,
    /// How far back from now to look.
    pub range: Option<Seconds>,
    /// Part of a job's name, or the start of a decision's id.
    pub search: Option<String>,
    pub budget: Option<String>,
    pub page: usize,
}

impl ViewFilter {
    /// The start of the time range.
    pub fn since(&self, now: Time) -> Option<Time> {
        self.range.map(|range| now.minus(range))
    }

    pub fn includes_time(&self, time: Time, now: Time) -> bool {
        self.since(now).is_none_or(|since| since <= time)
    }

    pub fn includes_owner(&self, namespace: &str, team: Option<&str>) -> bool {
        self.namespace.as_deref().is_none_or(|wanted| wanted == namespace)
            && self.team.as_deref().is_none_or(|wanted| Some(wanted) == team)
    }
}

/// The values that a view suggests for its filters.
#[derive(Default, Serialize)]
pub struct Suggestions {
    pub namespaces: Vec<String>,
    pub teams: Vec<String>,
    pub queues: Vec<String>,
}
