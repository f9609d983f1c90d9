//! The query string of a page's address. It holds all of the page's state, and every link carries
//! it along.

use serde::{Deserialize, Serialize};

use crate::model::duration::Seconds;
use crate::views::filter::ViewFilter;
use crate::views::job_ref::JobRef;

/// An empty value filters nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PageQuery {
    pub ns: String,
    pub team: String,
    pub queue: String,
    pub state: String,
    pub range: String,
    pub q: String,
    pub budget: String,
    pub page: String,
    /// The job that the job page shows, as `namespace/Kind/name`.
    pub job: String,
}

impl PageQuery {
    pub fn parse(query: &str) -> Self {
        serde_urlencoded::from_str(query).unwrap_or_default()
    }

    pub fn filter(&self) -> ViewFilter {
        let if_set = |value: &String| (!value.is_empty()).then(|| value.clone());
        ViewFilter {
            namespace: if_set(&self.ns),
            team: if_set(&self.team),
            queue: if_set(&self.queue),
            category: if_set(&self.state),
            range: Seconds::parse(&self.range),
            search: if_set(&self.q),
            budget: if_set(&self.budget),
            page: self.page.parse().unwrap_or(1),
        }
    }

    /// The name and the value of each parameter that is set.
    pub fn parameters(&self) -> Vec<(String, String)> {
        let encoded = serde_urlencoded::to_string(self).unwrap_or_default();
        let mut parameters: Vec<(String, String)> =
            serde_urlencoded::from_str(&encoded).unwrap_or_default();
        parameters.retain(|(_, value)| !value.is_empty());
        parameters
    }

    /// A link to `route` with all of these parameters.
    pub fn link(&self, route: &str) -> String {
        match serde_urlencoded::to_string(self.parameters()) {
            Ok(query) if !query.is_empty() => format!("{route}?{query}"),
            _ => route.to_owned(),
        }
    }

    /// A link to the first page of `route`, with the same filters.
    pub fn link_to_start(&self, route: &str) -> String {
        Self { page: String::new(), job: String::new(), ..self.clone() }.link(route)
    }

    pub fn link_to_job(&self, job: &JobRef) -> String {
        Self { job: job.to_string(), ..self.clone() }.link("job")
    }
}
