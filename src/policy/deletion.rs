//! The rule on deleting a pod that is terminating already.
//!
//! Once the kubelet has begun a grace period, it waits for all of it. A second delete with a shorter
//! one only makes the API server forget the pod sooner, and its GPUs would then be held unseen.

use super::finding::{Code, Finding, Verdict};
use super::snapshot::Snapshot;
use crate::model::duration::Seconds;
use crate::model::gpu_pod::GpuPod;
use crate::model::path::FieldPath;
use crate::model::time::Time;

/// A pod may be removed by force once this little of its grace period is left.
const LAST_MINUTE: Seconds = Seconds(60);

/// Judges a request to delete the pod with this grace period.
pub fn validate(snapshot: &Snapshot, pod: &GpuPod, grace_period: Seconds, now: Time) -> Verdict {
    let mut verdict = Verdict::default();
    let is_running = pod.binding.is_some() && !pod.has_finished;
    let Some(termination) = pod.termination.filter(|termination| {
        is_running
            && grace_period < termination.grace_period
            && termination.deadline.since(now) > LAST_MINUTE
    }) else {
        return verdict;
    };
    let field = FieldPath::of("gracePeriodSeconds");
    for (policy, _) in snapshot.matching(&pod.namespace, true) {
        verdict.policies.push(policy.name.clone());
        let finding = Finding {
            code: Code::ShortenedGracePeriod,
            action: policy.action(),
            policy: policy.name.clone(),
            field: field.clone(),
            message: format!(
                "{field} would not stop the pod sooner. Its kubelet waits until {}, and it would \
                 hold its GPUs unseen.",
                termination.deadline
            ),
            fix: "End its process with kubectl exec, or wait.".to_owned(),
            exception: None,
        };
        verdict.add(finding, policy.spec.help_url.as_ref());
    }
    verdict
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use xtask::samples;

    use super::*;
    use crate::model::gpu_pod::Termination;
    use crate::policy::finding::Action;
    use crate::policy::tests::snapshot;

    #[test]
    fn only_a_shorter_grace_period_for_a_pod_with_over_a_minute_left_is_refused() {
        let snapshot = snapshot(&Value::Null, &[samples::policy("p", &json!({}))]);
        let termination = Termination { deadline: Time(3600), grace_period: Seconds(3600) };
        let pod = GpuPod {
            binding: Some(("node".to_owned(), Time(0))),
            termination: Some(termination),
            ..GpuPod::default()
        };
        let codes = |pod: &GpuPod, grace, now| -> Vec<Code> {
            let verdict = validate(&snapshot, pod, Seconds(grace), Time(now));
            verdict.with_action(Action::Deny).map(|finding| finding.code).collect()
        };
        assert_eq!(codes(&pod, 0, 10), [Code::ShortenedGracePeriod]);
        assert_eq!(codes(&pod, 3599, 3539), [Code::ShortenedGracePeriod]);
        assert_eq!(codes(&pod, 3600, 10), []);
        assert_eq!(codes(&pod, 0, 3540), []);
        assert_eq!(codes(&GpuPod { termination: None, ..pod.clone() }, 0, 10), []);
        assert_eq!(codes(&GpuPod { has_finished: true, ..pod }, 0, 10), []);
    }
}
