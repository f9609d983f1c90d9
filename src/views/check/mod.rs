//! The webhook's answer for manifests, with or without a cluster.

mod files;
mod prices;
mod report;

pub use self::files::CheckFiles;
pub use self::report::{
    CheckReport, CheckResult, CheckedObject, LocatedFinding, RuleState, Strictness,
};
