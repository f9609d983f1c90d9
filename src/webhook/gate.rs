//! Leaving the gate off a new job that could evict nobody, and has plenty of room under its limits.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::cluster::client::NamespacedClient;
use crate::journal::reader;
use crate::limits::headroom::{self, Headroom};
use crate::model::account::Consumer;
use crate::model::gpus::Gpus;
use crate::policy::engine::{self, Submission};
use crate::policy::snapshot::Snapshot;

/// How long the GPUs in use, once read, serve every review.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);
/// A review that cannot learn them in this time gates its job.
const READ_TIME: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct GateWaiver(Mutex<State>);

#[derive(Default)]
struct State {
    headroom: Headroom,
    /// It is None if the last read has failed.
    in_use: Option<Vec<(Consumer, Gpus)>>,
    read_at: Option<Instant>,
}

impl GateWaiver {
    /// Returns whether the job may go without its gate.
    pub async fn waives(
        &self,
        cluster: &NamespacedClient,
        snapshot: &Snapshot,
        submission: &Submission<'_>,
        is_dry_run: bool,
    ) -> bool {
        let mut state = self.0.lock().await;
        if state.read_at.is_none_or(|at| at.elapsed() >= REREAD_INTERVAL) {
            state.in_use =
                timeout(READ_TIME, reader::in_use(cluster)).await.ok().and_then(Result::ok);
            state.read_at = Some(Instant::now());
        }
        let Some(in_use) = state.in_use.clone() else { return false };
        let Submission { workload, requester, now, .. } = *submission;
        let demand = engine::demand_once_mutated(snapshot, submission);
        let snapshot = snapshot.with_gpus_in_use(in_use);
        let shares = headroom::shares(&snapshot, &demand, workload.groups, now);
        let Some(shares) = shares else { return false };
        // The API server calls again after Kueue's webhook. The job then has our annotations, and has
        // been counted already.
        let is_counted = workload.submitter() == requester;
        let is_plenty = state.headroom.is_plenty(&shares, is_counted, now);
        // A job that fits will take its share in a moment, with a gate or without.
        if !is_dry_run && !is_counted {
            state.headroom.take(shares, now);
        }
        is_plenty
    }
}
