//! One read of a namespace, or of the whole cluster, from which the console's views are made.

use std::collections::HashMap;
use std::collections::HashSet;

use serde_json::Value;

use super::balance::BalanceView;
use super::budgets::BudgetStatus;
use super::filter::Suggestions;
use super::installation;
use super::leader::Leader;
use super::listing::{self, Listing, Unavailable, distinct};
use super::objects::{self, ParsedWorkload};
use super::pods::{Observation, PodSummary};
use super::progress::{JobProgress, JobState};
use super::refused_pods::PodRefusal;
use super::workload_summary::WorkloadSummary;
use crate::api::builtin::{CoreEvent, Node, Pod};
use crate::api::kueue::{AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor};
use crate::api::meta::decode;
use crate::api::{BUDGETS, COHORTS, EVENTS, NODES, PODS, Resource, WORKLOADS};
use crate::cluster::client::{ApiError, NamespacedClient};
use crate::cluster::now;
use crate::cluster::reader::ClusterReader;
use crate::model::catalogue::Catalogue;
use crate::model::facts::{FactKind, MissingFact};
use crate::model::field::Field;
use crate::model::gpus::Gpus;
use crate::model::json::Json;
use crate::model::pod::{self, PodSet};
use crate::model::time::Time;
use crate::policy::snapshot::Snapshot;

/// A list that the viewer may not read is empty here.
pub struct Overview {
    pub read_at: Time,
    /// The one namespace whose Workloads, pods and LocalQueues were read. None is all of them.
    pub namespace: Option<String>,
    pub leader: Leader,
    /// That namespace's allowance, if the viewer may read it.
    pub allowance: Option<BalanceView>,
    pub(super) snapshot: Snapshot,
    pub(super) has_kueue: bool,
    /// The Workloads, newest first.
    pub(super) workloads: Vec<WorkloadSummary>,
    /// Each namespace with each team that has a Workload there.
    pub(super) teams_at_work: HashSet<(String, String)>,
    pub(super) local_queues: Vec<LocalQueue>,
    pub(super) cluster_queues: Vec<ClusterQueue>,
    pub(super) cohorts: Vec<Cohort>,
    pub(super) flavors: Vec<ResourceFlavor>,
    pub(super) checks: Vec<AdmissionCheck>,
    /// By the budget's name.
    pub(super) budget_statuses: HashMap<String, BudgetStatus>,
    pub(super) nodes: Vec<GpuNode>,
    /// The plurals of the resources that the viewer may not list.
    forbidden: Vec<String>,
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
        cluster: &NamespacedClient,
        scope: Option<String>,
    ) -> Result<Self, Unavailable> {
        let (read_at, namespace) = (now(), scope.as_deref());
        let mut reader =
            installation::reader(cluster, None).await.map_err(Unavailable::from_error)?;
        let has_kueue = reader.client.serves(WORKLOADS).await?;
        reader.read_rules(namespace).await?;
        let own = namespace.filter(|_| reader.unlisted.contains(&FactKind::Namespace));
        reader
            .read_missing(
                own.map(|name| MissingFact { kind: FactKind::Namespace, key: name.to_owned() }),
            )
            .await?;
        let reader = &mut reader;
        let checks = objects::list_visible(reader, FactKind::AdmissionCheck.into(), None).await?;
        let snapshot = reader.snapshot.clone();
        let catalogue = &snapshot.settings.catalogue;

        let pods =
            objects::list_converted(reader, PODS, namespace, |pod| ListedPod::read(pod, catalogue))
                .await?;
        let mut workloads =
            read_workloads(reader, namespace, &snapshot, &checks, pods.as_deref()).await?;
        let leader = Leader::read_if_allowed(cluster).await;
        note_refused_pods(&mut workloads, reader, namespace, &leader).await?;
        let statuses = objects::list_converted(reader, BUDGETS, None, BudgetStatus::read).await?;
        let all_pods = if namespace.is_none() { pods.as_deref() } else { None };
        let teams =
            workloads.iter().filter_map(|it| Some((it.job.namespace.clone(), it.team.clone()?)));
        Ok(Self {
            teams_at_work: teams.collect(),
            nodes: read_nodes(reader, catalogue, all_pods).await?,
            local_queues: objects::list_visible(reader, FactKind::LocalQueue.into(), namespace)
                .await?,
            cluster_queues: objects::list_visible(reader, FactKind::ClusterQueue.into(), None)
                .await?,
            cohorts: objects::list_visible(reader, COHORTS, None).await?,
            flavors: objects::list_visible(reader, FactKind::ResourceFlavor.into(), None).await?,
            budget_statuses: statuses.into_iter().flatten().collect(),
            allowance: match namespace {
                Some(namespace) => BalanceView::read(&cluster.client, namespace).await.ok(),
                None => None,
            },
            forbidden: reader.forbidden.clone(),
            namespace: scope,
            leader,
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
        listing::non_empty(self.if_visible(resource, items)?, if_empty)
    }

    /// Returns a value that was made from `resource`, unless the viewer may not list that.
    pub(super) fn if_visible<T>(
        &self,
        resource: impl Into<Resource>,
        value: T,
    ) -> Result<T, Unavailable> {
        let resource = resource.into();
        if self.may_list(resource) {
            Ok(value)
        } else {
            Err(Unavailable::Forbidden(resource.plural.to_owned()))
        }
    }

    /// The LocalQueues that point at this ClusterQueue.
    pub(super) fn local_queues_of(
        &self,
        queue: &ClusterQueue,
    ) -> impl Iterator<Item = &LocalQueue> {
        self.local_queues.iter().filter(|local| local.spec.cluster_queue == queue.metadata.name)
    }

    /// The ClusterQueues that the namespace can reach, or all of them for the whole cluster.
    pub(super) fn reachable_cluster_queues(&self) -> Vec<&ClusterQueue> {
        let is_reachable = |queue: &&ClusterQueue| self.local_queues_of(queue).next().is_some();
        self.cluster_queues
            .iter()
            .filter(|queue| self.namespace.is_none() || is_reachable(queue))
            .collect()
    }

    /// Returns the team that a namespace gives to every job, if it has one and that can be read.
    pub(super) fn team_of(&self, namespace: &str) -> Option<&str> {
        let allowance = self.allowance.as_ref().filter(|it| it.namespace == namespace);
        self.snapshot
            .namespace_team(namespace)
            .or(allowance.and_then(|it| it.allowance.team.as_deref()))
    }

    /// Returns the Workload whose last decision has this id.
    pub fn decided_by(&self, id: &str) -> Option<&WorkloadSummary> {
        self.workloads.iter().find(|it| it.decision.as_ref().is_some_and(|last| last.id == id))
    }

    /// Says which Workloads were read: "namespace ml", or "all namespaces".
    pub fn scope(&self) -> String {
        self.namespace
            .as_ref()
            .map_or("all namespaces".to_owned(), |name| format!("namespace {name}"))
    }

    pub fn suggestions(&self) -> Suggestions {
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

/// Tells the Workloads that have no pods because of gpugate from those whose controller has made none.
/// Events show that, but only one namespace's are worth reading.
async fn note_refused_pods(
    workloads: &mut [WorkloadSummary],
    reader: &mut ClusterReader,
    namespace: Option<&str>,
    leader: &Leader,
) -> Result<(), ApiError> {
    let mut without_pods =
        workloads.iter_mut().filter(|it| it.stages.placement.state == JobState::NoPods).peekable();
    let mut refusals = Vec::new();
    if namespace.is_some() && without_pods.peek().is_some() {
        refusals = objects::list_visible::<CoreEvent>(reader, EVENTS, namespace).await?;
        refusals.retain(|event| PodRefusal::in_event(event).is_some());
    }
    for workload in without_pods {
        // A controller names what it makes after the job.
        let is_own = |it: &&CoreEvent| {
            let rest = it.involved_object.name.strip_prefix(&workload.job.name);
            rest.is_some_and(|it| it.is_empty() || it.starts_with('-'))
                && it.time() >= workload.running_since
        };
        let refusal = refusals.iter().find(is_own).map(Observation::of_event);
        if let Some(cause) = refusal.or(leader.absent_since().map(Observation::gpugate_down)) {
            workload.stages.refuse_pods(cause);
        }
    }
    Ok(())
}
