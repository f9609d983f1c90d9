//! The Events in which a controller says that gpugate has kept it from creating a pod.

use crate::api::builtin::CoreEvent;
use crate::limits::replacements;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodRefusal {
    /// The webhook did not answer.
    Unanswered,
    /// The pod would replace one that still holds its GPUs, and its cap has no room for both.
    Replacement,
    /// The leader has yet to count the pod that it would replace.
    LeaderBehind,
    /// The pod breaks a rule.
    Denied,
}

impl PodRefusal {
    pub fn in_event(event: &CoreEvent) -> Option<Self> {
        let (_, rest) = event.message.split_once("webhook \"")?;
        let (webhook, _) = rest.split_once('"')?;
        let says = |words| event.message.contains(words);
        if event.kind != "Warning" || !webhook.ends_with(".gpugate.dev") {
            None
        } else if says("failed calling webhook") {
            Some(Self::Unanswered)
        } else if says(replacements::LEADER_BEHIND) {
            Some(Self::LeaderBehind)
        } else if says(replacements::CAUSE) {
            Some(Self::Replacement)
        } else {
            Some(Self::Denied)
        }
    }
}
