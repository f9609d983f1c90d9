//! One reading of a namespace, or of the whole cluster, for the console.

use std::collections::HashMap;

use serde_json::Value;

use super::capacity::Node;
use super::gather::is_our_check;
use super::pods::Pod;
use super::stages::Stages;
use crate::api::loose::Loose;
use crate::api::{COHORTS, NODES, PODS, Resource, WORKLOADS};
use crate::cluster::client::ApiError;
use crate::cluster::now;
use crate::cluster::reader::ClusterReader;
use crate::ledger::note::Note;
use crate::model::claims;
use crate::model::facts::FactKind;
use crate::model::field::Field;
use crate::model::gpus::Gpus;
use crate::model::json::Json;
use crate::model::kueue::KueueWorkload;
use crate::model::labels;
use crate::model::pod::PodSet;
use crate::model::time::Time;
use crate::policy::snapshot::Snapshot;

pub struct Overview {
    pub read_at: Time,
    pub snapshot: Snapshot,
    pub has_kueue: bool,
    /// Newest first.
    pub rows: Vec<Row>,
    pub local_queues: Vec<Value>,
    pub cluster_queues: Vec<Value>,
    pub cohorts: Vec<Value>,
    pub flavors: Vec<Value>,
    pub checks: Vec<Value>,
    pub nodes: Vec<Node>,
    /// The lists that the viewer may not read.
    pub unseen: Vec<String>,
}

/// One Kueue Workload.
pub struct Row {
    pub namespace: String,
    pub workload: String,
    /// The job's kind and name.
    pub kind: String,
    pub name: String,
    pub team: Option<String>,
    pub queue: String,
    pub gpus: Gpus,
    pub created: Time,
    pub stages: Stages,
    /// While it runs: its ClusterQueue, its flavors, and when Kueue stops it at the latest.
    pub holds: Option<(String, Vec<String>, Option<Time>)>,
}

impl Overview {
    pub async fn read(
        mut survey: ClusterReader,
        namespace: Option<&str>,
    ) -> Result<Self, ApiError> {
        let (read_at, has_kueue) = (now(), survey.client.serves(WORKLOADS).await?);
        survey.read_rules(namespace).await?;
        let checks = survey.list(FactKind::AdmissionCheck.into(), None).await?;
        let snapshot = survey.snapshot.clone();
        let catalogue = &snapshot.settings.accelerators;

        let (mut pods, mut on_nodes) = (Vec::new(), HashMap::<String, Gpus>::new());
        let sees_pods = each(&mut survey, PODS, namespace, |pod| {
            if !["Succeeded", "Failed"].contains(&pod.text("/status/phase"))
                && let Ok(set) = PodSet::read("", 1, &Field::root(&Json::of(pod)), catalogue)
            {
                *on_nodes.entry(pod.text("/spec/nodeName").to_owned()).or_default() += set.gpus;
            }
            pods.push((pod.namespace().to_owned(), Pod::of(pod)));
        });
        let sees_pods = sees_pods.await?;
        let mut tied: HashMap<(&str, &str), Vec<&Pod>> = HashMap::new();
        for (namespace, pod) in &pods {
            pod.ties.iter().for_each(|tie| tied.entry((namespace, tie)).or_default().push(pod));
        }

        let (mut rows, mut nodes) = (Vec::new(), Vec::new());
        each(&mut survey, WORKLOADS, namespace, |object| {
            let Ok(workload) = KueueWorkload::read(&Field::root(&Json::of(object)), catalogue)
            else {
                return;
            };
            let ties = [Some(&workload.name), workload.owner.as_ref().map(|owner| &owner.uid)];
            let own = ties
                .into_iter()
                .flatten()
                .find_map(|tie| tied.get(&(&*workload.namespace, &**tie)).cloned());
            let pods = sees_pods.then(|| own.unwrap_or_default());
            let stages = Stages::of(
                object,
                &workload,
                |name| is_our_check(name, checks.iter()),
                pods.as_deref(),
            );
            rows.push(Row::of(&workload, stages, &snapshot));
        })
        .await?;
        rows.sort_by(|a: &Row, b| {
            (b.created, &a.namespace, &a.workload).cmp(&(a.created, &b.namespace, &b.workload))
        });
        let sees_all_pods = sees_pods && namespace.is_none();
        let requested = |node: &Value| {
            sees_all_pods.then(|| on_nodes.get(node.name()).copied().unwrap_or_default())
        };
        each(&mut survey, NODES, None, |node| {
            nodes.extend(Node::of(node, requested(node), catalogue))
        })
        .await?;

        Ok(Self {
            local_queues: survey.list(FactKind::LocalQueue.into(), namespace).await?,
            cluster_queues: survey.list(FactKind::ClusterQueue.into(), None).await?,
            cohorts: survey.list(COHORTS, None).await?,
            flavors: survey.list(FactKind::ResourceFlavor.into(), None).await?,
            unseen: survey.forbidden,
            read_at,
            has_kueue,
            rows,
            checks,
            nodes,
            snapshot,
        })
    }

    pub fn sees(&self, plural: &str) -> bool {
        !self.unseen.iter().any(|what| what == plural)
    }
}

/// One page at a time, so that only what is kept of them stays in memory. False if not allowed.
async fn each(
    survey: &mut ClusterReader,
    resource: Resource,
    namespace: Option<&str>,
    mut take: impl FnMut(&Value),
) -> Result<bool, ApiError> {
    let listed = survey
        .client
        .pages(resource, namespace, "", |page, _| page.iter().for_each(&mut take))
        .await;
    Ok(survey.if_allowed(resource.plural, listed)?.is_some())
}

impl Row {
    fn of(queued: &KueueWorkload, stages: Stages, snapshot: &Snapshot) -> Self {
        let assignments =
            queued.admission.as_ref().map_or(&[][..], |admission| &admission.assignments);
        let mut workload = queued.as_workload(None, assignments);
        claims::count(&mut workload, &snapshot.facts, &snapshot.settings.accelerators);
        let key = snapshot
            .matching(&queued.namespace, true)
            .next()
            .map_or("team", |(policy, _)| policy.team_key());
        let bound = snapshot
            .facts
            .namespaces
            .get(&queued.namespace)
            .ok()
            .flatten()
            .and_then(|namespace| namespace.labels.get(key));
        let team = Note::on(queued)
            .and_then(|note| note.team)
            .or(bound.cloned())
            // A pod set that Kueue adds, such as a RayJob's submitter, has no labels.
            .or_else(|| {
                workload
                    .label(key)
                    .or(workload.pod_sets.iter().find_map(|set| labels::value(&set.labels, key)))
                    .map(str::to_owned)
            });
        let holds = queued.admission.as_ref().filter(|_| queued.is_running()).map(|admission| {
            let end = queued.admitted.zip(queued.time_limit).map(|(since, limit)| {
                since.plus(limit).minus(queued.ran_before.unwrap_or_default())
            });
            (
                admission.cluster_queue.clone(),
                assignments
                    .iter()
                    .flat_map(|assigned| assigned.flavors.values().cloned())
                    .collect(),
                end,
            )
        });
        Self {
            gpus: workload.gpus(),
            namespace: workload.namespace,
            workload: queued.name.clone(),
            kind: workload.kind,
            name: workload.name,
            queue: queued.queue.clone(),
            created: queued.created,
            team,
            stages,
            holds,
        }
    }
}
