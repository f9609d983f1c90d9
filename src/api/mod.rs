//! The Kubernetes resources that gpugate reads, and the definitions of its own.

pub mod builtin;
#[cfg(test)]
mod crd;
pub mod job_status;
pub mod kueue;
pub mod meta;
pub mod snapshot_builder;
pub mod status;

use self::snapshot_builder::InputKind;
use crate::model::facts::FactKind;
use crate::model::keys;
use crate::model::kinds::{Kind, group_of};
use crate::policy::{adjustment, budget, compile, exception};

/// The names with which a resource is addressed on an API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

const KUEUE: &str = "kueue.x-k8s.io/v1beta2";

const DRA: &str = "resource.k8s.io/v1";
const TRAINER: &str = "trainer.kubeflow.org/v1alpha1";
const REGISTRATION: &str = "admissionregistration.k8s.io/v1";

pub const POLICIES: Resource =
    Resource::new(keys::API_VERSION, compile::KIND, "gpuadmissionpolicies");
pub const BUDGETS: Resource = Resource::new(keys::API_VERSION, budget::KIND, "gpubudgets");
pub const EXCEPTIONS: Resource =
    Resource::new(keys::API_VERSION, exception::KIND, "gpupolicyexceptions");
pub const ADJUSTMENTS: Resource =
    Resource::new(keys::API_VERSION, adjustment::KIND, "gpuadjustments");
pub const ALLOWANCES: Resource = Resource::new(keys::API_VERSION, "GPUAllowance", "gpuallowances");
pub const WORKLOADS: Resource = Resource::new(KUEUE, "Workload", "workloads");
pub const COHORTS: Resource = Resource::new(KUEUE, "Cohort", "cohorts");
pub const NODES: Resource = Resource::new("v1", "Node", "nodes");
pub const PODS: Resource = Resource::new("v1", "Pod", "pods");
pub const LIMIT_RANGES: Resource = Resource::new("v1", "LimitRange", "limitranges");
pub const JOBS: Resource = Resource::new("batch/v1", "Job", "jobs");
pub const EVENTS: Resource = Resource::new("v1", "Event", "events");
pub const LEASES: Resource = Resource::new("coordination.k8s.io/v1", "Lease", "leases");
pub const MUTATING: Resource =
    Resource::new(REGISTRATION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
pub const VALIDATING: Resource = Resource::new(
    REGISTRATION,
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
);
/// The names of gpugate's webhook configurations. The API server calls mutating webhooks in the order
/// of their names, and ours must come before Kueue's, which suspends only a job that already has
/// its queue label.
pub const REGISTRATIONS: [(Resource, &str); 2] =
    [(MUTATING, "00-gpugate"), (VALIDATING, "gpugate")];

impl Resource {
    const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural }
    }

    pub fn group(&self) -> &'static str {
        group_of(self.api_version)
    }

    /// Whether an object of this group and kind belongs to this resource, in any version.
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group() == group
    }
}

impl From<FactKind> for Resource {
    fn from(kind: FactKind) -> Self {
        match kind {
            FactKind::Namespace => Self::new("v1", "Namespace", "namespaces"),
            FactKind::LocalQueue => Self::new(KUEUE, "LocalQueue", "localqueues"),
            FactKind::ClusterQueue => Self::new(KUEUE, "ClusterQueue", "clusterqueues"),
            FactKind::ResourceFlavor => Self::new(KUEUE, "ResourceFlavor", "resourceflavors"),
            FactKind::AdmissionCheck => Self::new(KUEUE, "AdmissionCheck", "admissionchecks"),
            FactKind::ResourceClaimTemplate => {
                Self::new(DRA, "ResourceClaimTemplate", "resourceclaimtemplates")
            }
            FactKind::ResourceClaim => Self::new(DRA, "ResourceClaim", "resourceclaims"),
            FactKind::TrainingRuntime => Self::new(TRAINER, "TrainingRuntime", "trainingruntimes"),
            FactKind::ClusterTrainingRuntime => {
                Self::new(TRAINER, "ClusterTrainingRuntime", "clustertrainingruntimes")
            }
            FactKind::Cohort => COHORTS,
            FactKind::WorkloadPriorityClass => {
                Self::new(KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses")
            }
            FactKind::PriorityClass => {
                Self::new("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
            }
        }
    }
}

impl From<InputKind> for Resource {
    fn from(kind: InputKind) -> Self {
        match kind {
            InputKind::Policy => POLICIES,
            InputKind::Budget => BUDGETS,
            InputKind::Exception => EXCEPTIONS,
            InputKind::Fact(kind) => kind.into(),
        }
    }
}

impl From<&Kind> for Resource {
    fn from(kind: &Kind) -> Self {
        Self::new(kind.api_version, kind.name, kind.plural)
    }
}

#[cfg(test)]
mod tests {
    use xtask::{ValueExt, read_yaml, repo};

    use crate::model::catalogue::Catalogue;
    use crate::model::kinds::KINDS;

    #[test]
    fn the_chart_routes_every_kind_and_accelerator_to_the_webhook() {
        let sent = read_yaml(&repo("charts/gpugate/files/kinds.yaml")).unwrap().remove(0);
        for kind in &KINDS {
            let covers = |row: &serde_json::Value| {
                row["group"] == kind.group()
                    && row.items("/resources").contains(&kind.plural.into())
            };
            assert!(sent.items("").iter().any(covers), "{}", kind.name);
        }
        let names = std::fs::read_to_string(repo("charts/gpugate/files/accelerators.txt")).unwrap();
        let names =
            regex::Regex::new(&format!("^({})", names.lines().collect::<Vec<_>>().join("|")))
                .unwrap();
        for name in Catalogue::default().names() {
            assert!(names.is_match(name), "{name}");
        }
    }
}
