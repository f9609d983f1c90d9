//! Following one job to all that bears on it.

use std::collections::HashSet;

use serde_json::Value;

use super::pods::Pod;
use crate::api::loose::Loose;
use crate::api::{EVENTS, PODS, Resource, WORKLOADS};
use crate::cluster::client::ApiError;
use crate::cluster::reader::ClusterReader;
use crate::model::catalogue::Catalogue;
use crate::model::facts::FactKind;
use crate::model::keys;

/// What the caller could see of a job. A list that it may not read is None.
#[derive(Default)]
pub struct Dossier {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub job: Option<Value>,
    pub workloads: Option<Vec<Value>>,
    pub pods: Option<Vec<Pod>>,
    /// Oldest first.
    pub events: Vec<Value>,
    /// Its LocalQueue, ClusterQueue, flavors and checks.
    pub queues: Vec<Value>,
    /// Kueue's list of what waits in its LocalQueue.
    pub pending: Option<Value>,
    pub unseen: Vec<String>,
    /// Sources that did not answer, each with the cause.
    pub unreachable: Vec<String>,
}

pub enum Found {
    Job(Box<Dossier>),
    Nothing,
}

/// By its kind or plural in any case, with or without its group, or by kubectl's short name.
pub fn resource(catalogue: &Catalogue, word: &str) -> Option<Resource> {
    const SHORT: [(&str, &str); 7] = [
        ("po", "pods"),
        ("deploy", "deployments"),
        ("sts", "statefulsets"),
        ("rs", "replicasets"),
        ("cj", "cronjobs"),
        ("lws", "leaderworkersets"),
        ("wl", "workloads"),
    ];
    let word = word.to_lowercase();
    let (name, group) =
        word.split_once('.').map_or((&*word, None), |(name, group)| (name, Some(group)));
    let name = SHORT.iter().find(|(short, _)| *short == name).map_or(name, |(_, plural)| plural);
    let is_it = |resource: &Resource| {
        (resource.plural == name || resource.kind.eq_ignore_ascii_case(name))
            && group.is_none_or(|group| group == resource.group())
    };
    catalogue.kinds().map(Resource::from).chain([WORKLOADS]).find(is_it)
}

/// The kinds that stand between an object and its pods.
fn between(kind: &str) -> &'static [&'static str] {
    match kind {
        "Deployment" => &["replicasets"],
        "CronJob" | "JobSet" | "MPIJob" => &["jobs"],
        "LeaderWorkerSet" => &["statefulsets"],
        "RayService" => &["rayclusters"],
        "RayJob" => &["rayclusters", "jobs"],
        "RayCronJob" => &["rayjobs", "rayclusters", "jobs"],
        "TrainJob" => &["jobsets", "jobs"],
        _ => &[],
    }
}

pub async fn gather(
    survey: &mut ClusterReader,
    of: Resource,
    namespace: &str,
    name: &str,
) -> Result<Found, ApiError> {
    let job = survey.client.get(of, &format!("{namespace}/{name}")).await;
    let job = match survey.if_allowed(&format!("{} {name}", of.kind), job)? {
        Some(None) => return Ok(Found::Nothing),
        job => job.flatten(),
    };
    let (pods, workloads) =
        (list(survey, PODS, namespace).await?, list(survey, WORKLOADS, namespace).await?);
    let mut others = Vec::new();
    for kind in between(of.kind)
        .iter()
        .filter_map(|plural| resource(&survey.snapshot.settings.accelerators, plural))
        .collect::<Vec<_>>()
    {
        others.extend(survey.list(kind, Some(namespace)).await?);
    }

    // A job that may not be read can still be known by what names it as an owner.
    let all = || pods.iter().chain(&workloads).flatten().chain(&others);
    let named = all().flat_map(owners).filter(|owner| {
        job.is_none() && owner.text("/kind") == of.kind && owner.text("/name") == name
    });
    let mut family: HashSet<String> = named
        .map(|owner| owner.text("/uid"))
        .chain(job.iter().map(Value::uid))
        .map(str::to_owned)
        .collect();
    if of == WORKLOADS {
        family.extend(job.iter().flat_map(owners).map(|owner| owner.text("/uid").to_owned()));
    }
    let is_next = |object: &&Value, family: &HashSet<String>| {
        !family.contains(object.uid())
            && owners(object).any(|owner| family.contains(owner.text("/uid")))
    };
    while let next @ [_, ..] =
        all().filter(|object| is_next(object, &family)).collect::<Vec<_>>().as_slice()
    {
        family.extend(next.iter().map(|object| object.uid().to_owned()));
    }
    let is_own = |workload: &Value| {
        if of == WORKLOADS { workload.name() == name } else { family.contains(workload.uid()) }
    };
    let mut workloads = workloads.map(|all| all.into_iter().filter(is_own).collect::<Vec<_>>());
    if of == WORKLOADS && job.is_some() {
        workloads = Some(job.iter().cloned().collect());
    }
    family.extend(workloads.iter().flatten().map(|workload| workload.name().to_owned()));
    let pods = pods.map(|all| {
        all.iter()
            .map(Pod::of)
            .filter(|pod| pod.ties.iter().any(|tie| family.contains(tie)))
            .collect()
    });

    let mut events = survey.list(EVENTS, Some(namespace)).await?;
    let is_about = |subject: &Value| {
        family.contains(subject.text("/uid"))
            || (job.is_none() && subject.text("/kind") == of.kind && subject.text("/name") == name)
    };
    events.retain(|event| is_about(event.at("/involvedObject")));
    events.sort_by_key(|event| {
        (when(event), event.text("/metadata/resourceVersion").parse::<u128>().ok())
    });

    let mut dossier = Dossier {
        kind: of.kind,
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        job,
        workloads,
        pods,
        events,
        ..Dossier::default()
    };
    follow_queue(survey, &mut dossier).await?;
    dossier.unseen.clone_from(&survey.forbidden);
    Ok(Found::Job(dossier.into()))
}

pub fn when(event: &Value) -> Option<crate::model::time::Time> {
    ["/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"]
        .iter()
        .find_map(|pointer| event.time(pointer))
}

fn owners(object: &Value) -> impl Iterator<Item = &Value> {
    object.items("/metadata/ownerReferences").iter()
}

async fn list(
    survey: &mut ClusterReader,
    resource: Resource,
    namespace: &str,
) -> Result<Option<Vec<Value>>, ApiError> {
    let listed = survey.client.list(resource, Some(namespace), |_| true).await;
    survey.if_allowed(resource.plural, listed)
}

async fn follow_queue(survey: &mut ClusterReader, dossier: &mut Dossier) -> Result<(), ApiError> {
    let Some(queue) = dossier.queue().map(str::to_owned) else { return Ok(()) };
    let mut wanted = vec![(FactKind::LocalQueue, format!("{}/{queue}", dossier.namespace))];
    while let Some((kind, key)) = wanted.pop() {
        let read = survey.client.get(kind.into(), &key).await;
        let Some(object) = survey.if_allowed(&format!("{kind:?} {key}"), read)?.flatten() else {
            continue;
        };
        let flavors =
            object.items("/spec/resourceGroups").iter().flat_map(|group| group.items("/flavors"));
        let flavors = flavors.map(|flavor| (FactKind::ResourceFlavor, flavor.text("/name")));
        let checks = object
            .items("/spec/admissionChecksStrategy/admissionChecks")
            .iter()
            .map(|check| (FactKind::AdmissionCheck, check.text("/name")));
        let next = flavors
            .chain(checks)
            .chain([(FactKind::ClusterQueue, object.text("/spec/clusterQueue"))]);
        wanted.extend(next.rev().map(|(kind, name)| (kind, name.to_owned())));
        dossier.queues.push(object);
    }
    if dossier
        .workloads
        .iter()
        .flatten()
        .any(|workload| !workload.is("QuotaReserved") && *workload.at("/spec/active") != false)
    {
        let pending = survey.client.pending(&dossier.namespace, &queue).await;
        match survey.if_allowed("the order of the queue", pending) {
            Ok(pending) => dossier.pending = pending.flatten(),
            Err(error) => dossier.unreachable.push(format!("Kueue's visibility API ({error})")),
        }
    }
    Ok(())
}

impl Dossier {
    pub fn queue(&self) -> Option<&str> {
        let used =
            self.workloads.iter().flatten().map(|workload| workload.text("/spec/queueName")).next();
        used.or_else(|| self.job.as_ref()?.mark(keys::QUEUE)).filter(|name| !name.is_empty())
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.queues.iter().filter(move |object| object.text("/kind") == kind)
    }
}

/// The one that the chart makes is known by its name to whoever may not read it.
pub fn is_our_check<'a>(name: &str, mut checks: impl Iterator<Item = &'a Value>) -> bool {
    checks.find(|check| check.name() == name).map_or(name.contains("gpugate"), |check| {
        check.text("/spec/controllerName") == keys::CONTROLLER
    })
}
