//! The changes that can be made to the ledger.

use std::sync::Arc;

use super::adjustments::Adjustment;
use super::grants::GrantHistory;
use super::pod_use::Settlement;
use super::run::Run;
use crate::model::account::Allocation;
use crate::model::time::Time;

/// One change to the ledger. `uid` is that of the run's Workload. Applying a run's event a second
/// time changes nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum LedgerEvent {
    /// The Workload has been allowed, and its GPUs count from now on.
    Reserve { run: Box<Run> },
    /// Kueue has admitted the Workload, and charging starts.
    Begin { uid: String, at: Time },
    /// The Workload has another number of GPUs, as when some of its pods have finished, or another
    /// price.
    Resize { uid: String, at: Time, allocations: Vec<Allocation> },
    End {
        uid: String,
        at: Time,
        /// Whether the run's start or end was not seen, so that its length is an upper bound.
        is_estimated: bool,
        /// Whether the job has yet to finish, and so can run again.
        may_return: bool,
    },
    /// A budget has been seen for the first time, or its grants have changed.
    SetGrants { budget: String, history: GrantHistory },
    /// The use by pods has been brought up to date. The first such event starts the metering of pods.
    SettlePods(Box<Settlement>),
    /// A GPUAdjustment has been applied.
    Adjust(Arc<Adjustment>),
}

impl LedgerEvent {
    /// Returns the uid of the Workload whose run the event changes.
    pub fn uid(&self) -> Option<&str> {
        match self {
            Self::Reserve { run } => Some(&run.uid),
            Self::Begin { uid, .. } | Self::Resize { uid, .. } | Self::End { uid, .. } => Some(uid),
            Self::SetGrants { .. } | Self::SettlePods(_) | Self::Adjust(_) => None,
        }
    }
}
