//! A pod reduced to whether it has a node, and how it fares there.

use serde_json::Value;

use super::stages::Condition;
use crate::api::loose::Loose;
use crate::model::keys;

/// Reasons for which a container waits that pass by themselves.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Clone, Debug)]
pub struct Pod {
    pub name: String,
    /// The names and uids by which a Workload, or its job, finds it.
    pub ties: Vec<String>,
    pub state: PodState,
}

#[derive(Clone, Debug)]
pub enum PodState {
    Gated,
    /// The scheduler has not looked at it yet.
    Unplaced,
    Unschedulable(Condition),
    Starting,
    Running,
    Succeeded,
    /// With the container, if it has written a log.
    Failing(Condition, Option<String>),
}

impl Pod {
    pub fn of(pod: &Value) -> Self {
        let marks =
            ["kueue.x-k8s.io/workload", "kueue.x-k8s.io/prebuilt-workload-name", keys::POD_GROUP];
        let owners = pod.items("/metadata/ownerReferences").iter().map(|owner| owner.text("/uid"));
        let ties = marks.iter().filter_map(|key| pod.mark(key)).chain(owners).chain([pod.uid()]);
        Self {
            name: pod.name().to_owned(),
            ties: ties.map(str::to_owned).collect(),
            state: state(pod),
        }
    }
}

fn state(pod: &Value) -> PodState {
    let scheduled = pod.condition("PodScheduled");
    let mut containers = pod
        .items("/status/initContainerStatuses")
        .iter()
        .chain(pod.items("/status/containerStatuses"));
    match pod.text("/status/phase") {
        "Succeeded" => PodState::Succeeded,
        phase
            if let Some(trouble) =
                containers.find_map(|status| trouble(status, phase == "Failed")) =>
        {
            trouble
        }
        "Failed" => {
            let (reason, message) = (pod.text("/status/reason"), pod.text("/status/message"));
            PodState::Failing(
                Condition::new("Pod", reason, message, pod.time("/status/startTime")),
                None,
            )
        }
        "Running" => PodState::Running,
        _ if !pod.items("/spec/schedulingGates").is_empty() => PodState::Gated,
        _ if scheduled.text("/status") == "False"
            && scheduled.text("/reason") != "SchedulingGated" =>
        {
            PodState::Unschedulable(Condition::of(scheduled))
        }
        _ if pod.text("/spec/nodeName").is_empty() => PodState::Unplaced,
        _ => PodState::Starting,
    }
}

fn trouble(status: &Value, has_failed: bool) -> Option<PodState> {
    let (name, waiting) = (status.text("/name"), status.at("/state/waiting"));
    let ended = [status.at("/state/terminated"), status.at("/lastState/terminated")]
        .into_iter()
        .find(|ended| !ended.is_null());
    let exit = ended.filter(|ended| *ended.at("/exitCode") != 0);
    let reason = match waiting.text("/reason") {
        "" => exit.filter(|_| has_failed)?.text("/reason"),
        reason if STARTING.contains(&reason) => return None,
        reason => reason,
    };
    let message = match exit {
        Some(exit) => format!(
            "exit code {} ({}) {}",
            exit.at("/exitCode"),
            exit.text("/reason"),
            exit.text("/message")
        ),
        None => waiting.text("/message").to_owned(),
    };
    let since = exit.and_then(|exit| exit.time("/finishedAt"));
    Some(PodState::Failing(
        Condition::new(&format!("Container {name}"), reason, message.trim(), since),
        exit.map(|_| name.to_owned()),
    ))
}
