//! The answer to "why is my job not running?". Its JSON form is API.

mod advice;
mod allowance;

use serde::Serialize;
use serde_json::Value;

pub use self::allowance::Allowance;
use super::gather::{Dossier, is_our_check, when};
use super::pods::Pod;
use super::stages::{Condition, Layer, Stage, Stages, State};
use crate::api::loose::Loose;
use crate::model::catalogue::Catalogue;
use crate::model::field::Field;
use crate::model::json::Json;
use crate::model::keys;
use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    #[serde(flatten)]
    pub stage: Stage,
    pub summary: String,
    /// When that may change.
    pub changes: String,
    /// One command.
    pub next: String,
    /// Of the Workload that is furthest from running.
    pub stages: Stages,
    pub requests: Vec<Allowance>,
    pub place: Option<Place>,
    /// The objects that it was followed through.
    pub path: Vec<Link>,
    /// The latest, oldest first.
    pub events: Vec<Condition>,
    pub not_allowed: Vec<String>,
    pub unreachable: Vec<String>,
}

/// From 1.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    pub in_local_queue: u64,
    pub in_cluster_queue: u64,
}

#[derive(Serialize)]
pub struct Link {
    pub kind: String,
    pub name: String,
    pub note: String,
}

/// One of the job's Workloads.
struct Part<'a> {
    object: &'a Value,
    workload: KueueWorkload,
    stages: Stages,
}

pub fn diagnose(dossier: &Dossier, catalogue: &Catalogue, now: Time) -> Diagnosis {
    let objects = dossier.workloads.as_deref().unwrap_or_default();
    let part = |object| {
        let workload = KueueWorkload::read(&Field::root(&Json::of(object)), catalogue).ok()?;
        let is_own = |pod: &&Pod| {
            objects.len() == 1
                || pod.ties.iter().any(|tie| {
                    *tie == workload.name || workload.owner.as_ref().is_some_and(|o| o.uid == *tie)
                })
        };
        let pods: Option<Vec<&Pod>> =
            dossier.pods.as_ref().map(|pods| pods.iter().filter(is_own).collect());
        let stages = Stages::of(
            object,
            &workload,
            |name| is_our_check(name, dossier.of_kind("AdmissionCheck")),
            pods.as_deref(),
        );
        Some(Part { object, workload, stages })
    };
    let mut parts: Vec<Part<'_>> = objects.iter().filter_map(part).collect();
    // What is over matters only if nothing is under way, and then the latest does.
    parts.sort_by_key(|part| match part.workload.finished {
        None => (0, part.stages.decisive().state),
        Some((at, _)) => (i64::MAX - at.0, State::Idle),
    });
    let first = parts.first();
    let stages = first.map_or_else(|| without_workload(dossier), |part| part.stages.clone());
    let mut stage = stages.decisive().clone();
    if stage.state == State::NoPods {
        stage.condition = dossier
            .events
            .iter()
            .rfind(|event| event.text("/type") == "Warning" && !is_ours(event))
            .map(as_condition);
    }
    let advice = advice::advise(dossier, &stage, first.map(|part| &part.workload), now);
    let place = first.zip(dossier.pending.as_ref()).and_then(|(part, pending)| {
        let entry =
            pending.items("/items").iter().find(|entry| entry.name() == part.workload.name)?;
        let place = |pointer| entry.at(pointer).as_u64().unwrap_or(0).saturating_add(1);
        Some(Place {
            in_local_queue: place("/positionInLocalQueue"),
            in_cluster_queue: place("/positionInClusterQueue"),
        })
    });
    Diagnosis {
        kind: dossier.kind,
        namespace: dossier.namespace.clone(),
        name: dossier.name.clone(),
        summary: advice.summary,
        changes: advice.changes,
        next: advice.next,
        requests: first.map(|part| allowance::of(part, dossier, catalogue)).unwrap_or_default(),
        place,
        path: path(dossier, &parts),
        events: dossier
            .events
            .iter()
            .skip(dossier.events.len().saturating_sub(20))
            .map(as_condition)
            .collect(),
        not_allowed: dossier.unseen.clone(),
        unreachable: dossier.unreachable.clone(),
        stage,
        stages,
    }
}

fn is_ours(event: &Value) -> bool {
    event.text("/source/component") == "gpugate"
}

fn as_condition(event: &Value) -> Condition {
    let source = ["/source/component", "/reportingComponent"]
        .map(|pointer| event.text(pointer))
        .into_iter()
        .find(|name| !name.is_empty());
    Condition::new(
        &format!("Event from {}", source.unwrap_or("Kubernetes")),
        event.text("/reason"),
        event.text("/message"),
        when(event),
    )
}

/// Kueue has made none, or the caller may not see it and has only Events to go by.
fn without_workload(dossier: &Dossier) -> Stages {
    let job = dossier.job.as_ref().unwrap_or(&Value::Null);
    let told = dossier
        .events
        .iter()
        .rfind(|event| is_ours(event) || ["Started", "Resumed"].contains(&event.text("/reason")));
    let is_suspended =
        ["/spec/suspend", "/spec/runPolicy/suspend", "/spec/rayClusterConfig/suspend"]
            .iter()
            .any(|pointer| *job.at(pointer) == true);
    let has_pods = dossier.pods.as_ref().is_some_and(|pods| !pods.is_empty());
    let admission = match (told.map(|event| event.text("/reason")), &dossier.workloads) {
        (Some("Held"), None) => Stage::new(State::Held, Layer::Policy, told.map(as_condition)),
        (Some("Rejected"), None) => {
            Stage::new(State::Rejected, Layer::Policy, told.map(as_condition))
        }
        (_, None) if job.is_null() || job.mark(keys::QUEUE).is_some() => {
            Stage::new(State::Unknown, Layer::Unknown, None)
        }
        _ if job.is_null() => Stage::new(State::Unknown, Layer::Unknown, None),
        _ if job.mark(keys::QUEUE).is_some() && (is_suspended || !has_pods) => {
            Stage::new(State::NotQueued, Layer::Quota, None)
        }
        _ if is_suspended => Stage::new(State::Paused, Layer::Application, None),
        _ => Stage::fine(State::NotQueued),
    };
    let pods: Option<Vec<&Pod>> = dossier.pods.as_ref().map(|pods| pods.iter().collect());
    let ended =
        ["Complete", "Completed", "Succeeded", "Failed"].into_iter().find(|kind| job.is(kind));
    let mut stages = Stages::after(
        if ended.is_some() { Stage::fine(State::Finished) } else { admission },
        pods.as_deref(),
    );
    if let Some(kind) = ended {
        stages.end(kind != "Failed", Some(Condition::of(job.condition(kind))));
    }
    stages
}

fn path(dossier: &Dossier, parts: &[Part<'_>]) -> Vec<Link> {
    let link = |kind: &str, name: &str, note: String| Link {
        kind: kind.to_owned(),
        name: name.to_owned(),
        note,
    };
    let owners = dossier.job.iter().flat_map(|job| job.items("/metadata/ownerReferences"));
    let owners = owners
        .take(3)
        .map(|owner| link(owner.text("/kind"), owner.text("/name"), "owns it".to_owned()));
    let workloads = parts.iter().take(10).map(|part| {
        link("Workload", &part.workload.name, part.stages.decisive().state.to_string())
    });
    let more = (parts.len() > 10)
        .then(|| link("Workloads", &format!("and {} more", parts.len() - 10), String::new()));
    let assigned = parts
        .first()
        .iter()
        .flat_map(|part| &part.workload.admission)
        .flat_map(|a| &a.assignments)
        .flat_map(|a| a.flavors.values())
        .collect::<Vec<_>>();
    let queues = dossier.queues.iter().map(|object| {
        let active = object.condition("Active");
        let note = match active.text("/status") {
            "False" => format!("not active: {}", active.text("/message")),
            _ if object.text("/kind") == "ResourceFlavor"
                && assigned.iter().any(|name| *name == object.name()) =>
            {
                "assigned".to_owned()
            }
            _ => String::new(),
        };
        link(object.text("/kind"), object.name(), note)
    });
    owners.chain(workloads).chain(more).chain(queues).collect()
}
