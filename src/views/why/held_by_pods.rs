//! The lingering and unqueued pods that bear on a job: its own, and those that may be why it is held.

use super::context::JobContext;
use crate::cluster::client::NamespacedClient;
use crate::model::field::Field;
use crate::model::gpu_pod::GpuPod;
use crate::model::gpus::Gpus;
use crate::model::json::Json;
use crate::model::time::Time;
use crate::policy::settings::Settings;
use crate::reconcile::annotation::DecisionAnnotation;
use crate::views::job_ref::JobRef;
use crate::views::objects::ParsedWorkload;
use crate::views::pod_use::HeldByPods;

const MAX_JOBS: usize = 10;

/// Takes them from the journal. A tenant may not read that, and gets the lingering pods of the job's
/// own namespace instead.
pub async fn find(
    cluster: &NamespacedClient,
    settings: &Settings,
    context: &JobContext,
    now: Time,
) -> Vec<HeldByPods> {
    let mut all = match HeldByPods::read(cluster, settings, now).await {
        // The journal has a lingering pod under the name of its job.
        Ok(Some(all)) if !context.is_lingering_pod() => all,
        _ => context.lingering_pods.clone(),
    };
    let held = context.workloads.iter().flatten().find(|workload| workload.model.is_held());
    let team = held.and_then(|held| DecisionAnnotation::on(&held.model)?.team);
    all.retain(|it| {
        let is_here = it.job.namespace == context.namespace;
        let is_own = is_here && it.job.kind == context.kind && it.job.name == context.name;
        let is_of_team = team.is_some() && it.team == team;
        is_own || (held.is_some() && it.fills_limits && (is_here || is_of_team))
    });
    all.truncate(MAX_JOBS);
    all
}

/// A pod that holds GPUs and says that Kueue admitted it.
pub struct AdmittedPod(GpuPod);

impl AdmittedPod {
    pub fn read(object: &serde_json::Value, settings: &Settings, now: Time) -> Option<Self> {
        let pod = GpuPod::read(&Field::root(&Json::of(object)), &settings.catalogue).ok()??;
        let is_holding = pod.binding.is_some()
            && !pod.has_finished
            && pod.termination.is_none_or(|termination| now < termination.deadline);
        // Of a pod's links, only the name of a Workload has a slash.
        (is_holding && pod.links.iter().any(|link| link.contains('/'))).then_some(Self(pod))
    }

    /// Describes the pod if none of these Workloads is its own and running.
    pub fn if_lingering(&self, workloads: &[ParsedWorkload]) -> Option<HeldByPods> {
        let Self(pod) = self;
        let is_covered = workloads.iter().filter(|it| it.model.is_running()).any(|it| {
            let owner = it.model.owner.as_ref();
            pod.links.contains(&it.model.key())
                || owner.is_some_and(|owner| pod.links.contains(&owner.uid))
        });
        (!is_covered).then(|| HeldByPods {
            team: None,
            job: JobRef::new(&pod.namespace, "Pod", &pod.name),
            source: "lingering",
            gpus: pod.accelerators.values().copied().sum::<Gpus>().number(),
            pending_gpus: Gpus::ZERO.number(),
            until: pod.termination.map(|termination| termination.deadline),
            fills_limits: true,
            has_uncounted_claim: !pod.claims.is_empty(),
        })
    }
}
