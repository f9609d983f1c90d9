//! Checks that no container of a GPU pod can outlive the pod.
//!
//! The kubelet finishes a grace period that it has begun for a failed probe, even if the pod is
//! deleted meanwhile. A pod is metered only to the end of its own grace period.

use super::results::RuleResults;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;

pub fn check(context: &EvalContext<'_>, results: &mut RuleResults) {
    let gpu_sets = context.workload.pod_sets.iter().filter(|set| set.is_accelerated());
    for field in gpu_sets.filter_map(|set| set.longer_probe_grace_period.clone()) {
        let problem = "is longer than the pod's own grace period, so the container could keep its \
                       GPUs after the pod is gone.";
        let fix = "Lower it, or raise the pod's terminationGracePeriodSeconds to match.";
        results.add(Code::ShortenedGracePeriod, field, problem, fix);
    }
}
