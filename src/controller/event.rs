//! What the watches and the calls to the API server report to the leader's loop.

use std::collections::HashSet;

use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::allowances::AllowanceEvent;
use crate::cluster::client::ApiError;
use crate::cluster::watch::Change;
use crate::metering::meter::PodEvent;
use crate::model::facts::MissingFact;
use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;
use crate::reconcile::plan::OwnerRead;
use crate::reconcile::write::WorkloadWrite;

/// A string is a Workload's `namespace/name`, unless the variant says otherwise.
pub enum Event {
    WorkloadChanged(Box<KueueWorkload>),
    WorkloadDeleted(Box<KueueWorkload>),
    /// The Workload was deleted while there was no leader. The time is its `deletionTimestamp`.
    WorkloadDeletedEarlier(Box<KueueWorkload>, Option<Time>),
    WorkloadUnreadable(String),
    UnreadableWorkloadDeleted(String),
    /// Kueue's CRD has come back, and the Workloads are being listed.
    ListBegan,
    ListEnded(HashSet<String>),
    Pod(PodEvent),
    /// Every change of a pod up to this resourceVersion has been reported.
    PodsSeenUpTo(String),
    OwnerRead(String, OwnerRead),
    /// Holds None if the object does not exist.
    FactRead(MissingFact, Result<Option<Value>, ApiError>),
    /// A fact that could not be read may be asked for again.
    FactIsDue(MissingFact),
    /// Holds the version that the write made, or None if it failed.
    WriteEnded(Box<WorkloadWrite>, Option<String>),
    GateChecked {
        key: String,
        has_failed: bool,
    },
    Adjustment(Change),
    AdjustmentStatusWritten {
        name: String,
        has_failed: bool,
    },
    Allowance(AllowanceEvent),
}

#[derive(Clone)]
pub struct EventSender(pub UnboundedSender<Event>);

impl EventSender {
    pub fn send(&self, event: Event) {
        // A send fails only when the term has ended.
        let _ = self.0.send(event);
    }
}
