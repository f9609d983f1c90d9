//! The ways in which reading or writing the journal fails.

use crate::cluster::client::ApiError;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error(transparent)]
    Api(#[from] ApiError),
    /// A newer leader has changed the head, so this one must stop.
    #[error("another replica has written the journal")]
    Fenced,
    /// Trying again will not help; an administrator has to act.
    #[error("the journal cannot be used: {0}")]
    Damaged(String),
    /// A newer version has written what this one cannot read. That is no damage.
    #[error("the journal cannot be used: {0}")]
    TooNew(String),
}

impl JournalError {
    /// Returns the reason for the AdmissionCheck's condition, if trying again will not help.
    pub fn lasting_reason(&self) -> Option<&'static str> {
        match self {
            Self::Api(_) | Self::Fenced => None,
            Self::Damaged(_) => Some("JournalDamaged"),
            Self::TooNew(_) => Some("JournalTooNew"),
        }
    }
}
