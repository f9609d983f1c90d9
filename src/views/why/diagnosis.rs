//! Explaining a job from its context.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::advice::{Advice, Adviser};
use super::cause::Situation;
use super::commands::Commands;
use super::context::JobContext;
use super::kinds::find_resource;
use super::neighbours::{self, Neighbour};
use super::requests::{self, RequestedResource};
use super::{held_by_pods, time_limit};
use crate::api::builtin::CoreEvent;
use crate::api::{Resource, job_status};
use crate::cluster::client::{ApiError, NamespacedClient};
use crate::cluster::reader::ClusterReader;
use crate::cluster::{now, planned_starts};
use crate::model::catalogue::Catalogue;
use crate::model::keys;
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::reconcile::planned_start::PlannedStart;
use crate::views::balance::BalanceView;
use crate::views::job_ref::JobIdentity;
use crate::views::leader::Leader;
use crate::views::objects::ParsedWorkload;
use crate::views::pod_use::HeldByPods;
use crate::views::pods::PodSummary;
use crate::views::progress::{JobEnd, JobProgress, JobState, Layer, Observation, StageStatus};
use crate::views::refused_pods::PodRefusal;

const MAX_EVENTS: usize = 20;
const MAX_OWNERS: usize = 3;
const MAX_WORKLOADS: usize = 10;

/// Why a job is in its state. The JSON form is the output of `why -o json`, and must stay stable.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    #[serde(skip)]
    pub identity: JobIdentity,
    /// The most urgent of `stages`.
    #[serde(flatten)]
    pub status: StageStatus,
    #[serde(flatten)]
    pub advice: Advice,
    /// The progress of the job's Workload that is furthest from running.
    pub stages: JobProgress,
    pub requests: Vec<RequestedResource>,
    /// Its own lingering or unqueued pods and, if it is held, those of its namespace and team.
    pub held_by_pods: Vec<HeldByPods>,
    /// The running jobs of its own namespace that have the cap or the quota which it waits for.
    pub behind: Vec<Neighbour>,
    #[serde(rename = "place")]
    pub position: Option<QueuePosition>,
    /// The plan for a job that a cap or a budget holds.
    pub planned_start: Option<PlannedStart>,
    /// Says that the job is stopped at the policy's default run time, if that is so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_time_limit: Option<String>,
    #[serde(rename = "path")]
    pub related: Vec<RelatedObject>,
    /// The latest Events, oldest first.
    pub events: Vec<Observation>,
    pub not_allowed: Vec<String>,
    pub unreachable: Vec<String>,
}

/// Positions count from 1.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueuePosition {
    pub in_local_queue: u64,
    pub in_cluster_queue: u64,
}

impl fmt::Display for QueuePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { in_local_queue, in_cluster_queue } = self;
        write!(f, "{in_local_queue} in its LocalQueue, {in_cluster_queue} in the ClusterQueue")
    }
}

/// An object that was read to explain the job.
#[derive(Serialize)]
pub struct RelatedObject {
    pub kind: String,
    pub name: String,
    pub note: String,
    #[serde(skip)]
    pub relation: Relation,
}

#[derive(Clone)]
pub enum Relation {
    /// An owner or a Workload that `why` can explain too.
    Job,
    /// A queue, a flavor or a check.
    Queue(ObjectRef),
    Other,
}

/// One of the job's Workloads, with how far it has got.
struct JobWorkload<'a> {
    parsed: &'a ParsedWorkload,
    progress: JobProgress,
}

/// Reads a job and explains its state. Returns None if the job does not exist.
pub async fn explain(
    cluster: &NamespacedClient,
    mut reader: ClusterReader,
    resource: Resource,
    namespace: &str,
    name: &str,
) -> Result<Option<Diagnosis>, ApiError> {
    let Some(mut context) = JobContext::read(&mut reader, resource, namespace, name).await? else {
        return Ok(None);
    };
    let (settings, now) = (Arc::clone(&reader.snapshot.settings), now());
    context.held_by_pods = held_by_pods::find(cluster, &settings, &context, now).await;
    if context.has_hold() {
        context.planned_starts = planned_starts::read(cluster).await;
    }
    context.leader = Leader::read_if_allowed(cluster).await;
    context.allowance =
        BalanceView::read(&cluster.client, namespace).await.ok().map(|it| it.allowance);
    let job = time_limit::read_job(&context, resource, &reader.snapshot);

    let workloads = workloads_by_urgency(&context);
    let workload = workloads.first().map(|workload| workload.parsed);
    let (stages, status) = progress(&context, workloads.first());
    let situation = Situation::of(&context, &status, workload, now);
    let commands = Commands { context: &context, resource, gpugate_namespace: &cluster.namespace };
    let advice = Adviser { situation: &situation, job: job.as_ref(), commands }
        .advise(&cluster.client)
        .await?;
    let older_events = context.events.len().saturating_sub(MAX_EVENTS);
    Ok(Some(Diagnosis {
        kind: context.kind,
        namespace: context.namespace.clone(),
        name: context.name.clone(),
        identity: identity(&context),
        requests: workload
            .map(|it| requests::of(it, &context, &settings.catalogue))
            .unwrap_or_default(),
        held_by_pods: context.held_by_pods.clone(),
        behind: neighbours::of(&situation, advice.cause),
        position: workload.and_then(|workload| queue_position(&context, workload)),
        planned_start: situation.plan.clone(),
        default_time_limit: match &job {
            Some(job) => time_limit::default_notice(&context, job, &mut reader).await,
            None => None,
        },
        related: related_objects(&context, &workloads, &settings.catalogue),
        events: context.events.iter().skip(older_events).map(Observation::of_event).collect(),
        not_allowed: context.forbidden.clone(),
        unreachable: context.unreachable.clone(),
        // A queue that could not start the job stops it, whether or not gpugate holds it too.
        status: StageStatus {
            layer: if situation.queue_problem.is_some() { Layer::Quota } else { status.layer },
            ..status.clone()
        },
        advice,
        stages,
    }))
}

/// Returns the stages of the job's most urgent Workload, and the one that explains the job.
fn progress(
    context: &JobContext,
    workload: Option<&JobWorkload<'_>>,
) -> (JobProgress, StageStatus) {
    let mut stages =
        workload.map_or_else(|| progress_without_workload(context), |it| it.progress.clone());
    let needs_pods =
        stages.admission.layer == Layer::None && stages.admission.state != JobState::Finished;
    // Kueue makes the Workload of a Deployment's pod only once that pod exists.
    let awaits_first_pod = stages.admission.state == JobState::NotQueued;
    let refused = context.refused_pod().filter(|_| needs_pods || awaits_first_pod);
    if let Some((event, PodRefusal::Unanswered | PodRefusal::Denied)) = refused {
        stages.admission.layer = Layer::None;
        stages.refuse_pods(Observation::of_event(event));
    }
    let mut status = stages.most_urgent().clone();
    match (refused, status.state) {
        (Some((event, _)), JobState::Running) => {
            status =
                StageStatus::new(JobState::Held, Layer::Policy, Some(Observation::of_event(event)));
        }
        // The job's controller says in a Warning why it cannot create pods.
        (_, JobState::NoPods) => {
            let is_warning =
                |event: &&CoreEvent| event.kind == "Warning" && !event.is_from_gpugate();
            status.condition = context.events.iter().rfind(is_warning).map(Observation::of_event);
            if let Some(since) = context.leader.absent_since() {
                stages.refuse_pods(Observation::gpugate_down(since));
                status = stages.placement.clone();
            }
        }
        _ => {}
    }
    (stages, status)
}

/// Unfinished Workloads come first, the most urgent leading. Finished ones follow, newest first.
fn workloads_by_urgency(context: &JobContext) -> Vec<JobWorkload<'_>> {
    let all = context.workloads.as_deref().unwrap_or_default();
    let mut workloads = Vec::new();
    for parsed in all {
        let is_own = |pod: &&PodSummary| {
            all.len() == 1 || parsed.pod_lookup_keys().any(|key| pod.lookup_keys.contains(key))
        };
        let pods: Option<Vec<_>> =
            context.pods.as_ref().map(|pods| pods.iter().filter(is_own).collect());
        let progress = JobProgress::of_workload(parsed, &context.checks, pods.as_deref());
        workloads.push(JobWorkload { parsed, progress });
    }
    workloads.sort_by_key(|workload| match workload.parsed.model.finished {
        None => (None, workload.progress.most_urgent().state),
        Some((time, _)) => (Some(Reverse(time)), JobState::Idle),
    });
    workloads
}

fn identity(context: &JobContext) -> JobIdentity {
    let workloads = context.workloads.iter().flatten().map(|it| &it.model);
    JobIdentity {
        uid: context.job.as_ref().map(|job| job.metadata.uid.clone()),
        workloads: workloads.map(|it| (it.name.clone(), it.created)).collect(),
    }
}

fn queue_position(context: &JobContext, workload: &ParsedWorkload) -> Option<QueuePosition> {
    let pending = &context.pending.as_ref()?.items;
    let entry = pending.iter().find(|entry| entry.metadata.name == workload.model.name)?;
    Some(QueuePosition {
        in_local_queue: entry.position_in_local_queue.saturating_add(1),
        in_cluster_queue: entry.position_in_cluster_queue.saturating_add(1),
    })
}

/// The progress of a job for which Kueue has made no Workload, or whose Workloads the caller may
/// not see.
fn progress_without_workload(context: &JobContext) -> JobProgress {
    let pods: Option<Vec<&PodSummary>> = context.pods.as_ref().map(|pods| pods.iter().collect());
    let Some(ended) = context.job.as_ref().and_then(|job| job_status::final_condition(&job.json))
    else {
        return JobProgress::from_admission(admission_without_workload(context), pods.as_deref());
    };
    let mut progress =
        JobProgress::from_admission(StageStatus::unblocked(JobState::Finished), pods.as_deref());
    let end = if ended.kind == "Failed" { JobEnd::Failed } else { JobEnd::Succeeded };
    progress.end(end, (&ended).into());
    progress
}

fn admission_without_workload(context: &JobContext) -> StageStatus {
    let are_workloads_hidden = context.workloads.is_none();
    if are_workloads_hidden && let Some(status) = admission_from_events(&context.events) {
        return status;
    }
    let Some(job) = &context.job else { return StageStatus::unknown() };
    let names_queue = job.metadata.label_or_annotation(keys::QUEUE).is_some();
    let is_suspended = job_status::is_suspended(&job.json);
    let has_pods = context.pods.as_ref().is_some_and(|pods| !pods.is_empty());
    if names_queue && are_workloads_hidden {
        StageStatus::unknown()
    } else if names_queue && (is_suspended || !has_pods) {
        StageStatus::new(JobState::NotQueued, Layer::Quota, None)
    } else if is_suspended {
        StageStatus::new(JobState::Paused, Layer::Application, None)
    } else {
        StageStatus::unblocked(JobState::NotQueued)
    }
}

/// A hold or a rejection that gpugate reported in an Event, unless the job has started since.
fn admission_from_events(events: &[CoreEvent]) -> Option<StageStatus> {
    let latest = events.iter().rfind(|event| {
        event.is_from_gpugate() || matches!(event.reason.as_str(), "Started" | "Resumed")
    })?;
    let state = match latest.reason.as_str() {
        "Held" | "Preempted" => JobState::Held,
        "Rejected" => JobState::Rejected,
        "RunTimeExceeded" => JobState::TimedOut,
        _ => return None,
    };
    Some(StageStatus::new(state, Layer::Policy, Some(Observation::of_event(latest))))
}

fn related_objects(
    context: &JobContext,
    workloads: &[JobWorkload<'_>],
    catalogue: &Catalogue,
) -> Vec<RelatedObject> {
    let mut related = Vec::new();
    let mut add = |relation, kind: &str, name: &str, note: &str| {
        let (kind, name, note) = (kind.to_owned(), name.to_owned(), note.to_owned());
        related.push(RelatedObject { kind, name, note, relation });
    };
    for owner in context.job.iter().flat_map(|job| &job.metadata.owner_references).take(MAX_OWNERS)
    {
        let is_known = find_resource(catalogue, &owner.kind).is_some();
        add(
            if is_known { Relation::Job } else { Relation::Other },
            &owner.kind,
            &owner.name,
            "owns it",
        );
    }
    for JobWorkload { parsed, progress } in workloads.iter().take(MAX_WORKLOADS) {
        add(
            Relation::Job,
            "Workload",
            &parsed.model.name,
            &progress.most_urgent().state.to_string(),
        );
    }
    if workloads.len() > MAX_WORKLOADS {
        add(
            Relation::Other,
            "Workloads",
            &format!("and {} more", workloads.len() - MAX_WORKLOADS),
            "",
        );
    }
    let is_assigned = |flavor: &str| {
        workloads
            .first()
            .is_some_and(|first| first.parsed.assigned_flavors().any(|name| name == flavor))
    };
    for object in context.queue_objects() {
        let note = match object.inactive_message {
            Some(message) => &format!("not active: {message}"),
            None if object.kind == ObjectKind::ResourceFlavor && is_assigned(object.name) => {
                "assigned"
            }
            None => "",
        };
        let reference = match object.kind {
            ObjectKind::LocalQueue => ObjectRef::local_queue(&context.namespace, object.name),
            kind => kind.named(object.name),
        };
        add(Relation::Queue(reference), &object.kind.to_string(), object.name, note);
    }
    if context.cluster_queue.is_none() {
        for object in named_by_own_objects(context) {
            let is_assigned =
                object.kind == ObjectKind::ResourceFlavor && is_assigned(&object.name);
            let (kind, name) = (object.kind.to_string(), object.name.clone());
            add(Relation::Queue(object), &kind, &name, if is_assigned { "assigned" } else { "" });
        }
    }
    related
}

/// Returns the ClusterQueue, flavors and checks whose names a reader has without being allowed to read them.
fn named_by_own_objects(context: &JobContext) -> BTreeSet<ObjectRef> {
    let workloads = || context.workloads.iter().flatten();
    let queues = context.allowance.iter().flat_map(|it| &it.terms.queues);
    let offered =
        queues.filter(|it| Some(&*it.name) == context.queue_name()).flat_map(|it| &it.flavors);
    let flavors = workloads().flat_map(ParsedWorkload::assigned_flavors).chain(offered);
    let checks = workloads()
        .flat_map(|it| &it.model.checks)
        .map(|it| ObjectKind::AdmissionCheck.named(&it.name));
    let cluster_queue =
        context.local_queue.iter().map(|it| ObjectKind::ClusterQueue.named(&it.spec.cluster_queue));
    cluster_queue
        .chain(checks)
        .chain(flavors.map(|name| ObjectKind::ResourceFlavor.named(name)))
        .collect()
}
