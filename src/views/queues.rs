//! Kueue's queues, cohorts, flavors and checks.

use super::flavor_access;
use super::listing::{Listing, Unavailable, distinct};
use super::overview::Overview;
use super::queue_map::QueueMap;
use super::relations;
use crate::api::COHORTS;
use crate::api::kueue::{AdmissionCheck, ClusterQueue, LocalQueue, ResourceFlavor};
use crate::api::meta::Conditions;
use crate::model::facts::FactKind;
use crate::model::keys;
use crate::model::labels::Labels;
use crate::model::object_ref::{ObjectKind, ObjectRef};

pub struct QueuesView {
    pub map: Option<QueueMap>,
    pub local_queues: Listing<LocalQueueSummary>,
    pub cluster_queues: Listing<ClusterQueueSummary>,
    pub cohorts: Listing<CohortSummary>,
    pub flavors: Listing<FlavorSummary>,
    pub checks: Listing<CheckSummary>,
}

/// What an object's `Active` condition says.
pub enum ActiveState {
    Active,
    /// It is not active, as this message explains.
    Inactive(String),
    NoStatus,
}

pub struct LocalQueueSummary {
    pub queue: ObjectRef,
    pub namespace: String,
    pub cluster_queue: ObjectRef,
    /// The policies whose selectors match its namespace.
    pub policies: Result<Vec<ObjectRef>, Unavailable>,
    pub state: ActiveState,
}

pub struct ClusterQueueSummary {
    pub queue: ObjectRef,
    pub cohort: Option<ObjectRef>,
    pub flavors: Vec<ObjectRef>,
    pub checks: Vec<ObjectRef>,
    pub state: ActiveState,
}

pub struct CohortSummary {
    pub cohort: ObjectRef,
    pub parent: Option<ObjectRef>,
    pub cluster_queues: Result<Vec<ObjectRef>, Unavailable>,
}

pub struct FlavorSummary {
    pub flavor: ObjectRef,
    pub node_labels: Labels,
    pub price: Result<Option<String>, Unavailable>,
}

pub struct CheckSummary {
    pub check: ObjectRef,
    pub controller: String,
    /// The policy that its parameters name.
    pub policy: Option<ObjectRef>,
    pub state: ActiveState,
}

impl QueuesView {
    pub fn of(overview: &Overview) -> Self {
        const EMPTY: &str = "There are none.";
        let queues = overview.reachable_cluster_queues();
        let local_queues =
            overview.local_queues.iter().map(|queue| local_queue(overview, queue)).collect();
        let cluster_queues = queues.iter().copied().map(cluster_queue).collect();
        let flavors = overview.flavors.iter().map(|it| flavor(overview, it)).collect();
        let checks = overview.checks.iter().map(check).collect();
        Self {
            map: QueueMap::of(overview),
            local_queues: overview.listing(FactKind::LocalQueue, local_queues, EMPTY),
            cluster_queues: overview.listing(FactKind::ClusterQueue, cluster_queues, EMPTY),
            cohorts: overview.listing(COHORTS, cohorts(overview, &queues), EMPTY),
            flavors: overview.listing(FactKind::ResourceFlavor, flavors, EMPTY),
            checks: overview.listing(FactKind::AdmissionCheck, checks, EMPTY),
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

fn local_queue(overview: &Overview, queue: &LocalQueue) -> LocalQueueSummary {
    let is_stopped = queue.to_model().is_stopped;
    LocalQueueSummary {
        queue: ObjectKind::LocalQueue.named(&queue.metadata.key()),
        namespace: queue.metadata.namespace.clone(),
        cluster_queue: ObjectKind::ClusterQueue.named(&queue.spec.cluster_queue),
        policies: relations::applying_to(queue, ObjectKind::Policy, overview),
        state: if is_stopped {
            ActiveState::Inactive("It is stopped".to_owned())
        } else {
            (&queue.status.conditions).into()
        },
    }
}

fn cluster_queue(queue: &ClusterQueue) -> ClusterQueueSummary {
    let flavors = distinct(queue.flavors().map(|flavor| flavor.name.as_str()));
    ClusterQueueSummary {
        queue: ObjectKind::ClusterQueue.named(&queue.metadata.name),
        cohort: queue.cohort().map(|name| ObjectKind::Cohort.named(name)),
        flavors: flavors.iter().map(|name| ObjectKind::ResourceFlavor.named(name)).collect(),
        checks: queue
            .checks()
            .iter()
            .map(|it| ObjectKind::AdmissionCheck.named(&it.name))
            .collect(),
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
        let members = members.map(|it| ObjectKind::ClusterQueue.named(&it.metadata.name)).collect();
        CohortSummary {
            cohort: ObjectKind::Cohort.named(&name),
            parent: object.and_then(|it| Some(ObjectKind::Cohort.named(&it.to_model().parent?))),
            cluster_queues: overview.if_visible(FactKind::ClusterQueue, members),
        }
    };
    names.into_iter().map(summarise).collect()
}

fn flavor(overview: &Overview, flavor: &ResourceFlavor) -> FlavorSummary {
    FlavorSummary {
        flavor: ObjectKind::ResourceFlavor.named(&flavor.metadata.name),
        node_labels: flavor.spec.node_labels.clone(),
        price: flavor_access::shown_price(overview, &flavor.metadata.name),
    }
}

fn check(check: &AdmissionCheck) -> CheckSummary {
    let parameters = check.spec.parameters.as_ref().filter(|it| it.api_group == keys::GROUP);
    CheckSummary {
        check: ObjectKind::AdmissionCheck.named(&check.metadata.name),
        controller: check.spec.controller_name.clone(),
        policy: parameters.map(|reference| ObjectKind::Policy.named(&reference.name)),
        state: (&check.status.conditions).into(),
    }
}
