//! Whether Kueue could start a Workload, as far as its queue and the admitted Workloads show.

use std::collections::{BTreeMap, HashMap};

use crate::limits::planner::NoStart;
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::kueue::{Assignment, KueueWorkload};
use crate::model::queues::Preemption;
use crate::model::workload::Workload;
use crate::policy::queue_size;
use crate::policy::route::{ResourceSupply, Route};
use crate::policy::snapshot::Snapshot;

/// What a Workload needs of its ClusterQueue.
pub struct QueueRequest {
    cluster_queue: String,
    preemption: Preemption,
    pub is_strict_fifo: bool,
    needs: Vec<QuotaNeed>,
}

/// One pod set's accelerators of one resource.
struct QuotaNeed {
    resource: String,
    gpus: Gpus,
    /// The flavors that it could get, in Kueue's order, each with its capacity if that is known.
    flavors: Vec<(String, Option<Gpus>)>,
}

impl QueueRequest {
    pub fn of(route: &Route<'_>, snapshot: &Snapshot) -> Option<Self> {
        let Route::Through { name, queue, supplies } = route else { return None };
        let need = |supply: &ResourceSupply<'_>| {
            let capacity =
                |flavor: &str| queue_size::capacity(snapshot, queue, flavor, supply.resource);
            QuotaNeed {
                resource: supply.resource.to_owned(),
                gpus: supply.gpus,
                flavors: supply
                    .eligible
                    .iter()
                    .map(|it| (it.name.clone(), capacity(&it.name)))
                    .collect(),
            }
        };
        Some(Self {
            cluster_queue: (*name).to_owned(),
            preemption: queue.preemption,
            is_strict_fifo: queue.is_strict_fifo,
            needs: supplies.iter().map(need).collect(),
        })
    }

    pub fn cluster_queue(&self) -> &str {
        &self.cluster_queue
    }
}

/// Returns why Kueue could not start the job however long it waited.
pub fn problem(
    job: &Workload,
    queue: &str,
    route: &Route<'_>,
    snapshot: &Snapshot,
) -> Option<NoStart> {
    let facts = &snapshot.facts;
    let Some((local, cluster)) = facts.queues_behind(&job.namespace, queue) else {
        return Some(NoStart::QueueInactive);
    };
    let labels = facts.namespaces.get(&job.namespace).ok().flatten().map(|it| &it.labels);
    let label = |key: &str| labels?.get(key).map(String::as_str);
    if local.is_stopped || cluster.is_stopped {
        Some(NoStart::QueueStopped)
    } else if cluster.is_inactive
        || !cluster.namespace_selector.as_ref().is_some_and(|it| it.matches(label))
    {
        Some(NoStart::QueueInactive)
    } else {
        queue_size::too_small(snapshot, route).map(|_| NoStart::QueueTooSmall)
    }
}

/// Returns the flavors that a Workload could get, if it waits for quota in a `StrictFIFO` queue.
pub fn flavors_in_strict_queue(
    workload: &KueueWorkload,
    snapshot: &Snapshot,
) -> Option<Box<[String]>> {
    let (_, queue) = snapshot.facts.queues_behind(&workload.namespace, &workload.queue)?;
    (queue.is_strict_fifo && workload.is_short_of_quota).then(|| {
        let job = workload.as_workload(None, &[]);
        let route = Route::of(&job, Some(&workload.queue), snapshot);
        route.supplies().iter().flat_map(|it| &it.eligible).map(|it| it.name.clone()).collect()
    })
}

/// Returns a name for the Workload's ClusterQueue that changes whenever that queue's spec does.
pub fn version(workload: &KueueWorkload, snapshot: &Snapshot) -> Option<String> {
    let (local, cluster) = snapshot.facts.queues_behind(&workload.namespace, &workload.queue)?;
    Some(format!("{}/{}", local.cluster_queue, cluster.generation))
}

/// Returns whether the queue could still give the job every flavor that was assigned.
pub fn still_offers(
    job: &Workload,
    queue: &str,
    assigned: &[Assignment],
    snapshot: &Snapshot,
) -> bool {
    Route::of(job, Some(queue), snapshot).supplies().iter().all(|supply| {
        let assignment = assigned.iter().find(|it| it.name == supply.set.name);
        let flavor =
            assignment.and_then(|it| it.flavor_of(supply.resource, &snapshot.settings.catalogue));
        flavor.is_none_or(|name| supply.eligible.iter().any(|flavor| flavor.name == *name))
    })
}

/// The GPUs that Kueue has reserved, by ClusterQueue, flavor and resource, and then by priority.
#[derive(Default)]
pub struct ReservedQuota(HashMap<[String; 3], BTreeMap<i64, Gpus>>);

impl ReservedQuota {
    pub fn add(&mut self, workload: &KueueWorkload) {
        for (key, gpus) in reserved_by(workload) {
            *self.0.entry(key).or_default().entry(workload.priority).or_default() += gpus;
        }
    }

    pub fn remove(&mut self, workload: &KueueWorkload) {
        for (key, gpus) in reserved_by(workload) {
            let Some(by_priority) = self.0.get_mut(&key) else { continue };
            let left = by_priority.remove(&workload.priority).unwrap_or_default() - gpus;
            if left > Gpus::ZERO {
                by_priority.insert(workload.priority, left);
            }
        }
    }

    /// Returns the first flavor with room for each need, or None if the queue is sure to be full.
    /// `freed` gives the GPUs of a flavor that are taken to have been released.
    pub fn flavors_with_room<'a>(
        &self,
        request: &'a QueueRequest,
        priority: i64,
        freed: impl Fn(&str) -> Gpus,
    ) -> Option<Vec<&'a str>> {
        let first_with_room = |need: &'a QuotaNeed| {
            let has_room = |(flavor, capacity): &&(String, Option<Gpus>)| {
                let kept = self.kept_from(request, priority, flavor, &need.resource);
                capacity.is_none_or(|capacity| kept - freed(flavor) + need.gpus <= capacity)
            };
            // A resource that no flavor supplies may be one that Kueue ignores.
            if need.flavors.is_empty() {
                return Some("");
            }
            need.flavors.iter().find(has_room).map(|(flavor, _)| flavor.as_str())
        };
        request.needs.iter().map(first_with_room).collect()
    }

    /// Returns whether these flavors, one for each need, have room for all the needs together, without
    /// Kueue taking anything back from another queue of the cohort.
    pub fn has_room_for_all(
        &self,
        request: &QueueRequest,
        flavors: &[&str],
        priority: i64,
        freed: impl Fn(&str) -> Gpus,
        snapshot: &Snapshot,
    ) -> bool {
        let Ok(Some(queue)) = snapshot.facts.cluster_queues.get(&request.cluster_queue) else {
            return false;
        };
        let mut totals: BTreeMap<(&str, &str), Gpus> = BTreeMap::new();
        for (need, flavor) in request.needs.iter().zip(flavors) {
            *totals.entry((flavor, &need.resource)).or_default() += need.gpus;
        }
        totals.into_iter().all(|((flavor, resource), needed)| {
            let own = self.kept_from(request, priority, flavor, resource) - freed(flavor) + needed;
            let fits_cohort = |(capacity, queues): (Gpus, Vec<&str>)| {
                let others = queues.into_iter().filter(|name| *name != request.cluster_queue);
                let reserved = others.map(|name| self.reserved([name, flavor, resource], i64::MIN));
                own + reserved.sum() <= capacity
            };
            queue_size::capacity(snapshot, queue, flavor, resource).is_none_or(|it| own <= it)
                && queue_size::shared_capacity(snapshot, queue, flavor, resource)
                    .is_none_or(fits_cohort)
        })
    }

    /// Returns what is reserved in the request's queue for work that Kueue would not preempt for it.
    fn kept_from(
        &self,
        request: &QueueRequest,
        priority: i64,
        flavor: &str,
        resource: &str,
    ) -> Gpus {
        let lowest_kept = match request.preemption {
            Preemption::Never => i64::MIN,
            Preemption::LowerPriority => priority,
            Preemption::LowerOrNewerEqualPriority => priority.saturating_add(1),
        };
        self.reserved([&request.cluster_queue, flavor, resource], lowest_kept)
    }

    /// Returns what Workloads of this priority or a higher one have of a ClusterQueue's flavor and resource.
    pub fn reserved(&self, key: [&str; 3], lowest_priority: i64) -> Gpus {
        let by_priority = self.0.get(&key.map(str::to_owned));
        by_priority
            .into_iter()
            .flat_map(|it| it.range(lowest_priority..))
            .map(|(_, gpus)| *gpus)
            .sum()
    }
}

/// Returns the quota that the Workload has, unless Kueue is taking it back.
fn reserved_by(workload: &KueueWorkload) -> impl Iterator<Item = ([String; 3], Gpus)> {
    let is_kept = workload.is_active
        && workload.evicted.is_none()
        && workload.finished.is_none()
        && !workload.labels.contains_key(keys::VARIANT_PARENT);
    workload.admission.iter().filter(move |_| is_kept).flat_map(move |admission| {
        admission.assignments.iter().flat_map(move |assigned| {
            let done = workload.reclaimable.get(&assigned.name).copied().unwrap_or(0);
            let pods = assigned.count.min(assigned.wanted.saturating_sub(done));
            assigned.per_pod.iter().filter_map(move |(resource, gpus)| {
                let key = [&admission.cluster_queue, assigned.flavors.get(resource)?, resource];
                Some((key.map(String::clone), gpus.times(pods)?))
            })
        })
    })
}
