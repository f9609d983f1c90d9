//! How many GPUs Kueue could ever give a workload in one ClusterQueue.

use std::collections::{BTreeMap, BTreeSet};

use super::route::{ResourceSupply, Route};
use super::snapshot::{FactSource, Snapshot};
use crate::model::gpus::Gpus;
use crate::model::queues::{ClusterQueue, Quota, Quotas};

/// A queue that cannot hold a workload even when it is empty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TooSmall {
    /// What the workload needs at the least.
    pub needed: Gpus,
    /// The most that the queue has for it.
    pub most: Gpus,
}

/// Returns the most that the queue can have of a flavor's resource, with all that it may borrow.
/// Returns None if that is not known.
pub fn capacity(
    snapshot: &Snapshot,
    queue: &ClusterQueue,
    flavor: &str,
    resource: &str,
) -> Option<Gpus> {
    let Quota { nominal, borrowing_limit, .. } = *queue.quotas.get(flavor)?.get(resource)?;
    let units = match &queue.cohort {
        None => nominal,
        Some(cohort) => {
            let of_cohort = cohort_units(snapshot, cohort, flavor, resource);
            let own_limit = borrowing_limit.map(|more| nominal.saturating_add(more));
            of_cohort.into_iter().chain(own_limit).min()?
        }
    };
    snapshot.settings.catalogue.weight(resource)?.times(units)
}

/// Returns all that the queue's cohort has of a flavor's resource, with the names of the ClusterQueues
/// that share it. Returns None for a queue in no cohort, or if that is not known.
pub fn shared_capacity<'a>(
    snapshot: &'a Snapshot,
    queue: &'a ClusterQueue,
    flavor: &str,
    resource: &str,
) -> Option<(Gpus, Vec<&'a str>)> {
    let cohort = queue.cohort.as_deref()?;
    let units = cohort_units(snapshot, cohort, flavor, resource)?;
    let queues = cohort_quotas(snapshot, cohort)?.filter_map(|(queue, _)| queue).collect();
    Some((snapshot.settings.catalogue.weight(resource)?.times(units)?, queues))
}

fn cohort_units(snapshot: &Snapshot, cohort: &str, flavor: &str, resource: &str) -> Option<u64> {
    let quotas =
        cohort_quotas(snapshot, cohort)?.filter_map(|(_, it)| it.get(flavor)?.get(resource));
    Some(quotas.fold(0, |sum: u64, quota| sum.saturating_add(quota.nominal)))
}

/// Returns the quotas of every queue and cohort in this cohort's tree, a queue's with its name. Returns
/// None unless all of them are known, which only a running gpugate can be sure of.
fn cohort_quotas<'a>(
    snapshot: &'a Snapshot,
    cohort: &'a str,
) -> Option<impl Iterator<Item = (Option<&'a str>, &'a Quotas)>> {
    let facts = &snapshot.facts;
    if snapshot.source != FactSource::Cluster || facts.cohorts.is_forbidden {
        return None;
    }
    let root_of = |name: &'a str| {
        let parent = |name: &&str| facts.cohorts.get(name).ok()??.parent.as_deref();
        // Kueue admits nothing in a cycle of cohorts, so any member of one may stand for its root.
        std::iter::successors(Some(name), parent).take(facts.cohorts.iter().count() + 1).last()
    };
    let root = root_of(cohort);
    let queues = facts.cluster_queues.iter();
    let queues =
        queues.filter_map(|(name, it)| Some((it.cohort.as_deref()?, (Some(name), &it.quotas))));
    let cohorts = facts.cohorts.iter().map(|(name, cohort)| (name, (None, &cohort.quotas)));
    Some(queues.chain(cohorts).filter(move |(name, _)| root_of(name) == root).map(|(_, it)| it))
}

/// Returns the most that Kueue could give one pod set. All pods of a set get the same flavor.
pub fn most_for(
    snapshot: &Snapshot,
    queue: &ClusterQueue,
    supply: &ResourceSupply<'_>,
) -> Option<Gpus> {
    let capacities =
        supply.eligible.iter().map(|it| capacity(snapshot, queue, &it.name, supply.resource));
    capacities.collect::<Option<Vec<Gpus>>>()?.into_iter().max()
}

/// Returns by how much the route's queue is too small, if it is known to be.
pub fn too_small(snapshot: &Snapshot, route: &Route<'_>) -> Option<TooSmall> {
    let Route::Through { queue, supplies, .. } = route else { return None };
    let mut by_resource: BTreeMap<&str, (Gpus, BTreeSet<&str>)> = BTreeMap::new();
    for supply in supplies.iter().filter(|supply| !supply.eligible.is_empty()) {
        let needed = supply.least_gpus();
        if let Some(most) = most_for(snapshot, queue, supply).filter(|most| *most < needed) {
            return Some(TooSmall { needed, most });
        }
        let (total, flavors) = by_resource.entry(supply.resource).or_default();
        *total += needed;
        flavors.extend(supply.eligible.iter().map(|flavor| flavor.name.as_str()));
    }
    by_resource.into_iter().find_map(|(resource, (needed, flavors))| {
        let capacities = flavors.iter().map(|flavor| capacity(snapshot, queue, flavor, resource));
        let most = capacities.sum::<Option<Gpus>>()?;
        (most < needed).then_some(TooSmall { needed, most })
    })
}
