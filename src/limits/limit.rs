//! What every kind of limit has in common.

use std::fmt;

use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::prose::quoted;
use crate::policy::caps::CapId;

/// Names one limit. Held Workloads wait in one queue for each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LimitId {
    Cap(CapId),
    Budget(String),
}

impl LimitId {
    pub fn object(&self) -> ObjectRef {
        match self {
            Self::Cap(cap) => cap.object(),
            Self::Budget(name) => ObjectKind::Budget.named(name),
        }
    }
}

impl fmt::Display for LimitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cap(cap) => write!(f, "the cap of {cap}"),
            Self::Budget(name) => write!(f, "GPU budget {}", quoted(name)),
        }
    }
}

/// How a workload stands with one limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FitStatus {
    Fits,
    /// The limit has too little left now.
    Short,
    /// The workload would fit, but that could delay work which waits ahead of it.
    Behind,
    /// The workload needs more than a budget has for the whole period. Only a carry-over could make
    /// room.
    Oversize,
    /// The workload needs more than the limit could ever have.
    Never,
    /// A budget limits cost, and the workload's GPUs have no price.
    Unpriced,
    /// The workload is running, and a budget that stops running work has nothing left.
    Spent,
}
