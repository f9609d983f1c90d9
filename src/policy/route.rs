//! Follows a LocalQueue to its ClusterQueue, and on to the flavors that could supply a workload's
//! accelerators.

use super::snapshot::{FactSource, Snapshot};
use crate::model::facts::{Facts, MissingFact};
use crate::model::gpus::Gpus;
use crate::model::placement::Flavor;
use crate::model::pod::PodSet;
use crate::model::queues::ClusterQueue;
use crate::model::workload::Workload;

#[derive(Debug)]
pub enum Route<'a> {
    /// The workload has no queue.
    Unqueued,
    /// The route cannot be followed without this fact.
    Unknown(MissingFact),
    NoLocalQueue,
    NoClusterQueue(&'a str),
    /// The workload goes to this ClusterQueue.
    Through {
        name: &'a str,
        queue: &'a ClusterQueue,
        supplies: Vec<ResourceSupply<'a>>,
    },
    /// The AdmissionCheck gave the flavors. The workload is queued already, so its queue is not
    /// looked up.
    Offered(Vec<ResourceSupply<'a>>),
}

/// The flavors for one resource of one pod set: the one assigned, or those that could be.
#[derive(Clone, Debug, PartialEq)]
pub struct FlavorOffer {
    /// The pod set's index in the workload.
    pub set_index: usize,
    pub resource: String,
    pub flavors: Vec<Flavor>,
}

/// One pod set's accelerators of one resource name, and where they could come from.
#[derive(Debug)]
pub struct ResourceSupply<'a> {
    /// The pod set's index in the workload.
    pub set_index: usize,
    pub set: &'a PodSet,
    pub resource: &'a str,
    /// The total over all pods of the set.
    pub gpus: Gpus,
    /// The queue's flavors for this resource.
    pub offered: Vec<&'a Flavor>,
    /// The offered flavors that Kueue could assign, given the pods' selectors and tolerations.
    pub eligible: Vec<&'a Flavor>,
    /// The eligible flavors for which the queue has quota, or may borrow some.
    with_quota: Vec<&'a Flavor>,
}

impl ResourceSupply<'_> {
    /// Returns the flavors that Kueue can assign. If none has quota, any may get some while the job waits.
    pub fn assignable(&self) -> &[&Flavor] {
        if self.with_quota.is_empty() { &self.eligible } else { &self.with_quota }
    }

    /// Returns whether the queue has flavors for the resource, and the pods suit none of them.
    pub fn fits_no_flavor(&self) -> bool {
        self.eligible.is_empty() && !self.offered.is_empty()
    }

    /// Returns the GPUs of the fewest pods with which Kueue may admit the set.
    pub fn least_gpus(&self) -> Gpus {
        let per_pod = self.set.accelerators.get(self.resource);
        per_pod.and_then(|gpus| gpus.times(self.set.least_count())).unwrap_or(self.gpus)
    }
}

impl<'a> Route<'a> {
    pub fn of(workload: &'a Workload, queue: Option<&str>, snapshot: &'a Snapshot) -> Self {
        queue.map_or(Self::Unqueued, |queue| {
            Self::resolve(workload, queue, snapshot).unwrap_or_else(Self::Unknown)
        })
    }

    pub fn offered(workload: &'a Workload, offers: &'a [FlavorOffer]) -> Self {
        let supply = |offer: &'a FlavorOffer| {
            let set = workload.pod_sets.get(offer.set_index)?;
            let gpus = set.accelerators.get(&offer.resource)?.times(set.count).unwrap_or(set.gpus);
            let flavors: Vec<&Flavor> = offer.flavors.iter().collect();
            Some(ResourceSupply {
                set_index: offer.set_index,
                set,
                resource: &offer.resource,
                gpus,
                offered: flavors.clone(),
                eligible: flavors.clone(),
                with_quota: flavors,
            })
        };
        Self::Offered(offers.iter().filter_map(supply).collect())
    }

    fn resolve(
        workload: &'a Workload,
        queue: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Self, MissingFact> {
        let facts = &snapshot.facts;
        let local = match facts.local_queues.get(&[&workload.namespace, "/", queue].concat()) {
            // If the files have any LocalQueue of this namespace, assume that they have all of
            // them.
            Err(_)
                if snapshot.source != FactSource::Cluster
                    && !facts.queues_in(&workload.namespace).is_empty() =>
            {
                None
            }
            other => other?,
        };
        let Some(local) = local else { return Ok(Self::NoLocalQueue) };
        let name = local.cluster_queue.as_str();
        let Some(queue) = facts.cluster_queues.get(name)? else {
            return Ok(Self::NoClusterQueue(name));
        };
        let mut supplies = Vec::new();
        for (index, set) in workload.pod_sets.iter().enumerate() {
            for (resource, per_pod) in &set.accelerators {
                let covered = queue.groups.iter().flat_map(|group| &group.resources);
                let names = snapshot.settings.catalogue.queue_resource_names(resource, covered);
                let group = queue.groups.iter().find(|group| {
                    !names.is_empty() && names.iter().all(|name| group.resources.contains(name))
                });
                let mut offered = Vec::new();
                for flavor in group.iter().flat_map(|group| &group.flavors) {
                    offered.extend(facts.flavors.get(flavor)?);
                }
                let eligible: Vec<_> =
                    offered.iter().copied().filter(|f| set.placement.matches_flavor(f)).collect();
                let has_quota =
                    |it: &&Flavor| names.iter().all(|name| queue.may_offer(&it.name, name));
                let with_quota = eligible.iter().copied().filter(has_quota).collect();
                let gpus = per_pod.times(set.count).unwrap_or(set.gpus);
                supplies.push(ResourceSupply {
                    set_index: index,
                    set,
                    resource,
                    gpus,
                    offered,
                    eligible,
                    with_quota,
                });
            }
        }
        Ok(Self::Through { name, queue, supplies })
    }

    pub fn supplies(&self) -> &[ResourceSupply<'a>] {
        match self {
            Self::Through { supplies, .. } | Self::Offered(supplies) => supplies,
            _ => &[],
        }
    }

    /// Returns the supplies of the pod set at `index`.
    pub fn supplies_of(&self, index: usize) -> &[ResourceSupply<'a>] {
        // The supplies are in the order of their pod sets.
        let all = self.supplies();
        let start = all.partition_point(|supply| supply.set_index < index);
        let end = all.partition_point(|supply| supply.set_index <= index);
        all.get(start..end).unwrap_or_default()
    }

    /// Returns whether Kueue would ask our AdmissionCheck, whichever flavor it assigned.
    pub fn asks_our_check(&self, facts: &Facts) -> Result<bool, MissingFact> {
        let Self::Through { queue, supplies, .. } = self else { return Ok(false) };
        let mut flavors = supplies.iter().flat_map(|it| it.assignable()).peekable();
        if flavors.peek().is_none() {
            return carries_check(queue, None, facts);
        }
        for flavor in flavors {
            if !carries_check(queue, Some(&flavor.name), facts)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Returns whether the queue has our AdmissionCheck on this flavor or, given None, on all flavors.
pub fn carries_check(
    queue: &ClusterQueue,
    flavor: Option<&str>,
    facts: &Facts,
) -> Result<bool, MissingFact> {
    let mut answer = Ok(false);
    for attached in &queue.checks {
        let is_on_all_flavors = || {
            queue.groups.iter().flat_map(|group| &group.flavors).all(|name| attached.is_on(name))
        };
        if flavor.map_or_else(is_on_all_flavors, |flavor| attached.is_on(flavor)) {
            match facts.checks.get(&attached.name) {
                Ok(Some(check)) if check.is_ours => return Ok(true),
                Ok(_) => {}
                Err(need) => answer = Err(need),
            }
        }
    }
    answer
}
