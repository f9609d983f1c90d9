//! What a view shows. All of it lives in the address, and every link carries it along.

use serde::{Deserialize, Serialize};

use crate::model::duration::Seconds;
use crate::model::time::Time;

pub const RANGES: [(&str, &str); 5] = [
    ("", "Any time"),
    ("1h", "Last hour"),
    ("24h", "Last 24 hours"),
    ("7d", "Last 7 days"),
    ("30d", "Last 30 days"),
];

/// An empty value filters nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filters {
    pub ns: String,
    pub team: String,
    pub queue: String,
    pub state: String,
    pub range: String,
    pub q: String,
    pub budget: String,
    pub page: String,
    /// `namespace/Kind/name`.
    pub job: String,
}

impl Filters {
    pub fn parse(query: &str) -> Self {
        serde_urlencoded::from_str(query).unwrap_or_default()
    }

    /// Those that are set.
    pub fn pairs(&self) -> Vec<(String, String)> {
        let all: Vec<(String, String)> =
            serde_urlencoded::from_str(&serde_urlencoded::to_string(self).unwrap_or_default())
                .unwrap_or_default();
        all.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    pub fn link(&self, view: &str) -> String {
        format!("{view}?{}", serde_urlencoded::to_string(self.pairs()).unwrap_or_default())
            .trim_end_matches('?')
            .to_owned()
    }

    /// To another view, from its top.
    pub fn to(&self, view: &str) -> String {
        Self { page: String::new(), job: String::new(), ..self.clone() }.link(view)
    }

    pub fn to_job(&self, namespace: &str, kind: &str, name: &str) -> String {
        Self { job: format!("{namespace}/{kind}/{name}"), ..self.clone() }.link("job")
    }

    pub fn since(&self, now: Time) -> Option<Time> {
        Seconds::parse(&self.range).map(|range| now.minus(range))
    }

    pub fn admits(&self, namespace: &str, team: Option<&str>) -> bool {
        (self.ns.is_empty() || self.ns == namespace)
            && (self.team.is_empty() || team == Some(&self.team))
    }

    /// From 1.
    pub fn page(&self) -> usize {
        self.page.parse().unwrap_or(1).max(1)
    }
}
