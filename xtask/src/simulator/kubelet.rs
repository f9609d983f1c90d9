//! Writes the status of each bound pod as a kubelet does, and finishes graceful deletions.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::container::Container;
use crate::cache::Cache;
use crate::samples::Program;
use crate::{ValueExt, merged};

#[derive(Default)]
pub struct Kubelet {
    /// The container of each pod that has not ended, by the pod's UID. All of a pod's containers
    /// act as its first one does.
    containers: HashMap<String, Container>,
}

impl Kubelet {
    pub fn sync(&mut self, cache: &mut Cache) {
        let mut running = HashSet::new();
        for pod in cache.all("Pod") {
            // The pods of a Node that does not exist stay as they are, like those of a dead one.
            if cache.get("Node", "", pod.text("/spec/nodeName")).is_none() {
                continue;
            }
            if !pod.has_ended() {
                running.insert(pod.uid().to_owned());
                let now = Timestamp::now();
                let container = self.containers.entry(pod.uid().to_owned());
                let container = container.or_insert_with(|| Container::new(Program::of(&pod), now));
                let status = next_status(&pod, container, now);
                if is_news(&pod, &status) {
                    cache.put_status(&merged(Value::clone(&pod), &json!({"status": status})));
                }
            } else if pod.is_deleted() && pod.at("/metadata/deletionGracePeriodSeconds") != 0 {
                cache.delete_with(&pod, &json!({"gracePeriodSeconds": 0}));
            }
        }
        self.containers.retain(|uid, _| running.contains(uid));
    }
}

fn is_news(pod: &Value, status: &Value) -> bool {
    let differs = |pointer: &&str| pod.at("/status").at(pointer) != status.at(pointer);
    ["/phase", "/containerStatuses/0/state"].iter().any(differs)
}

/// Signals or restarts the container as the pod asks, and returns the pod's status.
fn next_status(pod: &Value, container: &mut Container, now: Timestamp) -> Value {
    let start = pod.time("/status/startTime").unwrap_or(now);
    let deadline = pod.at("/spec/activeDeadlineSeconds").as_i64();
    let is_overdue = deadline.is_some_and(|limit| now.duration_since(start).as_secs() >= limit);
    if pod.is_deleted() || is_overdue {
        let grace_period = pod.at("/metadata/deletionGracePeriodSeconds").as_u64();
        container.terminate(now, grace_period.or(Program::of(pod).grace_period).unwrap_or(30));
    }

    // The kubelet reports that a container has exited before it acts on that, unless it stopped it.
    let is_exit_known = !pod.at("/status/containerStatuses/0/state/terminated").is_null();
    let mut exit = container.exit(now).filter(|_| is_exit_known || container.is_terminating());
    let restarts = |code| match pod.text("/spec/restartPolicy") {
        "Always" => true,
        "OnFailure" => code != 0,
        _ => false,
    };
    if exit.is_some_and(|exit| restarts(exit.code)) && !container.is_terminating() {
        container.restart(now);
        exit = None;
    }

    let state = container.state(now);
    let phase = match exit {
        Some(exit) if exit.code == 0 && !is_overdue => "Succeeded",
        Some(_) => "Failed",
        None if state.text("/waiting/reason") == "ContainerCreating" => "Pending",
        None => "Running",
    };
    let is_ready = state.get("running").is_some();
    let container_status = |spec: &Value| {
        json!({
            "name": spec.at("/name"), "image": spec.at("/image"), "imageID": "",
            "ready": is_ready, "started": is_ready, "restartCount": container.restarts,
            "state": state, "lastState": container.last_state,
        })
    };
    json!({
        "phase": phase,
        "reason": (is_overdue && exit.is_some()).then_some("DeadlineExceeded"),
        "startTime": format!("{start:.0}"),
        "conditions": conditions(pod, is_ready, now),
        "containerStatuses": pod.items("/spec/containers").iter().map(container_status).collect::<Value>(),
    })
}

/// The pod's conditions, with the kubelet's own brought up to date.
fn conditions(pod: &Value, is_ready: bool, now: Timestamp) -> Vec<Value> {
    let own = [
        ("PodScheduled", true),
        ("Initialized", true),
        ("PodReadyToStartContainers", is_ready),
        ("ContainersReady", is_ready),
        ("Ready", is_ready),
    ];
    let mut conditions = pod.items("/status/conditions").to_vec();
    for (kind, is_true) in own {
        let status = if is_true { "True" } else { "False" };
        if pod.condition(kind).text("/status") != status {
            conditions.retain(|condition| condition.text("/type") != kind);
            let since = format!("{now:.0}");
            conditions.push(json!({"type": kind, "status": status, "lastTransitionTime": since}));
        }
    }
    conditions
}
