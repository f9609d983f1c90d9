//! The AdmissionCheck's decisions: listing them, verifying the journal, and replaying them.

mod export;
mod log;
mod replay;
mod summary;
mod verify;

pub use self::export::JournalExport;
pub use self::log::{DecisionLog, JobDecisions};
pub use self::replay::{ReplayReport, replay};
pub use self::summary::{
    DecisionContext, DecisionDetail, DecisionFilter, DecisionSummary, find, list,
};
pub use self::verify::{
    SigningKeys, Verification, VerificationResult, verify, verify_archive, verify_cluster,
};
