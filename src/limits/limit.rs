//! What every kind of limit has in common.

use crate::policy::caps::CapId;

/// Names one limit. Held Workloads wait in one queue for each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LimitId {
    Cap(CapId),
    Budget(String),
}

/// How a workload stands with one limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FitStatus {
    Fits,
    /// The limit has too little left now.
    Short,
    /// The workload would fit, but work ahead of it waits for the same limit.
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

impl FitStatus {
    /// Returns whether the workload is sure to fit once earlier work is out of the way.
    pub fn is_waiting_for_turn(self) -> bool {
        matches!(self, Self::Short | Self::Behind)
    }
}
