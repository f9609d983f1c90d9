//! Whether Kueue would give a trial's Job quota.

use super::quota_tree::{QuotaRoom, QuotaTree};
use super::trial::Trial;
use crate::allowance::capacity::{Bound, Reason};
use crate::model::gpus::Gpus;
use crate::model::object_ref::ObjectKind;
use crate::model::prose::quoted;
use crate::model::queues::Reclaim;

impl Trial<'_, '_> {
    /// Returns the queue's room, if Kueue would give the Job quota.
    pub(super) fn quota(
        &self,
        name: &str,
        gpus: Gpus,
        priority: i64,
        freed: Gpus,
    ) -> Result<QuotaRoom, Bound> {
        let (facts, heads) = (&self.outlook.snapshot.facts, self.outlook.strict_heads());
        let object = |name: &str| Some(ObjectKind::ClusterQueue.named(name));
        let subject = format!("ClusterQueue {}", quoted(name));
        if heads.get(name).is_some_and(|head| head.workload.priority >= priority) {
            let detail = format!(
                "Work waits for quota in {subject}, which is StrictFIFO. Nothing passes it."
            );
            return Err(Bound::new(
                Reason::StrictOrder,
                format!("earlier work in {subject}"),
                object(name),
                detail,
            ));
        }
        let key = [name, &self.flavor.name, self.resource];
        let Some(tree) =
            QuotaTree::of(facts, self.outlook.workloads.reserved_quota(), key, self.weight)
        else {
            let detail = format!("The cohorts of {subject} form a cycle.");
            return Err(Bound::new(Reason::QueueInactive, subject, object(name), detail));
        };
        let room = tree.room(priority, freed);
        let QuotaRoom { unused, with_preemption, nominal, reserved } = room;
        if gpus > with_preemption {
            let own = nominal - reserved;
            let in_cohort = match unused.cmp(&own) {
                std::cmp::Ordering::Less => {
                    format!(" Its cohort has borrowed {} of the rest.", own - unused)
                }
                std::cmp::Ordering::Equal => String::new(),
                std::cmp::Ordering::Greater => format!(" It can borrow {} more.", unused - own),
            };
            let detail = format!(
                "{subject} has {reserved} in use, of a nominal quota of {nominal}.{in_cohort}"
            );
            return Err(Bound::new(
                Reason::Quota,
                format!("the quota of {subject}"),
                object(name),
                detail,
            ));
        }
        // Kueue lets nobody borrow past the first job of a strict queue that could not take its quota back.
        let blocks_borrowing = |(other, nominal): (&str, Gpus)| {
            let queue = facts.cluster_queues.get(other).ok().flatten();
            let head = heads.get(other).filter(|head| {
                head.strict_flavors.as_ref().is_none_or(|it| it.contains(&self.flavor.name))
            });
            let wanted = head.map_or(Gpus::ZERO, |head| head.gpus);
            queue.is_some_and(|it| it.reclaim != Reclaim::Any)
                && Gpus::ZERO < wanted
                && wanted <= nominal
        };
        if reserved + gpus > nominal && gpus <= unused && tree.other_queues().any(blocks_borrowing)
        {
            // Tenants read this, so the other queue is not named.
            let bound_by = format!("earlier work in the cohort of {subject}");
            let detail = "Work waits for quota in a StrictFIFO queue of the cohort, which lends nothing meanwhile.";
            return Err(Bound::new(Reason::StrictOrder, bound_by, object(name), detail.to_owned()));
        }
        Ok(room)
    }
}
