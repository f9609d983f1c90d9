//! The Kueue objects that an administrator writes: queues, cohorts, flavors and checks.

use serde::{Deserialize, Serialize};

use crate::api::meta::{Conditions, Metadata, Quantity};
use crate::model::keys;
use crate::model::labels::{Labels, Selector};

/// A status of which only the conditions are read.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConditionsOnly {
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LocalQueue {
    pub metadata: Metadata,
    pub spec: LocalQueueSpec,
    pub status: ConditionsOnly,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalQueueSpec {
    pub cluster_queue: String,
    pub stop_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClusterQueue {
    pub metadata: Metadata,
    pub spec: ClusterQueueSpec,
    pub status: ClusterQueueStatus,
}

impl ClusterQueue {
    /// The flavors of all its resource groups, in order.
    pub fn flavors(&self) -> impl Iterator<Item = &FlavorQuotas> {
        self.spec.resource_groups.iter().flat_map(|group| &group.flavors)
    }

    /// The AdmissionChecks that are attached to it.
    pub fn checks(&self) -> &[AdmissionCheckRule] {
        &self.spec.admission_checks_strategy.admission_checks
    }

    pub fn cohort(&self) -> Option<&str> {
        Some(self.spec.cohort_name.as_str()).filter(|name| !name.is_empty())
    }

    /// What admitted Workloads have reserved of one resource of one flavor.
    pub fn reservation(&self, flavor: &str, resource: &str) -> Option<&ResourceUsage> {
        let usage = self.status.flavors_reservation.iter().find(|usage| usage.name == flavor)?;
        usage.resources.iter().find(|usage| usage.name == resource)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterQueueSpec {
    pub cohort_name: String,
    pub resource_groups: Vec<ResourceGroup>,
    pub admission_checks_strategy: AdmissionChecksStrategy,
    pub namespace_selector: Option<Selector>,
    pub stop_policy: String,
    pub queueing_strategy: String,
    pub preemption: ClusterQueuePreemption,
    pub concurrent_admission_policy: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterQueuePreemption {
    pub within_cluster_queue: String,
    pub reclaim_within_cohort: String,
    pub borrow_within_cohort: BorrowWithinCohort,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BorrowWithinCohort {
    pub policy: String,
    pub max_priority_threshold: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceGroup {
    pub covered_resources: Vec<String>,
    pub flavors: Vec<FlavorQuotas>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct FlavorQuotas {
    pub name: String,
    pub resources: Vec<ResourceQuota>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceQuota {
    pub name: String,
    pub nominal_quota: Quantity,
    pub borrowing_limit: Option<Quantity>,
    pub lending_limit: Option<Quantity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionChecksStrategy {
    pub admission_checks: Vec<AdmissionCheckRule>,
}

/// Attaches an AdmissionCheck to a ClusterQueue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionCheckRule {
    pub name: String,
    /// If this is empty, the check applies to every flavor.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub on_flavors: Vec<String>,
    /// Any other fields, kept so that writing the list back loses nothing.
    #[serde(flatten)]
    other: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterQueueStatus {
    pub conditions: Conditions,
    pub flavors_reservation: Vec<FlavorUsage>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct FlavorUsage {
    pub name: String,
    pub resources: Vec<ResourceUsage>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceUsage {
    pub name: String,
    /// This includes what is borrowed.
    pub total: Quantity,
    pub borrowed: Quantity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cohort {
    pub metadata: Metadata,
    pub spec: CohortSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CohortSpec {
    pub parent_name: String,
    pub resource_groups: Vec<ResourceGroup>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceFlavor {
    pub metadata: Metadata,
    pub spec: ResourceFlavorSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceFlavorSpec {
    pub node_labels: Labels,
    pub node_taints: Vec<NodeTaint>,
    pub tolerations: Vec<FlavorToleration>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeTaint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// A toleration that Kueue adds to the pods that get this flavor.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct FlavorToleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AdmissionCheck {
    pub metadata: Metadata,
    pub spec: AdmissionCheckSpec,
    pub status: ConditionsOnly,
}

impl AdmissionCheck {
    /// Whether gpugate is the controller that answers this check.
    pub fn is_ours(&self) -> bool {
        self.spec.controller_name == keys::CONTROLLER
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionCheckSpec {
    pub controller_name: String,
    pub parameters: Option<ParametersReference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ParametersReference {
    pub api_group: String,
    pub kind: String,
    pub name: String,
}
