//! Kueue's Workload, and the visibility API's list of those that wait.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::api::meta::{Conditions, Metadata, Quantity};
use crate::model::duration::Seconds;
use crate::model::labels::Labels;
use crate::model::time::Time;

/// Amounts by resource name.
pub type ResourceList = BTreeMap<String, Quantity>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub metadata: Metadata,
    pub spec: WorkloadSpec,
    pub status: WorkloadStatus,
}

impl Workload {
    /// A Workload is active unless `spec.active` is false.
    pub fn is_active(&self) -> bool {
        self.spec.active.unwrap_or(true)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    pub queue_name: String,
    pub priority: i64,
    pub priority_class_ref: Option<PriorityClassRef>,
    pub active: Option<bool>,
    pub maximum_execution_time_seconds: Option<Seconds>,
    pub pod_sets: Vec<PodSet>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PriorityClassRef {
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSet {
    pub name: String,
    count: Option<u64>,
    pub min_count: Option<u64>,
    /// A PodTemplateSpec, which the model's pod reader takes as JSON.
    pub template: Value,
}

impl PodSet {
    /// The number of pods, which Kueue defaults to one.
    pub fn count(&self) -> u64 {
        self.count.unwrap_or(1)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub conditions: Conditions,
    pub admission: Option<Admission>,
    pub admission_checks: Vec<AdmissionCheckState>,
    pub reclaimable_pods: Vec<ReclaimablePods>,
    /// What each pod set asks for, as Kueue counts it while the Workload waits.
    pub resource_requests: Vec<PodSetRequest>,
    pub accumulated_past_execution_time_seconds: Option<Seconds>,
    pub requeue_state: RequeueState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RequeueState {
    pub count: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Admission {
    pub cluster_queue: String,
    pub pod_set_assignments: Vec<PodSetAssignment>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSetAssignment {
    pub name: String,
    /// The number of pods admitted. If it is absent, all of them are.
    pub count: Option<u64>,
    /// The flavor of each resource.
    pub flavors: Labels,
    /// The total over all the pods of the set.
    pub resource_usage: ResourceList,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionCheckState {
    pub name: String,
    /// `Pending`, `Ready`, `Retry` or `Rejected`.
    pub state: String,
    pub message: String,
    pub last_transition_time: Option<Time>,
}

/// How many pods of a pod set have finished and no longer need quota.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ReclaimablePods {
    pub name: String,
    pub count: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodSetRequest {
    pub name: String,
    pub resources: ResourceList,
}

/// The visibility API's list of the Workloads that wait in one LocalQueue.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PendingWorkloads {
    pub items: Vec<PendingWorkload>,
}

/// Positions count from zero.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PendingWorkload {
    pub metadata: Metadata,
    pub position_in_local_queue: u64,
    pub position_in_cluster_queue: u64,
}
