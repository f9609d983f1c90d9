//! A pod, reduced to whether it has a node and whether its containers run.

use std::cmp::Reverse;

use serde::Serialize;

use crate::api::builtin::{ContainerStatus, CoreEvent, Pod};
use crate::api::meta::StatusCondition;
use crate::model::gpu_pod::WORKLOAD_NAME_KEYS;
use crate::model::time::Time;

/// The reasons for which a container waits during a normal start.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

/// What explains a state: a status condition, a container's state, an Event or a decision.
#[derive(Clone, Debug, Serialize)]
pub struct Observation {
    #[serde(rename = "type")]
    pub kind: String,
    pub reason: String,
    pub message: String,
    pub since: Option<Time>,
}

impl Observation {
    pub fn new(kind: &str, reason: &str, message: &str, since: Option<Time>) -> Self {
        Self {
            kind: kind.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            since,
        }
    }

    pub fn of_event(event: &CoreEvent) -> Self {
        let kind = format!("Event from {}", event.component().unwrap_or("Kubernetes"));
        Self::new(&kind, &event.reason, &event.message, event.time())
    }

    pub fn gpugate_down(since: Time) -> Self {
        let message = "No replica of gpugate is leading, and without one a pod that asks for a GPU is refused.";
        Self::new("Lease", "GpugateDown", message, Some(since))
    }
}

impl From<&StatusCondition> for Observation {
    fn from(condition: &StatusCondition) -> Self {
        let kind = format!("{}={}", condition.kind, condition.status);
        Self::new(&kind, &condition.reason, &condition.message, condition.last_transition_time)
    }
}

#[derive(Clone, Debug)]
pub struct PodSummary {
    pub name: String,
    /// What a Workload or a job can find this pod by: the Workload names that it carries, the uids
    /// of its owners, and its own uid.
    pub lookup_keys: Vec<String>,
    pub state: PodState,
    pub is_terminating: bool,
    pub has_ended: bool,
    pub created: Time,
}

#[derive(Clone, Debug)]
pub enum PodState {
    Gated,
    /// The scheduler has not looked at it yet.
    NotScheduled,
    Unschedulable(Observation),
    Starting,
    Running,
    Succeeded,
    Failing {
        cause: Observation,
        /// The failing container, if it has run and so has a log.
        container: Option<String>,
    },
}

impl PodSummary {
    pub fn of(pod: &Pod) -> Self {
        let metadata = &pod.metadata;
        let workloads =
            WORKLOAD_NAME_KEYS.iter().filter_map(|key| metadata.label_or_annotation(key));
        let owners = metadata.owner_references.iter().map(|owner| owner.uid.as_str());
        let lookup_keys = workloads.chain(owners).chain([metadata.uid.as_str()]);
        Self {
            name: metadata.name.clone(),
            lookup_keys: lookup_keys.map(str::to_owned).collect(),
            state: state(pod),
            is_terminating: metadata.deletion_timestamp.is_some(),
            has_ended: pod.has_ended(),
            created: metadata.creation_timestamp.unwrap_or_default(),
        }
    }
}

/// Returns the pods that tell how a job is doing, newest first. One that has ended or is being deleted says
/// nothing while the job has any other.
pub fn deciding<'a>(pods: &[&'a PodSummary]) -> Vec<&'a PodSummary> {
    let is_live = |pod: &&PodSummary| !pod.has_ended && !pod.is_terminating;
    let mut deciding = pods.to_vec();
    if pods.iter().any(is_live) {
        deciding.retain(is_live);
    }
    deciding.sort_by_key(|pod| Reverse(pod.created));
    deciding
}

fn state(pod: &Pod) -> PodState {
    let status = &pod.status;
    if status.phase == "Succeeded" {
        return PodState::Succeeded;
    }
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    if let Some(failure) = containers.find_map(|container| container_failure(pod, container)) {
        return failure;
    }
    let unschedulable = status
        .conditions
        .get("PodScheduled")
        .filter(|scheduled| scheduled.is_false() && scheduled.reason != "SchedulingGated");
    if status.phase == "Failed" {
        let cause = Observation::new("Pod", &status.reason, &status.message, status.start_time);
        PodState::Failing { cause, container: None }
    } else if status.phase == "Running" {
        PodState::Running
    } else if !pod.spec.scheduling_gates.is_empty() {
        PodState::Gated
    } else if let Some(condition) = unschedulable {
        PodState::Unschedulable(condition.into())
    } else if pod.spec.node_name.is_empty() {
        PodState::NotScheduled
    } else {
        PodState::Starting
    }
}

/// A container is failing if it waits for an unusual reason, or if it exited with an error and its
/// pod has failed.
fn container_failure(pod: &Pod, container: &ContainerStatus) -> Option<PodState> {
    let waiting = &container.state.waiting;
    let terminated =
        container.state.terminated.as_ref().or(container.last_state.terminated.as_ref());
    let bad_exit = terminated.filter(|terminated| terminated.exit_code != 0);
    let reason = match waiting.reason.as_str() {
        "" if pod.status.phase == "Failed" => &bad_exit?.reason,
        "" => return None,
        reason if STARTING.contains(&reason) => return None,
        reason => reason,
    };
    let message = match bad_exit {
        Some(exit) => format!("exit code {} ({}) {}", exit.exit_code, exit.reason, exit.message),
        None => waiting.message.clone(),
    };
    let since = bad_exit.and_then(|exit| exit.finished_at);
    Some(PodState::Failing {
        cause: Observation::new(
            &format!("Container {}", container.name),
            reason,
            message.trim(),
            since,
        ),
        container: bad_exit.is_some().then(|| container.name.clone()),
    })
}
