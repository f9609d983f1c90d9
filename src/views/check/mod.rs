//! The webhook's answer for manifests, with or without a cluster.

mod files;
mod from_allowance;
mod judge;
mod live;
mod misplaced;
mod other_kinds;
mod prices;
mod report;
mod requester;
mod tenant;

pub use self::files::CheckFiles;
pub use self::live::Existing;
pub use self::report::{
    CheckReport, CheckResult, CheckedObject, LocatedFinding, RuleState, Strictness,
};
pub use self::requester::Requester;
