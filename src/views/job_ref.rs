//! How a view refers to a job.

use std::fmt;

use serde::Serialize;

use crate::limits::planner::JobName;
use crate::model::time::Time;

/// Its text form is `namespace/Kind/name`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobRef {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl JobRef {
    /// Parses the text form. A part that is missing is empty.
    pub fn parse(text: &str) -> Self {
        let (namespace, rest) = text.split_once('/').unwrap_or_default();
        let (kind, name) = rest.split_once('/').unwrap_or_default();
        Self::new(namespace, kind, name)
    }

    pub fn new(namespace: &str, kind: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), kind: kind.to_owned(), name: name.to_owned() }
    }
}

impl From<&JobName> for JobRef {
    fn from(job: &JobName) -> Self {
        Self::parse(&format!("{}/{}", job.namespace, job.name))
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.kind, self.name)
    }
}

/// What tells a job from an earlier one with the same name.
#[derive(Clone, Debug, Default)]
pub struct JobIdentity {
    /// None if the caller may not read the job.
    pub uid: Option<String>,
    /// The name of each of its Workloads, with when that was created.
    pub workloads: Vec<(String, Time)>,
}
