//! Reading what the finding about a change of queue needs.

use tokio::time::timeout;

use super::handler::LIVE_READ_TIMEOUT;
use crate::cluster::client::NamespacedClient;
use crate::cluster::owners;
use crate::policy::engine::Submission;
use crate::policy::finding::Finding;
use crate::policy::queue_move::QueueMove;
use crate::policy::snapshot::Snapshot;

/// A read that fails lets the change pass. The job then waits in its old queue, under the same limits.
pub async fn finding(
    cluster: Option<&NamespacedClient>,
    snapshot: &Snapshot,
    submission: &Submission<'_>,
) -> Option<Finding> {
    let change = QueueMove::of(snapshot, submission)?;
    let workloads = owners::workloads_of(&cluster?.client, submission.workload, snapshot);
    change.finding(snapshot, &timeout(LIVE_READ_TIMEOUT, workloads).await.ok()?.ok()?)
}
