//! One read of a namespace, or of the whole cluster, from which the console's views are made.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Number, Value};

use super::filter::{Suggestions, ViewFilter};
use super::job_ref::JobRef;
use super::listing::{self, Listing, Unavailable, distinct};
use super::objects::{self, ParsedWorkload};
use super::pods::PodSummary;
use super::progress::JobProgress;
use crate::api::builtin::{Node, Pod};
use crate::api::kueue::{AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor};
use crate::api::meta::decode;
use crate::api::{COHORTS, NODES, PODS, Resource, WORKLOADS};
use crate::cluster::client::ApiError;
use crate::cluster::now;
use crate::cluster::reader::ClusterReader;
use crate::model::catalogue::Catalogue;
use crate::model::facts::FactKind;
use crate::model::field::Field;
use crate::model::gpus::Gpus;
use crate::model::json::Json;
use crate::model::kueue::KueueWorkload;
use crate::model::pod::{self, PodSet};
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::model::{claims, labels};
use crate::policy::compile::team_key_of;
use crate::policy::snapshot::Snapshot;
use crate::reconcile::annotation::DecisionAnnotation;

/// A list that the viewer may not read is empty here.
pub struct Overview {
    pub read_at: Time,
    pub(super) snapshot: Snapshot,
    pub(super) has_kueue: bool,
    /// The Workloads, newest first.
    pub(super) workloads: Vec<WorkloadSummary>,
    pub(super) local_queues: Vec<LocalQueue>,
    pub(super) cluster_queues: Vec<ClusterQueue>,
    pub(super) cohorts: Vec<Cohort>,
    pub(super) flavors: Vec<ResourceFlavor>,
    pub(super) checks: Vec<AdmissionCheck>,
    pub(super) nodes: Vec<GpuNode>,
    /// The plurals of the resources that the viewer may not list.
    forbidden: Vec<String>,
}

/// One Kueue Workload, with its job.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadSummary {
    pub job: JobRef,
    /// The name of the Workload object.
    pub workload: String,
    /// Whether its job can have several Workloads, as a LeaderWorkerSet has one for each group.
    pub is_one_of_several: bool,
    pub team: Option<String>,
    pub queue: String,
    pub gpus: Number,
    pub created: Time,
    pub stages: JobProgress,
    /// The quota that it holds while it runs.
    pub reservation: Option<QuotaReservation>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaReservation {
    pub cluster_queue: String,
    pub flavors: Vec<String>,
    /// When Kueue will stop the Workload, if it has a time limit.
    pub deadline: Option<Time>,
}

/// A node that advertises an accelerator.
pub struct GpuNode {
    pub model: String,
    pub gpus: Gpus,
    /// Whether it is ready and not cordoned.
    pub is_usable: bool,
    /// What its pods ask for. This is known only if the pods of all namespaces were read.
    pub requested: Option<Gpus>,
}

/// What the overview keeps of one pod.
struct ListedPod {
    namespace: String,
    node: String,
    /// The GPUs that it holds, which are none once it has ended.
    gpus: Gpus,
    summary: PodSummary,
}

impl Overview {
    pub async fn read(
        mut reader: ClusterReader,
        namespace: Option<&str>,
    ) -> Result<Self, ApiError> {
        let read_at = now();
        let has_kueue = reader.client.serves(WORKLOADS).await?;
        reader.read_rules(namespace).await?;
        let reader = &mut reader;
        let checks = objects::list_visible(reader, FactKind::AdmissionCheck.into(), None).await?;
        let snapshot = reader.snapshot.clone();
        let catalogue = &snapshot.settings.catalogue;

        let pods =
            objects::list_converted(reader, PODS, namespace, |pod| ListedPod::read(pod, catalogue))
                .await?;
        let workloads =
            read_workloads(reader, namespace, &snapshot, &checks, pods.as_deref()).await?;
        let all_pods = if namespace.is_none() { pods.as_deref() } else { None };
        Ok(Self {
            nodes: read_nodes(reader, catalogue, all_pods).await?,
            local_queues: objects::list_visible(reader, FactKind::LocalQueue.into(), namespace)
                .await?,
            cluster_queues: objects::list_visible(reader, FactKind::ClusterQueue.into(), None)
                .await?,
            cohorts: objects::list_visible(reader, COHORTS, None).await?,
            flavors: objects::list_visible(reader, FactKind::ResourceFlavor.into(), None).await?,
            forbidden: reader.forbidden.clone(),
            read_at,
            has_kueue,
            workloads,
            checks,
            snapshot,
        })
    }

    pub(super) fn may_list(&self, resource: Resource) -> bool {
        !self.forbidden.iter().any(|plural| plural == resource.plural)
    }

    /// Returns the items that were made from `resource`, or says why there are none.
    pub(super) fn listing<T>(
        &self,
        resource: impl Into<Resource>,
        items: Vec<T>,
        if_empty: &str,
    ) -> Listing<T> {
        let resource = resource.into();
        if !self.may_list(resource) {
            return Err(Unavailable::Forbidden(resource.plural.to_owned()));
        }
        listing::non_empty(items, if_empty)
    }

    /// The LocalQueues that point at this ClusterQueue.
    pub(super) fn local_queues_of(
        &self,
        queue: &ClusterQueue,
    ) -> impl Iterator<Item = &LocalQueue> {
        self.local_queues.iter().filter(|local| local.spec.cluster_queue == queue.metadata.name)
    }

    /// The ClusterQueues that the filter's namespace can reach, or all of them if it names none.
    pub(super) fn cluster_queues_for(&self, filter: &ViewFilter) -> Vec<&ClusterQueue> {
        let is_reachable = |queue: &&ClusterQueue| self.local_queues_of(queue).next().is_some();
        self.cluster_queues
            .iter()
            .filter(|queue| filter.namespace.is_none() || is_reachable(queue))
            .collect()
    }

    pub(super) fn suggestions(&self) -> Suggestions {
        Suggestions {
            namespaces: distinct(self.snapshot.facts.namespaces.iter().map(|(name, _)| name)),
            teams: distinct(self.workloads.iter().filter_map(|workload| workload.team.as_deref())),
            queues: distinct(self.workloads.iter().map(|workload| workload.queue.as_str())),
        }
    }
}

impl ListedPod {
    fn read(object: Value, catalogue: &Catalogue) -> Option<Self> {
        let requests = PodSet::read("", 1, &Field::root(&Json::of(&object)), catalogue);
        let pod: Pod = decode(object).ok()?;
        Some(Self {
            gpus: if pod.has_ended() {
                Gpus::ZERO
            } else {
                requests.map_or(Gpus::ZERO, |set| set.gpus)
            },
            summary: PodSummary::of(&pod),
            namespace: pod.metadata.namespace,
            node: pod.spec.node_name,
        })
    }
}

/// `pods` is None if the viewer may not list them.
async fn read_workloads(
    reader: &mut ClusterReader,
    namespace: Option<&str>,
    snapshot: &Snapshot,
    checks: &[AdmissionCheck],
    pods: Option<&[ListedPod]>,
) -> Result<Vec<WorkloadSummary>, ApiError> {
    let mut pods_by_key: HashMap<(&str, &str), Vec<&PodSummary>> = HashMap::new();
    for pod in pods.into_iter().flatten() {
        for key in &pod.summary.lookup_keys {
            pods_by_key.entry((&pod.namespace, key)).or_default().push(&pod.summary);
        }
    }
    let summarise = |object| {
        let workload = ParsedWorkload::read(object, &snapshot.settings.catalogue)?;
        let found = workload
            .pod_lookup_keys()
            .find_map(|key| pods_by_key.get(&(workload.model.namespace.as_str(), key.as_str())));
        let own_pods = pods.is_some().then_some(found.map_or(&[][..], Vec::as_slice));
        let progress = JobProgress::of_workload(&workload, checks, own_pods);
        Some(WorkloadSummary::of(&workload, progress, snapshot))
    };
    let mut workloads =
        objects::list_converted(reader, WORKLOADS, namespace, summarise).await?.unwrap_or_default();
    workloads.sort_by(|a, b| {
        (b.created, &a.job.namespace, &a.workload).cmp(&(a.created, &b.job.namespace, &b.workload))
    });
    Ok(workloads)
}

/// `all_pods` is None unless the pods of all namespaces were read.
async fn read_nodes(
    reader: &mut ClusterReader,
    catalogue: &Catalogue,
    all_pods: Option<&[ListedPod]>,
) -> Result<Vec<GpuNode>, ApiError> {
    let mut requested_by_node: HashMap<&str, Gpus> = HashMap::new();
    for pod in all_pods.into_iter().flatten() {
        *requested_by_node.entry(&pod.node).or_default() += pod.gpus;
    }
    let convert = |object| {
        let node: Node = decode(object).ok()?;
        let accelerators =
            pod::resources(&Field::root(&Json::of(&node.status.allocatable)), catalogue).ok()?;
        let first_resource = accelerators.keys().next()?;
        let model = catalogue.model_labels().find_map(|key| node.metadata.label_or_annotation(key));
        let requested =
            requested_by_node.get(node.metadata.name.as_str()).copied().unwrap_or_default();
        Some(GpuNode {
            model: model.unwrap_or(first_resource).to_owned(),
            gpus: accelerators.values().copied().sum(),
            is_usable: node.status.conditions.is_true("Ready") && !node.spec.unschedulable,
            requested: all_pods.is_some().then_some(requested),
        })
    };
    Ok(objects::list_converted(reader, NODES, None, convert).await?.unwrap_or_default())
}

impl WorkloadSummary {
    fn of(parsed: &ParsedWorkload, stages: JobProgress, snapshot: &Snapshot) -> Self {
        let queued = &parsed.model;
        let assignments =
            queued.admission.as_ref().map_or(&[][..], |admission| &admission.assignments);
        let mut job = queued.as_workload(None, assignments);
        claims::count(&mut job, &snapshot.facts, &snapshot.settings.catalogue);
        let reservation = match &queued.admission {
            Some(admission) if queued.is_running() => Some(QuotaReservation {
                cluster_queue: admission.cluster_queue.clone(),
                flavors: parsed.assigned_flavors().cloned().collect(),
                deadline: parsed.deadline(),
            }),
            _ => None,
        };
        Self {
            team: team(queued, &job, snapshot),
            gpus: job.gpus().number(),
            is_one_of_several: job.kind == "LeaderWorkerSet",
            job: JobRef { namespace: job.namespace, kind: job.kind, name: job.name },
            workload: queued.name.clone(),
            queue: queued.queue.clone(),
            created: queued.created,
            stages,
            reservation,
        }
    }
}

/// The team that the last decision recorded, or else the Namespace's, or else the job's own label.
fn team(queued: &KueueWorkload, job: &Workload, snapshot: &Snapshot) -> Option<String> {
    if let Some(team) = DecisionAnnotation::on(queued).and_then(|annotation| annotation.team) {
        return Some(team);
    }
    let key = team_key_of(snapshot.matching(&queued.namespace, true).map(|(policy, _)| policy));
    let namespace = snapshot.facts.namespaces.get(&queued.namespace).ok().flatten();
    let of_namespace =
        namespace.and_then(|namespace| namespace.labels.get(key)).map(String::as_str);
    // A pod set that Kueue adds, such as a RayJob's submitter, has no labels, so any pod set will do.
    let of_any_pod_set = job.pod_sets.iter().find_map(|set| labels::value(&set.labels, key));
    of_namespace.or(job.label(key)).or(of_any_pod_set).map(str::to_owned)
}
