//! The rule on deleting a GPU pod with a shorter grace period than its kubelet will wait.
//!
//! Once the kubelet has begun a grace period, it waits for all of it. A delete with a shorter one only
//! makes the API server forget the pod sooner, and its GPUs would then be held unseen.

use super::finding::{Code, Finding, Verdict};
use super::snapshot::Snapshot;
use crate::model::duration::Seconds;
use crate::model::gpu_pod::GpuPod;
use crate::model::path::FieldPath;
use crate::model::shutdown::PossibleStop;
use crate::model::time::Time;

/// The kubelet gives a container this long even after a forced delete.
const MIN_GRACE_PERIOD: Seconds = Seconds(2);

/// A request to delete or evict a pod that names a grace period.
pub struct DeleteRequest {
    pub pod: GpuPod,
    pub possible_stop: Option<PossibleStop>,
    pub grace_period: Seconds,
}

impl DeleteRequest {
    /// Returns why the pod's process might outlive the pod, as the rest of a sentence, and the fix.
    fn problem(&self, now: Time) -> Option<(String, &'static str)> {
        if self.pod.binding.is_none() || self.pod.has_finished {
            return None;
        }
        if let Some(termination) = self.pod.termination {
            let is_cut_short = self.grace_period < termination.grace_period
                && termination.deadline.since(now) > MIN_GRACE_PERIOD;
            let problem = format!(
                "would not stop the pod sooner. Its kubelet waits until {}, and it would hold its \
                 GPUs unseen.",
                termination.deadline
            );
            return is_cut_short.then_some((problem, "Wait, or make its process exit."));
        }
        let stop = self.possible_stop.as_ref().filter(|it| self.grace_period < it.grace_period)?;
        let problem = format!(
            "is less than the pod's {}. The pod {}, so its kubelet may have begun that grace period \
             already, and it would hold its GPUs unseen.",
            stop.grace_period, stop.cause
        );
        Some((problem, "Delete it without --force or --grace-period."))
    }
}

pub fn validate(snapshot: &Snapshot, deletion: &DeleteRequest, now: Time) -> Verdict {
    let mut verdict = Verdict::default();
    let Some((problem, fix)) = deletion.problem(now) else { return verdict };
    let field = FieldPath::of("gracePeriodSeconds");
    for (policy, _) in
        snapshot.matching(&deletion.pod.namespace, true).filter(|(it, _)| !it.is_selective())
    {
        verdict.policies.push(policy.name.clone());
        let finding = Finding {
            code: Code::ShortenedGracePeriod,
            action: policy.action(),
            policy: policy.name.clone(),
            field: field.clone(),
            message: format!("{field} {problem}"),
            fix: fix.to_owned(),
            exception: None,
            rule: None,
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
    use crate::model::field::Field;
    use crate::model::gpu_pod::Termination;
    use crate::model::json::Json;
    use crate::policy::finding::Action;
    use crate::policy::tests::snapshot;

    const REFUSED: [Code; 1] = [Code::ShortenedGracePeriod];

    fn running() -> GpuPod {
        GpuPod { binding: Some(("node".to_owned(), Time(0))), ..GpuPod::default() }
    }

    fn codes(pod: &GpuPod, object: &Value, grace_period: u64, now: i64) -> Vec<Code> {
        let snapshot = snapshot(&Value::Null, &[samples::policy("p", &json!({}))]);
        let deletion = DeleteRequest {
            pod: pod.clone(),
            possible_stop: PossibleStop::read(&Field::root(&Json::of(object))).unwrap(),
            grace_period: Seconds(grace_period),
        };
        let verdict = validate(&snapshot, &deletion, Time(now));
        verdict.with_action(Action::Deny).map(|finding| finding.code).collect()
    }

    #[test]
    fn a_terminating_pods_grace_period_cannot_be_shortened() {
        let termination = Termination { deadline: Time(30), grace_period: Seconds(30) };
        let (pod, object) = (GpuPod { termination: Some(termination), ..running() }, json!({}));
        assert_eq!(codes(&pod, &object, 0, 10), REFUSED);
        assert_eq!(codes(&pod, &object, 29, 27), REFUSED);
        assert_eq!(codes(&pod, &object, 30, 10), []);
        assert_eq!(codes(&pod, &object, 0, 28), []);
        assert_eq!(codes(&GpuPod { has_finished: true, ..pod }, &object, 0, 10), []);
    }

    #[test]
    fn nor_can_a_long_one_that_the_kubelet_may_have_begun() {
        let plain =
            json!({"metadata": {"generation": 1}, "spec": {"terminationGracePeriodSeconds": 61}});
        assert_eq!(codes(&running(), &plain, 0, 10), []);
        for patch in [
            json!({"spec": {"activeDeadlineSeconds": 5}}),
            json!({"spec": {"containers": [{}, {"livenessProbe": {}}]}}),
            json!({"spec": {"containers": [{"startupProbe": {}}]}}),
            json!({"spec": {"containers": [{"lifecycle": {"postStart": {}}}]}}),
            json!({"spec": {"initContainers": [{"restartPolicy": "Always"}]}}),
            json!({"metadata": {"generation": 2}}),
        ] {
            let object = xtask::merged(plain.clone(), &patch);
            assert_eq!(codes(&running(), &object, 60, 10), REFUSED, "{patch}");
            assert_eq!(codes(&running(), &object, 61, 10), []);
            assert_eq!(codes(&GpuPod::default(), &object, 0, 10), []);
            let short = json!({"spec": {"terminationGracePeriodSeconds": 60}});
            assert_eq!(codes(&running(), &xtask::merged(object, &short), 0, 10), []);
        }
    }
}
