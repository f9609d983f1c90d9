//! Why a job's queue could not start it, however long it waited.

use super::context::JobContext;
use crate::allowance::status::QueueTerms;
use crate::limits::planner::NoStart;
use crate::model::object_ref::{ObjectKind, ObjectRef, mentions};
use crate::views::objects::ParsedWorkload;

#[derive(Clone, Debug, PartialEq)]
pub enum QueueProblem {
    Missing,
    /// This LocalQueue or ClusterQueue has a `stopPolicy`.
    Stopped(ObjectRef),
    /// The ClusterQueue is missing, lacks a flavor or a check, or does not admit the namespace.
    Inactive,
    TooSmall,
    /// The job's selectors, tolerations or resources suit none of the queue's flavors.
    NoFlavor,
}

impl QueueProblem {
    /// A tenant may not read the ClusterQueue. Its LocalQueue, its allowance and Kueue's message tell of that.
    pub fn of(context: &JobContext, workload: &ParsedWorkload) -> Option<Self> {
        let name = context.queue_name()?;
        let reserved = workload.object.status.conditions.message_if_false("QuotaReserved");
        // Kueue does not try a held Workload, so its message is from before the hold.
        let message = reserved.filter(|_| workload.model.is_active).unwrap_or_default();
        let is_hidden = context.forbidden.iter().any(|what| what.starts_with("LocalQueue"));
        let mut terms = context.allowance.iter().flat_map(|it| &it.terms.queues);
        let in_allowance = terms.find(|it| it.name == name).and_then(|it| it.problem.as_deref());
        let is_told_stopped = in_allowance == Some(QueueTerms::STOPPED);
        let own = ObjectRef::local_queue(&context.namespace, name);
        match (&context.local_queue, &context.cluster_queue) {
            (None, _)
                if !is_hidden || message.contains(&format!("LocalQueue {name} doesn't exist")) =>
            {
                return Some(Self::Missing);
            }
            (None, _) if is_told_stopped || message.contains("is stopped") => {
                let mut named = mentions(message, &context.namespace).into_iter();
                return Some(Self::Stopped(named.next().map_or(own, |it| it.object)));
            }
            (None, _) if message.contains("is inactive") => return Some(Self::Inactive),
            (Some(local), _) if local.to_model().is_stopped => return Some(Self::Stopped(own)),
            (Some(local), cluster) => {
                let is_inactive = context.queue_objects().any(|it| it.inactive_message.is_some());
                let is_stopped = cluster
                    .as_ref()
                    .map_or(is_inactive && is_told_stopped, |it| it.to_model().is_stopped);
                if is_stopped {
                    return Some(Self::Stopped(
                        ObjectKind::ClusterQueue.named(&local.spec.cluster_queue),
                    ));
                } else if is_inactive {
                    return Some(Self::Inactive);
                }
            }
            (None, _) => {}
        }
        match context.planned_start(&workload.model).and_then(|plan| plan.reason) {
            Some(NoStart::QueueTooSmall) => Some(Self::TooSmall),
            Some(NoStart::QueueInactive) if in_allowance.is_some() => Some(Self::Inactive),
            _ => Self::in_message(message),
        }
    }

    /// Kueue gives one reason for each flavor. A single one that is only full makes it an ordinary wait.
    fn in_message(message: &str) -> Option<Self> {
        if message.contains("doesn't match ClusterQueue selector") {
            Some(Self::Inactive)
        } else if !message.contains("couldn't assign flavors")
            || message.contains("insufficient unused quota")
        {
            None
        } else if message.contains("maximum capacity") {
            Some(Self::TooSmall)
        } else {
            let causes =
                ["doesn't match node affinity", "untolerated taint", "unavailable in ClusterQueue"];
            causes.iter().any(|cause| message.contains(cause)).then_some(Self::NoFlavor)
        }
    }
}
