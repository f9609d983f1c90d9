//! What the console keeps of one Kueue Workload.

use super::job_ref::JobRef;
use super::objects::ParsedWorkload;
use super::progress::JobProgress;
use crate::model::gpus::Gpus;
use crate::model::kueue::KueueWorkload;
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::model::{claims, labels};
use crate::policy::compile::team_key_of;
use crate::policy::snapshot::Snapshot;
use crate::reconcile::annotation::DecisionAnnotation;

#[derive(Clone)]
pub struct WorkloadSummary {
    pub job: JobRef,
    /// The name of the Workload object.
    pub workload: String,
    /// Whether its job can have several Workloads, as a LeaderWorkerSet has one for each group.
    pub is_one_of_several: bool,
    pub team: Option<String>,
    pub queue: String,
    /// The flavors that Kueue has assigned, or had assigned when the Workload was held.
    pub flavors: Vec<ObjectRef>,
    pub checks: Vec<String>,
    pub gpus: Gpus,
    pub created: Time,
    pub stages: JobProgress,
    pub decision: Option<Box<DecisionAnnotation>>,
    /// When it was admitted, while it runs.
    pub running_since: Option<Time>,
    /// When Kueue will stop it, if it runs and has a time limit.
    pub deadline: Option<Time>,
}

impl WorkloadSummary {
    pub(super) fn of(parsed: &ParsedWorkload, stages: JobProgress, snapshot: &Snapshot) -> Self {
        let (queued, decision) = (&parsed.model, DecisionAnnotation::on(&parsed.model));
        let assignments =
            queued.admission.as_ref().map_or(&[][..], |admission| &admission.assignments);
        let mut job = queued.as_workload(None, assignments);
        claims::count(&mut job, &snapshot.facts, &snapshot.settings.catalogue);
        let when_held =
            decision.iter().flat_map(|it| &it.assigned).flat_map(|it| it.flavors.values());
        let mut flavors: Vec<ObjectRef> = parsed
            .assigned_flavors()
            .chain(when_held)
            .map(|it| ObjectKind::ResourceFlavor.named(it))
            .collect();
        flavors.sort();
        flavors.dedup();
        Self {
            team: decision
                .as_ref()
                .and_then(|it| it.team.clone())
                .or_else(|| team(queued, &job, snapshot)),
            gpus: job.gpus(),
            is_one_of_several: job.kind == "LeaderWorkerSet",
            job: JobRef { namespace: job.namespace, kind: job.kind, name: job.name },
            workload: queued.name.clone(),
            queue: queued.queue.clone(),
            flavors,
            checks: queued.checks.iter().map(|check| check.name.clone()).collect(),
            created: queued.created,
            stages,
            decision: decision.map(Box::new),
            running_since: queued.admitted.filter(|_| queued.is_running()),
            deadline: parsed.deadline().filter(|_| queued.is_running()),
        }
    }

    pub fn local_queue(&self) -> ObjectRef {
        ObjectRef::local_queue(&self.job.namespace, &self.queue)
    }

    /// Returns the Workload object itself, which `why` can explain too.
    pub fn own_ref(&self) -> JobRef {
        JobRef::new(&self.job.namespace, "Workload", &self.workload)
    }
}

/// The Namespace's team, or else the job's own label.
fn team(queued: &KueueWorkload, job: &Workload, snapshot: &Snapshot) -> Option<String> {
    let key = team_key_of(snapshot.matching(&queued.namespace, true).map(|(policy, _)| policy));
    let namespace = snapshot.facts.namespaces.get(&queued.namespace).ok().flatten();
    let of_namespace =
        namespace.and_then(|namespace| namespace.labels.get(key)).map(String::as_str);
    // A pod set that Kueue adds, such as a RayJob's submitter, has no labels, so any pod set will do.
    let of_any_pod_set = job.pod_sets.iter().find_map(|set| labels::value(&set.labels, key));
    of_namespace.or(job.label(key)).or(of_any_pod_set).map(str::to_owned)
}
