//! A new pod of a running job whose earlier pods still hold their GPUs.
//!
//! A controller replaces a pod as soon as it is terminating or has lost its labels, and Kueue does not
//! see that. Under a full cap the new pod is refused, and its controller tries again until it fits.

use super::published::ReplacementLimit;
use crate::model::gpu_pod;
use crate::model::path::FieldPath;
use crate::policy::caps::has_caps;
use crate::policy::engine::Submission;
use crate::policy::finding::{Finding, Verdict};
use crate::policy::snapshot::Snapshot;

/// The words by which `why` finds this refusal in the job's Events.
pub const CAUSE: &str = "the pod that it replaces still holds its own";
/// The cause of the webhook's refusal while the published limits are older than the deletion.
pub const LEADER_BEHIND: &str =
    "gpugate's leader has not yet counted the pod that this one replaces";

/// Returns whether the request creates a pod that may belong to a running job under a cap.
pub fn applies(snapshot: &Snapshot, submission: &Submission<'_>) -> bool {
    let pod = submission.workload;
    // Each pod of a Deployment has a Workload of its own, which goes through the AdmissionCheck.
    let may_share_workload = match &pod.controller {
        Some(controller) => controller.kind != "ReplicaSet",
        None => pod.queueing.is_group_member,
    };
    pod.kind == "Pod"
        && submission.old.is_none()
        && pod.is_accelerated()
        && may_share_workload
        && snapshot.matching(&pod.namespace, true).any(|(it, _)| it.enforces() && has_caps(it))
}

pub fn add_finding(
    snapshot: &Snapshot,
    submission: &Submission<'_>,
    replacement_limits: &[ReplacementLimit],
    verdict: &mut Verdict,
) {
    let pod = submission.workload;
    let links =
        gpu_pod::links(&pod.namespace, pod.controller.as_ref(), &pod.labels, &pod.annotations);
    let own = replacement_limits.iter().find(|job| {
        job.namespace == pod.namespace && links.iter().any(|link| job.links.contains(link))
    });
    if let Some(ReplacementLimit { room, cap, limit, .. }) = own
        && pod.gpus() > *room
        && let Some(policy) = snapshot.policy(&cap.policy)
    {
        let field = FieldPath::of("spec");
        let finding = Finding {
            code: cap.scope.over_quota_code(),
            action: policy.action(),
            policy: policy.name.clone(),
            message: format!(
                "{field} asks for {}, but {CAUSE}, and {cap} may have only {limit}.",
                pod.gpus().counted()
            ),
            field,
            fix: "It can be created once that pod has ended, or the cap has room for every replacement.".to_owned(),
            exception: None,
rule: None,
        };
        verdict.add(finding, policy.spec.help_url.as_ref());
    }
}
