//! The quota that Kueue has left for new work in one ClusterQueue, with borrowing, lending and preemption.
//!
//! The queues and cohorts of one cohort tree are its nodes. Each node keeps for itself what its lending
//! limit does not give to its parent, and can have what its parent has left, up to its borrowing limit.

use std::collections::{BTreeMap, HashMap};

use super::kueue_queue::ReservedQuota;
use crate::model::facts::Facts;
use crate::model::gpus::Gpus;
use crate::model::queues::{ClusterQueue, Preemption, Quota, Quotas, Reclaim};

/// The most cohorts above one queue. More can only be a cycle, in which Kueue admits nothing.
const MAX_DEPTH: usize = 64;

/// One resource of one flavor, in the cohort tree of one ClusterQueue.
pub struct QuotaTree<'a> {
    /// The queue is the first.
    nodes: Vec<Node<'a>>,
    queue: &'a ClusterQueue,
    reserved: &'a ReservedQuota,
    flavor: &'a str,
    resource: &'a str,
}

struct Node<'a> {
    /// The name, if the node is a ClusterQueue.
    queue: Option<&'a str>,
    parent: Option<usize>,
    depth: usize,
    nominal: Gpus,
    borrowing_limit: Option<Gpus>,
    lending_limit: Option<Gpus>,
}

/// The largest job that Kueue would give quota to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QuotaRoom {
    /// Without stopping any work.
    pub unused: Gpus,
    /// After Kueue has stopped all that the queue's `preemption` lets it.
    pub with_preemption: Gpus,
    pub nominal: Gpus,
    pub reserved: Gpus,
}

impl<'a> QuotaTree<'a> {
    /// `weight` is the GPUs in one unit of the resource. Returns None if the cohorts form a cycle.
    pub fn of(
        facts: &'a Facts,
        reserved: &'a ReservedQuota,
        [name, flavor, resource]: [&'a str; 3],
        weight: Gpus,
    ) -> Option<Self> {
        let queue = facts.cluster_queues.get(name).ok()??;
        let node = |queue, quotas: Option<&Quotas>, depth| {
            let quota: Option<&Quota> = quotas.and_then(|it| it.get(flavor)?.get(resource));
            let gpus = |units| weight.times(units).unwrap_or(Gpus::whole(u32::MAX));
            Node {
                queue,
                parent: None,
                depth,
                nominal: quota.map_or(Gpus::ZERO, |it| gpus(it.nominal)),
                borrowing_limit: quota.and_then(|it| it.borrowing_limit).map(gpus),
                lending_limit: quota.and_then(|it| it.lending_limit).map(gpus),
            }
        };
        let cohort = |name: &str| facts.cohorts.get(name).ok().flatten();
        let up_from = |first: Option<&'a str>| -> Vec<&'a str> {
            let parent = |name: &&str| cohort(name)?.parent.as_deref();
            std::iter::successors(first, parent).take(MAX_DEPTH).collect()
        };
        let own_path = up_from(queue.cohort.as_deref());
        if own_path.len() == MAX_DEPTH {
            return None;
        }
        // Each branch is a queue or a cohort, with the cohorts above it.
        let mut branches = vec![(Some((name, queue)), own_path.clone())];
        if let Some(root) = own_path.last() {
            let others = facts.cluster_queues.iter().filter(|(other, _)| *other != name);
            branches.extend(others.map(|it| (Some(it), up_from(it.1.cohort.as_deref()))));
            branches.extend(facts.cohorts.iter().map(|(name, _)| (None, up_from(Some(name)))));
            branches.retain(|(_, path)| path.last() == Some(root));
        }

        let (mut nodes, mut cohorts) = (Vec::<Node<'a>>::new(), HashMap::new());
        for (queue, path) in branches {
            let mut child = queue.map(|(name, queue)| {
                nodes.push(node(Some(name), Some(&queue.quotas), path.len()));
                nodes.len() - 1
            });
            for (above, name) in path.iter().enumerate() {
                let index = *cohorts.entry(*name).or_insert_with(|| {
                    nodes.push(node(
                        None,
                        cohort(name).map(|it| &it.quotas),
                        path.len() - above - 1,
                    ));
                    nodes.len() - 1
                });
                if let Some(child) = child.replace(index).and_then(|it| nodes.get_mut(it)) {
                    child.parent = Some(index);
                }
            }
        }
        Some(Self { nodes, queue, reserved, flavor, resource })
    }

    /// Returns the other ClusterQueues of the tree, each with its nominal quota.
    pub fn other_queues(&self) -> impl Iterator<Item = (&'a str, Gpus)> {
        self.nodes.iter().skip(1).filter_map(|node| Some((node.queue?, node.nominal)))
    }

    /// Returns the room for a job of this priority, once `freed` GPUs of its queue have been released.
    pub fn room(&self, priority: i64, freed: Gpus) -> QuotaRoom {
        let Some((name, nominal)) = self.nodes.first().and_then(|it| Some((it.queue?, it.nominal)))
        else {
            let none = Gpus::ZERO;
            return QuotaRoom {
                unused: none,
                with_preemption: none,
                nominal: none,
                reserved: none,
            };
        };
        let reserved_from =
            |queue, lowest| self.reserved.reserved([queue, self.flavor, self.resource], lowest);
        // Another queue loses only what it has borrowed, and only work below the priority `lowest_spared`.
        let available = |own: Gpus, lowest_spared: i64| {
            self.available(|queue, nominal| match queue {
                _ if queue == name => own,
                _ => reserved_from(queue, lowest_spared)
                    .max(reserved_from(queue, i64::MIN).min(nominal)),
            })
        };
        let reserved = reserved_from(name, i64::MIN) - freed;
        let own_spared = match self.queue.preemption {
            Preemption::Never => reserved,
            _ => reserved_from(name, priority).min(reserved),
        };
        let reclaimed_below = match self.queue.reclaim {
            Reclaim::Never => i64::MIN,
            Reclaim::LowerPriority => priority,
            Reclaim::Any => i64::MAX,
        };
        let unused = available(reserved, i64::MIN);
        // `withinClusterQueue`, and `borrowWithinCohort` if the queue has it.
        let by_preemption = match self.queue.borrow_preemption_threshold {
            Some(highest) => {
                available(own_spared, reclaimed_below.min(priority).min(highest.saturating_add(1)))
            }
            None => available(own_spared, i64::MIN).min(nominal),
        };
        // `reclaimWithinCohort`.
        let may_reclaim = reserved < nominal || self.queue.borrow_preemption_threshold.is_some();
        let by_reclaim = available(own_spared, reclaimed_below).min(nominal - own_spared);
        let most = unused.max(by_preemption).max(if may_reclaim { by_reclaim } else { Gpus::ZERO });
        QuotaRoom { unused, with_preemption: most, nominal, reserved }
    }

    /// Returns what the first node can have. `used_by` is given each queue's name and nominal quota.
    fn available(&self, used_by: impl Fn(&'a str, Gpus) -> Gpus) -> Gpus {
        let mut totals: Vec<Totals> = self
            .nodes
            .iter()
            .map(|node| Totals {
                quota: node.nominal,
                used: node.queue.map_or(Gpus::ZERO, |name| used_by(name, node.nominal)),
            })
            .collect();
        let deepest_first: BTreeMap<_, _> = self
            .nodes
            .iter()
            .enumerate()
            .map(|(index, node)| ((node.depth, index), node))
            .collect();
        for ((_, index), node) in deepest_first.into_iter().rev() {
            let Some(own) = totals.get(index).copied() else { continue };
            if let Some(parent) = node.parent.and_then(|parent| totals.get_mut(parent)) {
                parent.quota += own.quota - own.kept_by(node);
                parent.used += own.used - own.kept_by(node);
            }
        }
        let parent = |index: &usize| self.nodes.get(*index)?.parent;
        let path: Vec<usize> = std::iter::successors(Some(0), parent).collect();
        // A node can be overdrawn after its quota was lowered, so these amounts have a sign.
        let signed = |gpus: Gpus| i128::from(gpus.units());
        let mut available = None;
        for (node, own) in
            path.into_iter().rev().filter_map(|it| self.nodes.get(it).zip(totals.get(it)))
        {
            let kept = own.kept_by(node);
            let in_parent = signed(own.quota - kept) - signed(own.used - kept);
            available = Some(match available {
                None => signed(own.quota) - signed(own.used),
                Some(of_parent) => {
                    let most = node.borrowing_limit.map_or(i128::MAX, |it| in_parent + signed(it));
                    signed(kept - own.used) + most.min(of_parent)
                }
            });
        }
        Gpus::from_units(available.and_then(|it| it.try_into().ok()).unwrap_or(0))
    }
}

/// The quota and the use of a node, with what its children pass up to it.
#[derive(Clone, Copy)]
struct Totals {
    quota: Gpus,
    used: Gpus,
}

impl Totals {
    /// Returns the part of the quota that the node does not lend.
    fn kept_by(self, node: &Node<'_>) -> Gpus {
        node.lending_limit.map_or(Gpus::ZERO, |lent| self.quota - lent)
    }
}
