//! Reading what the rule on replacement pods needs.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::handler::LIVE_READ_TIMEOUT;
use crate::cluster::client::{Client, NamespacedClient};
use crate::cluster::{now, owners, pod_watch};
use crate::journal::reader;
use crate::limits::published::ReplacementLimit;
use crate::limits::replacements::LEADER_BEHIND;
use crate::model::field::Field;
use crate::model::gpu_pod::{GpuPod, JOB_NAME, JOB_UID};
use crate::model::json::Json;
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::snapshot::Snapshot;

/// The time that the leader is given to see that a pod is terminating, and to publish a limit.
const LEADER_DELAY: Duration = Duration::from_millis(1500);

const UNREADABLE: &str = "gpugate could not read whether the cap has room for this pod";

/// What is known of the pods that a new pod may replace.
#[derive(Default)]
struct EarlierPods {
    /// Whether any may still hold its GPUs.
    may_run: bool,
    /// When the last one that is terminating was deleted.
    last_deletion: Option<Time>,
}

/// Returns the limits that hold for a new pod, or else why they are not known.
///
/// The Job controller can replace a pod within milliseconds of deleting it, as when a job is suspended
/// and resumed. So the review of such a pod waits for the leader.
pub async fn limits_for(
    cluster: &NamespacedClient,
    pod: &Workload,
    snapshot: &Snapshot,
) -> Result<Vec<ReplacementLimit>, &'static str> {
    let earlier = earlier_pods(&cluster.client, pod, snapshot).await.ok_or(UNREADABLE)?;
    if earlier.may_run {
        sleep(LEADER_DELAY).await;
    }
    let Ok(Ok(limits)) = timeout(LIVE_READ_TIMEOUT, reader::replacement_limits(cluster)).await
    else {
        return Err(UNREADABLE);
    };
    if earlier.last_deletion > Some(limits.last_deletion) {
        return Err(LEADER_BEHIND);
    }
    Ok(limits.jobs)
}

/// Returns None if a read fails that the review cannot do without.
async fn earlier_pods(client: &Client, pod: &Workload, snapshot: &Snapshot) -> Option<EarlierPods> {
    let (mut earlier, deadline) = (EarlierPods::default(), Instant::now() + LIVE_READ_TIMEOUT);
    let Some(owner) = pod.controller.as_ref().filter(|owner| owner.kind == "Job") else {
        return Some(earlier);
    };
    let read = owners::read(client, owner, snapshot.context(&pod.namespace));
    let Some((object, job)) = timeout_at(deadline, read).await.ok()?.ok()? else {
        return Some(earlier);
    };
    // Such a Job lets go of a pod when any label of the tenant's choice changes.
    if object.pointer("/spec/manualSelector") == Some(&Value::Bool(true)) {
        return Some(EarlierPods { may_run: true, ..earlier });
    }
    // The status is written after the pods are created, so a Job's first pods replace none of its own.
    let has_any = |field| object.pointer(field).and_then(Value::as_u64) > Some(0);
    let has_pods = has_any("/status/active") || has_any("/status/terminating");
    // A parent, such as a JobSet, recreates a deleted Job under the same name.
    let labels = match (has_pods, &job.controller) {
        (true, _) => format!("{JOB_NAME}={}", job.name),
        (false, Some(parent)) if parent.kind != "CronJob" => {
            format!("{JOB_NAME}={},{JOB_UID}!={}", job.name, job.uid)
        }
        (false, _) => return Some(earlier),
    };
    let selection = pod_watch::Selection {
        namespace: Some(&pod.namespace),
        fields: "status.phase!=Succeeded,status.phase!=Failed",
        labels: &labels,
    };
    let check = |other: &Json<'_>| {
        // The leader counts no pod that cannot be read, or whose grace period is over.
        if let Ok(Some(other)) = GpuPod::read(&Field::root(other), &snapshot.settings.catalogue)
            && other.termination.is_none_or(|it| now() < it.deadline)
        {
            earlier.may_run |= other.termination.is_some() || !has_pods;
            earlier.last_deletion = earlier.last_deletion.max(other.job_pod_deleted_at());
        }
    };
    match timeout_at(deadline, pod_watch::list_pods(client, selection, check)).await {
        Ok(Ok(_)) => Some(earlier),
        // The first release's chart gives no right to list pods, and then none are metered.
        Ok(Err(error)) if error.has_code(403) => Some(earlier),
        // A large Job's list can be slow, and must not stop pods that seem to replace nothing.
        _ => (!has_any("/status/terminating")).then_some(earlier),
    }
}
