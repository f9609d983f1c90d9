//! One result of one of the doctor's tests.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    Warning,
    Failed,
    /// The test could not run, as when the caller is not allowed to.
    Unknown,
}

#[derive(Serialize)]
pub struct Diagnostic {
    pub status: Health,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Diagnostic {
    pub fn ok(message: impl Into<String>) -> Self {
        Self { status: Health::Ok, message: message.into(), fix: None }
    }

    pub fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Health::Warning, message: message.into(), fix: Some(fix.into()) }
    }

    pub fn failed(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Health::Failed, ..Self::warning(message, fix) }
    }

    pub fn unknown(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Health::Unknown, ..Self::warning(message, fix) }
    }
}
