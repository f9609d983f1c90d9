//! How a view refers to a job.

use std::fmt;

use serde::Serialize;

/// Its text form is `namespace/Kind/name`.
#[derive(Clone, Debug, Serialize)]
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

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.kind, self.name)
    }
}
