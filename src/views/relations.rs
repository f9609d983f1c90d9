//! How policies, exceptions, budgets and Kueue's objects refer to one another, and which work comes under each.

use std::collections::BTreeSet;

use super::budgets;
use super::listing::{Listing, Unavailable, non_empty};
use super::overview::Overview;
use super::workload_summary::WorkloadSummary;
use crate::api::kueue::LocalQueue;
use crate::api::{BUDGETS, EXCEPTIONS, POLICIES, Resource};
use crate::model::facts::FactKind;
use crate::model::keys;
use crate::model::object_ref::ObjectKind::{
    self, AdmissionCheck, Budget, ClusterQueue, Cohort, Exception, Policy, ResourceFlavor,
};
use crate::model::object_ref::ObjectRef;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Relation {
    pub from: ObjectRef,
    pub to: ObjectRef,
    /// Whether a scope or a selector fits the namespace of `to`. Otherwise a field of one names the other.
    pub is_inferred: bool,
}

/// Returns the resource that objects of this kind are stored as, if they are.
pub fn resource_of(kind: ObjectKind) -> Option<Resource> {
    Some(match kind {
        Policy => POLICIES,
        Exception => EXCEPTIONS,
        Budget => BUDGETS,
        ObjectKind::LocalQueue => FactKind::LocalQueue.into(),
        ClusterQueue => FactKind::ClusterQueue.into(),
        AdmissionCheck => FactKind::AdmissionCheck.into(),
        Cohort => FactKind::Cohort.into(),
        ResourceFlavor => FactKind::ResourceFlavor.into(),
        ObjectKind::Cap | ObjectKind::Decision => return None,
    })
}

pub fn all(overview: &Overview) -> BTreeSet<Relation> {
    let mut relations = BTreeSet::new();
    let mut add = |from, to, is_inferred| relations.insert(Relation { from, to, is_inferred });
    for queue in &overview.local_queues {
        let local = ObjectKind::LocalQueue.named(&queue.metadata.key());
        for kind in [Policy, Exception, Budget] {
            for rule in applying_to(queue, kind, overview).unwrap_or_default() {
                add(rule, local.clone(), true);
            }
        }
        add(local, ClusterQueue.named(&queue.spec.cluster_queue), false);
    }
    for queue in overview.reachable_cluster_queues() {
        let flavors = queue.flavors().map(|flavor| ResourceFlavor.named(&flavor.name));
        let checks = queue.checks().iter().map(|check| AdmissionCheck.named(&check.name));
        for target in flavors.chain(checks).chain(queue.cohort().map(|name| Cohort.named(name))) {
            add(ClusterQueue.named(&queue.metadata.name), target, false);
        }
    }
    for cohort in overview.cohorts.iter().filter(|it| !it.spec.parent_name.is_empty()) {
        add(Cohort.named(&cohort.metadata.name), Cohort.named(&cohort.spec.parent_name), false);
    }
    for check in &overview.checks {
        if let Some(parameters) =
            check.spec.parameters.as_ref().filter(|it| it.api_group == keys::GROUP)
        {
            add(Policy.named(&parameters.name), AdmissionCheck.named(&check.metadata.name), false);
        }
    }
    relations
}

/// Returns the policies, the exceptions or the budgets that apply in the queue's namespace.
pub fn applying_to(
    queue: &LocalQueue,
    kind: ObjectKind,
    overview: &Overview,
) -> Result<Vec<ObjectRef>, Unavailable> {
    let (snapshot, namespace) = (&overview.snapshot, &queue.metadata.namespace);
    ensure_visible(kind, overview)?;
    let names: Vec<&String> = match kind {
        Policy if snapshot.matching(namespace, true).any(|(_, missing)| missing.is_some()) => {
            return Err(Unavailable::Forbidden(format!("Namespace {namespace}")));
        }
        Policy => snapshot.matching(namespace, true).map(|(policy, _)| &policy.name).collect(),
        Exception => {
            let in_force =
                snapshot.exceptions.iter().filter(|it| overview.read_at < it.spec.expires);
            in_force
                .filter(|it| it.spec.namespaces.contains(namespace))
                .map(|it| &it.name)
                .collect()
        }
        _ => {
            let budgets = snapshot.budgets().iter();
            budgets
                .filter(|it| budgets::could_charge(it, Some(namespace), None, overview))
                .map(|it| &it.name)
                .collect()
        }
    };
    Ok(names.into_iter().map(|name| kind.named(name)).collect())
}

fn ensure_visible(kind: ObjectKind, overview: &Overview) -> Result<(), Unavailable> {
    resource_of(kind).map_or(Ok(()), |resource| overview.if_visible(resource, ()))
}

/// Returns the objects that one object is related to, by kind.
pub fn neighbours(
    object: &ObjectRef,
    overview: &Overview,
) -> Vec<(ObjectKind, Listing<ObjectRef>)> {
    let kinds: &[ObjectKind] = match object.kind {
        Policy => &[ObjectKind::LocalQueue, AdmissionCheck],
        Exception | Budget => &[ObjectKind::LocalQueue],
        ObjectKind::LocalQueue => &[ClusterQueue, Policy, Exception, Budget],
        ClusterQueue => &[ObjectKind::LocalQueue, Cohort, ResourceFlavor, AdmissionCheck],
        Cohort => &[ClusterQueue, Cohort],
        ResourceFlavor => &[ClusterQueue],
        AdmissionCheck => &[ClusterQueue, Policy],
        ObjectKind::Cap | ObjectKind::Decision => &[],
    };
    let relations = all(overview);
    let local_queue = overview
        .local_queues
        .iter()
        .find(|it| ObjectKind::LocalQueue.named(&it.metadata.key()) == *object);
    let of_kind = |kind: ObjectKind| {
        if let Some(queue) = local_queue.filter(|_| kind != ClusterQueue) {
            return non_empty(applying_to(queue, kind, overview)?, "none");
        }
        let ends = relations.iter().flat_map(|it| [(&it.from, &it.to), (&it.to, &it.from)]);
        let found = ends.filter(|(own, other)| *own == object && other.kind == kind);
        let found: Vec<ObjectRef> = found.map(|(_, other)| other.clone()).collect();
        if found.is_empty() {
            ensure_visible(object.kind, overview).and(ensure_visible(kind, overview))?;
        }
        non_empty(found, "none")
    };
    kinds.iter().map(|kind| (*kind, of_kind(*kind))).collect()
}

/// The Workloads that use an object, or come under it.
pub enum WorkloadsUsing<'a> {
    OfFlavor(&'a ObjectRef),
    OfCheck(&'a str),
    InQueues(BTreeSet<ObjectRef>),
}

impl<'a> WorkloadsUsing<'a> {
    pub fn of(object: &'a ObjectRef, overview: &Overview) -> Result<Self, Unavailable> {
        match object.kind {
            ResourceFlavor => return Ok(Self::OfFlavor(object)),
            AdmissionCheck => return Ok(Self::OfCheck(&object.name)),
            ObjectKind::LocalQueue => return Ok(Self::InQueues([object.clone()].into())),
            ClusterQueue => {}
            Cohort => ensure_visible(ClusterQueue, overview)?,
            kind => ensure_visible(kind, overview)?,
        }
        ensure_visible(ObjectKind::LocalQueue, overview)?;
        // The LocalQueues are below a cohort and a ClusterQueue, and a rule points at them.
        let (relations, mut reached) = (all(overview), BTreeSet::from([object.clone()]));
        loop {
            let next = relations.iter().filter_map(|it| match it.is_inferred {
                true => (it.from == *object).then_some(&it.to),
                false => reached.contains(&it.to).then_some(&it.from),
            });
            let new: Vec<ObjectRef> = next.filter(|it| !reached.contains(it)).cloned().collect();
            if new.is_empty() {
                return Ok(Self::InQueues(reached));
            }
            reached.extend(new);
        }
    }

    pub fn include(&self, workload: &WorkloadSummary) -> bool {
        match self {
            Self::OfFlavor(flavor) => workload.flavors.contains(flavor),
            Self::OfCheck(name) => workload.checks.iter().any(|it| it == name),
            Self::InQueues(queues) => queues.contains(&workload.local_queue()),
        }
    }
}
