//! Kueue's queues, cohorts, flavors and checks, and the policies that apply to them.

use serde::Serialize;

use super::filter::{Suggestions, ViewFilter};
use super::listing::{Listing, distinct};
use super::overview::Overview;
use super::queue_map::QueueMap;
use crate::api::kueue::{AdmissionCheck, ClusterQueue, LocalQueue, ResourceFlavor};
use crate::api::meta::Conditions;
use crate::api::{COHORTS, POLICIES};
use crate::model::facts::FactKind;
use crate::model::labels::Labels;
use crate::policy::compile::Policy;
use crate::policy::pricing;
use crate::policy::spec::Mode;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueuesView {
    pub suggestions: Suggestions,
    pub map: Option<QueueMap>,
    pub local_queues: Listing<LocalQueueSummary>,
    pub cluster_queues: Listing<ClusterQueueSummary>,
    pub cohorts: Listing<CohortSummary>,
    pub flavors: Listing<FlavorSummary>,
    pub checks: Listing<CheckSummary>,
    pub policies: Listing<PolicySummary>,
}

/// What an object's `Active` condition says.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ActiveState {
    Active,
    /// It is not active, as this message explains.
    Inactive(String),
    NoStatus,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LocalQueueSummary {
    pub namespace: String,
    pub name: String,
    pub cluster_queue: Option<String>,
    /// The policies whose selectors match its namespace.
    pub policies: Vec<String>,
    pub state: ActiveState,
}

#[derive(Serialize)]
pub struct ClusterQueueSummary {
    pub name: String,
    pub cohort: Option<String>,
    pub flavors: Vec<String>,
    pub checks: Vec<String>,
    pub state: ActiveState,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CohortSummary {
    pub name: String,
    pub parent: Option<String>,
    pub cluster_queues: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlavorSummary {
    pub name: String,
    pub node_labels: Labels,
    pub price: Option<String>,
}

#[derive(Serialize)]
pub struct CheckSummary {
    pub name: String,
    pub controller: Option<String>,
    /// The name of the object that its parameters refer to.
    pub parameters: Option<String>,
    pub state: ActiveState,
}

#[derive(Serialize)]
pub struct PolicySummary {
    pub name: String,
    pub mode: Mode,
    /// Its first validation error, if it is malformed.
    pub error: Option<String>,
    pub version: String,
    pub priority: i64,
}

impl QueuesView {
    pub fn of(overview: &Overview, filter: &ViewFilter) -> Self {
        const EMPTY: &str = "There are none.";
        let queues = overview.cluster_queues_for(filter);
        let local_queues =
            overview.local_queues.iter().map(|queue| local_queue(overview, queue)).collect();
        let cluster_queues = queues.iter().copied().map(cluster_queue).collect();
        let flavors = overview.flavors.iter().map(flavor).collect();
        let checks = overview.checks.iter().map(check).collect();
        let policies =
            overview.snapshot.policies().iter().map(|compiled| policy(compiled)).collect();
        Self {
            suggestions: overview.suggestions(),
            map: QueueMap::of(overview, &queues),
            local_queues: overview.listing(FactKind::LocalQueue, local_queues, EMPTY),
            cluster_queues: overview.listing(FactKind::ClusterQueue, cluster_queues, EMPTY),
            cohorts: overview.listing(COHORTS, cohorts(overview, &queues), EMPTY),
            flavors: overview.listing(FactKind::ResourceFlavor, flavors, EMPTY),
            checks: overview.listing(FactKind::AdmissionCheck, checks, EMPTY),
            policies: overview.listing(POLICIES, policies, EMPTY),
        }
    }
}

impl From<&Conditions> for ActiveState {
    fn from(conditions: &Conditions) -> Self {
        match conditions.message_if_false("Active") {
            Some(message) => Self::Inactive(message.to_owned()),
            None if conditions.is_true("Active") => Self::Active,
            None => Self::NoStatus,
        }
    }
}

fn if_set(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn local_queue(overview: &Overview, queue: &LocalQueue) -> LocalQueueSummary {
    let policies = overview.snapshot.matching(&queue.metadata.namespace, true);
    LocalQueueSummary {
        namespace: queue.metadata.namespace.clone(),
        name: queue.metadata.name.clone(),
        cluster_queue: if_set(&queue.spec.cluster_queue),
        policies: policies.map(|(policy, _)| policy.name.clone()).collect(),
        state: (&queue.status.conditions).into(),
    }
}

fn cluster_queue(queue: &ClusterQueue) -> ClusterQueueSummary {
    ClusterQueueSummary {
        name: queue.metadata.name.clone(),
        cohort: queue.cohort().map(str::to_owned),
        flavors: distinct(queue.flavors().map(|flavor| flavor.name.as_str())),
        checks: queue.checks().iter().map(|check| check.name.clone()).collect(),
        state: (&queue.status.conditions).into(),
    }
}

/// A cohort exists as soon as a ClusterQueue names it, with or without a Cohort object.
fn cohorts(overview: &Overview, queues: &[&ClusterQueue]) -> Vec<CohortSummary> {
    let declared = overview.cohorts.iter().map(|cohort| cohort.metadata.name.as_str());
    let names = distinct(declared.chain(queues.iter().filter_map(|queue| queue.cohort())));
    let summarise = |name: String| {
        let object = overview.cohorts.iter().find(|cohort| cohort.metadata.name == name);
        let members = overview.cluster_queues.iter().filter(|queue| queue.spec.cohort_name == name);
        CohortSummary {
            parent: object.and_then(|cohort| if_set(&cohort.spec.parent_name)),
            cluster_queues: members.map(|queue| queue.metadata.name.clone()).collect(),
            name,
        }
    };
    names.into_iter().map(summarise).collect()
}

fn flavor(flavor: &ResourceFlavor) -> FlavorSummary {
    FlavorSummary {
        name: flavor.metadata.name.clone(),
        node_labels: flavor.spec.node_labels.clone(),
        price: pricing::price(&flavor.to_model(), &[]).map(|price| price.to_string()),
    }
}

fn check(check: &AdmissionCheck) -> CheckSummary {
    CheckSummary {
        name: check.metadata.name.clone(),
        controller: if_set(&check.spec.controller_name),
        parameters: check.spec.parameters.as_ref().and_then(|reference| if_set(&reference.name)),
        state: (&check.status.conditions).into(),
    }
}

fn policy(policy: &Policy) -> PolicySummary {
    PolicySummary {
        name: policy.name.clone(),
        mode: policy.spec.mode,
        error: policy.errors.first().map(ToString::to_string),
        version: policy.spec.version.clone(),
        priority: policy.spec.priority.into(),
    }
}
