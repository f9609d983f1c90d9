//! The reconciler's state at one moment, for questions that change nothing.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::tracked::TrackedWorkload;
use super::wait_queue::WaitQueue;
use super::workloads::Workloads;
use crate::ledger::state::LedgerState;
use crate::limits::Limits;
use crate::model::time::Time;
use crate::policy::snapshot::Snapshot;

/// `capacity.rs`, `schedule.rs` and `preemption.rs` have its questions.
pub struct Outlook<'a> {
    pub snapshot: &'a Snapshot,
    pub limits: &'a Limits,
    pub ledger: &'a LedgerState,
    pub now: Time,
    pub(super) workloads: &'a Workloads,
    pub(super) waiting: &'a WaitQueue,
    /// The first Workload that waits for quota in each `StrictFIFO` ClusterQueue.
    strict_heads: OnceCell<HashMap<&'a str, &'a TrackedWorkload>>,
}

impl<'a> Outlook<'a> {
    pub(super) fn new(
        limits: &'a Limits,
        ledger: &'a LedgerState,
        workloads: &'a Workloads,
        waiting: &'a WaitQueue,
        now: Time,
    ) -> Self {
        let (snapshot, strict_heads) = (limits.snapshot(), OnceCell::new());
        Self { snapshot, limits, ledger, now, workloads, waiting, strict_heads }
    }

    pub(super) fn strict_heads(&self) -> &HashMap<&'a str, &'a TrackedWorkload> {
        self.strict_heads.get_or_init(|| {
            let (facts, mut heads) = (&self.snapshot.facts, HashMap::new());
            if !facts.cluster_queues.iter().any(|(_, queue)| queue.is_strict_fifo) {
                return heads;
            }
            for tracked in self.workloads.iter().filter(|it| it.waits_for_quota()) {
                let workload = &tracked.workload;
                if let Some((local, queue)) =
                    facts.queues_behind(&workload.namespace, &workload.queue)
                    && queue.is_strict_fifo
                    && !(local.is_stopped || queue.is_stopped || queue.is_inactive)
                {
                    let head = heads.entry(local.cluster_queue.as_str()).or_insert(tracked);
                    *head = std::cmp::min_by_key(*head, tracked, |it| it.queue_key());
                }
            }
            heads
        })
    }
}
