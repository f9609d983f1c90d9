//! Reading what the rule on replacement pods needs.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::handler::LIVE_READ_TIMEOUT;
use crate::cluster::client::{ApiError, Client, NamespacedClient};
use crate::cluster::{owners, pod_watch};
use crate::journal::reader;
use crate::limits::published::ReplacementLimit;
use crate::model::gpu_pod::{JOB_NAME, JOB_UID};
use crate::model::json::Json;
use crate::model::workload::Workload;
use crate::policy::snapshot::Snapshot;

/// The time that the leader is given to see that a pod is terminating, and to publish a limit.
const LEADER_DELAY: Duration = Duration::from_millis(1500);

/// Returns the limits that hold for a new pod, or None if they cannot be read in time.
///
/// The Job controller can replace a pod within milliseconds of deleting it, as when a job is suspended
/// and resumed. So the review of such a pod waits for the leader.
pub async fn limits_for(
    cluster: &NamespacedClient,
    pod: &Workload,
    snapshot: &Snapshot,
) -> Option<Vec<ReplacementLimit>> {
    let is_replacement = may_replace_a_running_pod(&cluster.client, pod, snapshot);
    // The limits hold without the wait too, so a read that fails is no reason to refuse the pod.
    if let Ok(Ok(true)) = timeout(LIVE_READ_TIMEOUT, is_replacement).await {
        sleep(LEADER_DELAY).await;
    }
    timeout(LIVE_READ_TIMEOUT, reader::replacement_limits(cluster)).await.ok()?.ok()
}

async fn may_replace_a_running_pod(
    client: &Client,
    pod: &Workload,
    snapshot: &Snapshot,
) -> Result<bool, ApiError> {
    let Some(owner) = pod.controller.as_ref().filter(|owner| owner.kind == "Job") else {
        return Ok(false);
    };
    let Some((object, job)) = owners::read(client, owner, snapshot.context(&pod.namespace)).await?
    else {
        return Ok(false);
    };
    // Such a Job lets go of a pod when any label of the tenant's choice changes.
    if object.pointer("/spec/manualSelector") == Some(&Value::Bool(true)) {
        return Ok(true);
    }
    // The status is written after the pods are created, so a Job's first pods replace none of its own.
    let has_any = |field| object.pointer(field).and_then(Value::as_u64) > Some(0);
    let has_pods = has_any("/status/active") || has_any("/status/terminating");
    // A parent, such as a JobSet, recreates a deleted Job under the same name.
    let labels = match (has_pods, &job.controller) {
        (true, _) => format!("{JOB_NAME}={}", job.name),
        (false, Some(_)) => format!("{JOB_NAME}={},{JOB_UID}!={}", job.name, job.uid),
        (false, None) => return Ok(false),
    };
    let selection = pod_watch::Selection {
        namespace: Some(&pod.namespace),
        fields: "status.phase!=Succeeded,status.phase!=Failed",
        labels: &labels,
    };
    let mut is_found = false;
    let check = |other: &Json<'_>| {
        let is_deleted =
            other.get("metadata").is_some_and(|it| it.get("deletionTimestamp").is_some());
        is_found |= is_deleted || !has_pods;
    };
    pod_watch::list_pods(client, selection, check).await?;
    Ok(is_found)
}
