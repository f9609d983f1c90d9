//! Reading one job and everything that bears on it.

use std::collections::HashSet;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::held_by_pods::AdmittedPod;
use super::kinds::{find_resource, intermediate_kinds};
use crate::allowance::status::Allowance;
use crate::api::builtin::{CoreEvent, InvolvedObject, Pod};
use crate::api::job_status;
use crate::api::kueue::{
    AdmissionCheck, ClusterQueue, LocalQueue, PendingWorkloads, ResourceFlavor,
};
use crate::api::meta::{Conditions, Metadata, MetadataOnly, decode};
use crate::api::{EVENTS, PODS, Resource, WORKLOADS};
use crate::cluster::client::ApiError;
use crate::cluster::now;
use crate::cluster::reader::ClusterReader;
use crate::model::facts::FactKind;
use crate::model::keys;
use crate::model::kueue::KueueWorkload;
use crate::model::object_ref::ObjectKind;
use crate::model::placement::Flavor;
use crate::reconcile::annotation::DecisionAnnotation;
use crate::reconcile::decision::Outcome;
use crate::reconcile::planned_start::{PlannedStart, PlannedStarts};
use crate::views::leader::Leader;
use crate::views::objects::{self, ParsedWorkload};
use crate::views::pod_use::HeldByPods;
use crate::views::pods::PodSummary;
use crate::views::refused_pods::PodRefusal;

/// What the caller could see of a job. An object or a list that it may not read is None.
#[derive(Default)]
pub struct JobContext {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub job: Option<JobObject>,
    pub workloads: Option<Vec<ParsedWorkload>>,
    /// The namespace's other Workloads that have not finished.
    pub other_workloads: Vec<ParsedWorkload>,
    pub pods: Option<Vec<PodSummary>>,
    pub leader: Leader,
    pub allowance: Option<Allowance>,
    /// The lingering pods that the namespace's own objects show.
    pub lingering_pods: Vec<HeldByPods>,
    /// The lingering and unqueued use that bears on the job, from the journal if that can be read.
    pub held_by_pods: Vec<HeldByPods>,
    /// The leader's present plans, if the job is held and the caller may read them.
    pub planned_starts: PlannedStarts,
    /// The Events of the job and of what it owns, oldest first.
    pub events: Vec<CoreEvent>,
    pub local_queue: Option<LocalQueue>,
    pub cluster_queue: Option<ClusterQueue>,
    /// The ClusterQueue's flavors and checks.
    pub flavors: Vec<Flavor>,
    pub checks: Vec<AdmissionCheck>,
    /// Kueue's list of what waits in the LocalQueue.
    pub pending: Option<PendingWorkloads>,
    /// What the caller was not allowed to read.
    pub forbidden: Vec<String>,
    /// The servers that did not answer, each with the cause.
    pub unreachable: Vec<String>,
}

/// The job itself. It may be of any kind, so only its metadata is typed.
pub struct JobObject {
    pub metadata: Metadata,
    pub json: Value,
}

/// The LocalQueue, the ClusterQueue, or one of that queue's flavors or checks.
pub struct QueueObject<'a> {
    pub kind: ObjectKind,
    pub name: &'a str,
    /// Kueue's explanation, if the object is not active.
    pub inactive_message: Option<&'a str>,
}

impl JobContext {
    /// Returns None if the job is known not to exist.
    pub async fn read(
        reader: &mut ClusterReader,
        resource: Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Self>, ApiError> {
        let job = reader.client.get(resource, &format!("{namespace}/{name}")).await;
        let job = match reader.if_allowed(&format!("{} {name}", resource.kind), job)? {
            Some(None) => return Ok(None),
            Some(Some(json)) => {
                let MetadataOnly { metadata } = decode(json.clone()).unwrap_or_default();
                Some(JobObject { metadata, json })
            }
            None => None,
        };
        let mut context = Self {
            kind: resource.kind,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            job,
            ..Self::default()
        };
        let related = context.read_dependents(reader).await?;
        context.read_events(reader, &related).await?;
        if let Some(queue) = context.queue_name().map(str::to_owned) {
            context.read_queues(reader, &queue).await?;
            context.read_pending(reader, &queue).await?;
        }
        context.forbidden.clone_from(&reader.forbidden);
        Ok(Some(context))
    }

    /// The name of the job's LocalQueue: the one that its Workload uses, or else its label's.
    pub fn queue_name(&self) -> Option<&str> {
        let name = match self.workloads.iter().flatten().next() {
            Some(workload) => &workload.object.spec.queue_name,
            None => self.job.as_ref()?.metadata.label_or_annotation(keys::QUEUE)?,
        };
        (!name.is_empty()).then_some(name)
    }

    pub fn queue_objects(&self) -> impl Iterator<Item = QueueObject<'_>> {
        fn object<'a>(
            kind: ObjectKind,
            name: &'a str,
            conditions: Option<&'a Conditions>,
        ) -> QueueObject<'a> {
            QueueObject {
                kind,
                name,
                inactive_message: conditions.and_then(|all| all.message_if_false("Active")),
            }
        }
        let local = self.local_queue.iter().map(|queue| {
            object(ObjectKind::LocalQueue, &queue.metadata.name, Some(&queue.status.conditions))
        });
        let cluster = self.cluster_queue.iter().map(|queue| {
            object(ObjectKind::ClusterQueue, &queue.metadata.name, Some(&queue.status.conditions))
        });
        let flavors = self
            .flavors
            .iter()
            .map(|flavor| object(ObjectKind::ResourceFlavor, &flavor.name, None));
        let checks = self.checks.iter().map(|check| {
            object(ObjectKind::AdmissionCheck, &check.metadata.name, Some(&check.status.conditions))
        });
        local.chain(cluster).chain(flavors).chain(checks)
    }

    /// Returns the last Event in which a controller of the job could not create a pod because of gpugate,
    /// unless it has created one since.
    pub fn refused_pod(&self) -> Option<(&CoreEvent, PodRefusal)> {
        let is_attempt = |it: &&CoreEvent| {
            it.reason == "SuccessfulCreate" || it.reason.starts_with("FailedCreate")
        };
        let mut seen = HashSet::new();
        let attempts = self.events.iter().rev().filter(is_attempt);
        let mut last_attempts = attempts.filter(|it| seen.insert(&it.involved_object.uid));
        let (event, refusal) =
            last_attempts.find_map(|it| Some((it, PodRefusal::in_event(it)?)))?;
        let pods = || self.pods.iter().flatten();
        // Kubernetes drops a controller's Events when it sends many, so the one of its success may be missing.
        let lasts = match refusal {
            PodRefusal::Replacement | PodRefusal::LeaderBehind => {
                pods().any(|pod| pod.is_terminating)
            }
            PodRefusal::Unanswered | PodRefusal::Denied => {
                pods().all(|pod| Some(pod.created) <= event.time())
                    && !self.job.as_ref().is_some_and(|job| job_status::has_all_pods(&job.json))
            }
        };
        lasts.then_some((event, refusal))
    }

    pub fn running_workloads(&self) -> u64 {
        self.workloads.iter().flatten().filter(|it| it.model.is_running()).count() as u64
    }

    /// Returns whether the last decision about any of the job's Workloads is a HOLD.
    pub fn has_hold(&self) -> bool {
        self.workloads.iter().flatten().any(|it| written_hold(&it.model).is_some())
    }

    /// Returns the plan for a held Workload: the leader's present one, or else the one in its annotation.
    pub fn planned_start(&self, workload: &KueueWorkload) -> Option<PlannedStart> {
        let written = written_hold(workload)?;
        let is_waiting = workload.finished.is_none() && !workload.is_running();
        let plan = self.planned_starts.get(&workload.key()).cloned().or(written.plan);
        plan.filter(|_| is_waiting)
    }

    /// Returns whether the job is a pod that runs on after its Workload.
    pub fn is_lingering_pod(&self) -> bool {
        self.kind == PODS.kind && self.lingering_pods.iter().any(|pod| pod.job.name == self.name)
    }

    /// Whether this is a reference to the job while the job itself cannot be read. Its uid is then
    /// unknown, so the kind and the name have to identify it.
    fn is_unreadable_job(&self, kind: &str, name: &str) -> bool {
        self.job.is_none() && kind == self.kind && name == self.name
    }

    /// Reads the job's Workloads and pods. Returns the uids of the job and of all that it owns,
    /// together with the names of its Workloads.
    async fn read_dependents(
        &mut self,
        reader: &mut ClusterReader,
    ) -> Result<HashSet<String>, ApiError> {
        let settings = Arc::clone(&reader.snapshot.settings);
        let catalogue = &settings.catalogue;
        let namespace = Some(self.namespace.as_str());
        let now = now();
        let read_pod =
            |pod| Some((AdmittedPod::read(&pod, &settings, now), decode::<Pod>(pod).ok()?));
        let pods = objects::list_converted(reader, PODS, namespace, read_pod).await?;
        let (admitted, pods): (Option<Vec<_>>, Option<Vec<Pod>>) =
            pods.map(|pods| pods.into_iter().unzip()).unzip();
        let parse = |workload| ParsedWorkload::read(workload, catalogue);
        let mut workloads = objects::list_converted(reader, WORKLOADS, namespace, parse).await?;
        if let Some((admitted, workloads)) = admitted.zip(workloads.as_ref()) {
            let admitted = admitted.iter().flatten();
            self.lingering_pods = admitted.filter_map(|pod| pod.if_lingering(workloads)).collect();
        }
        let mut intermediates: Vec<MetadataOnly> = Vec::new();
        for plural in intermediate_kinds(self.kind) {
            if let Some(resource) = find_resource(catalogue, plural) {
                intermediates.extend(objects::list_visible(reader, resource, namespace).await?);
            }
        }

        let mut candidates: Vec<&Metadata> =
            pods.iter().flatten().map(|pod| &pod.metadata).collect();
        candidates.extend(workloads.iter().flatten().map(|workload| &workload.object.metadata));
        candidates.extend(intermediates.iter().map(|object| &object.metadata));
        let mut related = self.owned_uids(&candidates);

        let is_workload = self.kind == WORKLOADS.kind;
        let is_own = |workload: &ParsedWorkload| {
            let Metadata { name, uid, .. } = &workload.object.metadata;
            if is_workload { *name == self.name } else { related.contains(uid) }
        };
        if let Some(workloads) = &mut workloads {
            let others = workloads.extract_if(.., |workload| !is_own(workload));
            self.other_workloads = others.filter(|it| it.model.finished.is_none()).collect();
        }
        if is_workload && let Some(job) = &self.job {
            workloads = Some(Vec::from_iter(parse(job.json.clone())));
        }
        related.extend(workloads.iter().flatten().map(|workload| workload.model.name.clone()));
        let is_related = |pod: &PodSummary| pod.lookup_keys.iter().any(|key| related.contains(key));
        self.pods = pods.map(|pods| pods.iter().map(PodSummary::of).filter(is_related).collect());
        self.workloads = workloads;
        Ok(related)
    }

    /// The uids of the job and of the candidates that it owns, directly or through other candidates.
    fn owned_uids(&self, candidates: &[&Metadata]) -> HashSet<String> {
        let references = candidates.iter().flat_map(|object| &object.owner_references);
        let mut uids: HashSet<String> = references
            .filter(|owner| self.is_unreadable_job(&owner.kind, &owner.name))
            .map(|owner| owner.uid.clone())
            .collect();
        if let Some(job) = &self.job {
            uids.insert(job.metadata.uid.clone());
            // A Workload's pods belong to the job that owns the Workload.
            if self.kind == WORKLOADS.kind {
                uids.extend(job.metadata.owner_references.iter().map(|owner| owner.uid.clone()));
            }
        }
        loop {
            let known = uids.len();
            for object in candidates {
                if object.owner_references.iter().any(|owner| uids.contains(&owner.uid)) {
                    uids.insert(object.uid.clone());
                }
            }
            if uids.len() == known {
                return uids;
            }
        }
    }

    async fn read_events(
        &mut self,
        reader: &mut ClusterReader,
        related: &HashSet<String>,
    ) -> Result<(), ApiError> {
        let mut events: Vec<CoreEvent> =
            objects::list_visible(reader, EVENTS, Some(&self.namespace)).await?;
        events.retain(|event| {
            let InvolvedObject { kind, name, uid } = &event.involved_object;
            related.contains(uid) || self.is_unreadable_job(kind, name)
        });
        // Times have whole seconds, so the resourceVersion orders the Events of one second.
        events.sort_by_key(|event| {
            (event.time(), event.metadata.resource_version.parse::<u128>().ok())
        });
        self.events = events;
        Ok(())
    }

    /// Follows the LocalQueue to its ClusterQueue, and that to its flavors and checks.
    async fn read_queues(
        &mut self,
        reader: &mut ClusterReader,
        queue: &str,
    ) -> Result<(), ApiError> {
        let key = format!("{}/{queue}", self.namespace);
        self.local_queue = get_visible(reader, FactKind::LocalQueue, &key).await?;
        let Some(local) = &self.local_queue else { return Ok(()) };
        self.cluster_queue =
            get_visible(reader, FactKind::ClusterQueue, &local.spec.cluster_queue).await?;
        let Some(cluster_queue) = &self.cluster_queue else { return Ok(()) };
        for flavor in cluster_queue.flavors() {
            let flavor: Option<ResourceFlavor> =
                get_visible(reader, FactKind::ResourceFlavor, &flavor.name).await?;
            self.flavors.extend(flavor.as_ref().map(ResourceFlavor::to_model));
        }
        for check in cluster_queue.checks() {
            self.checks.extend(get_visible(reader, FactKind::AdmissionCheck, &check.name).await?);
        }
        Ok(())
    }

    /// Asks the visibility API for the queue's order, if one of the job's Workloads waits in it.
    async fn read_pending(
        &mut self,
        reader: &mut ClusterReader,
        queue: &str,
    ) -> Result<(), ApiError> {
        let is_waiting = |ParsedWorkload { object, .. }: &ParsedWorkload| {
            object.is_active() && !object.status.conditions.is_true("QuotaReserved")
        };
        if !self.workloads.iter().flatten().any(is_waiting) {
            return Ok(());
        }
        let pending = reader.client.pending(&self.namespace, queue).await;
        match reader.if_allowed("the order of the queue", pending) {
            Ok(pending) => self.pending = pending.flatten().and_then(|list| decode(list).ok()),
            Err(error) => self.unreachable.push(format!("Kueue's visibility API ({error})")),
        }
        Ok(())
    }
}

fn written_hold(workload: &KueueWorkload) -> Option<DecisionAnnotation> {
    DecisionAnnotation::on(workload).filter(|last| last.is(Outcome::Hold))
}

/// Returns None if the object does not exist, or if the caller may not read it.
async fn get_visible<T: DeserializeOwned>(
    reader: &mut ClusterReader,
    kind: FactKind,
    key: &str,
) -> Result<Option<T>, ApiError> {
    let object = objects::get(&reader.client, kind.into(), key).await;
    Ok(reader.if_allowed(&format!("{kind:?} {key}"), object)?.flatten())
}
