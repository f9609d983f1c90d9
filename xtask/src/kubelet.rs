//! Nodes and pods as absent kubelets, controllers and the scheduler would have left them.

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::Api;
use crate::samples::{GPU, MODEL};
use crate::{Lenient, merged};

pub const JOB_CONTROLLER: &str = "system:serviceaccount:kube-system:job-controller";

pub enum Fate<'a> {
    /// On this node.
    Running(&'a str),
    Unschedulable(&'a str),
    /// On this node, with this last word.
    Crashing(&'a str, &'a str),
}

pub fn node(api: &Api, name: &str, model: &str, gpus: u64) -> Result<Value> {
    let node = api.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {MODEL: model}}}))?;
    let resources = json!({GPU: gpus.to_string()});
    api.patch_status(&node, &json!({"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]}))
}

/// One pod of a Job.
pub fn pod(api: &Api, job: &Value, fate: &Fate<'_>) -> Result<Value> {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let container = job.text("/spec/template/spec/containers/0/name");
    let (node, status) = match *fate {
        Fate::Running(node) => (node, json!({"phase": "Running"})),
        Fate::Unschedulable(message) => {
            let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message, "lastTransitionTime": now});
            ("", json!({"conditions": [condition]}))
        }
        Fate::Crashing(node, message) => {
            let ended = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": message, "finishedAt": now}});
            let status = json!({"name": container, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": ended});
            (node, json!({"phase": "Running", "containerStatuses": [status]}))
        }
    };
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": job.name(), "uid": job.at("/metadata/uid"), "controller": true});
    let metadata = json!({"generateName": format!("{}-", job.name()), "namespace": job.at("/metadata/namespace"), "ownerReferences": [owner]});
    let pod = merged(
        job.at("/spec/template").clone(),
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": node}}),
    );
    api.patch_status(&api.as_user(JOB_CONTROLLER).create(&pod)?, &status)
}
