//! Writes the Nodes, pods and statuses that kubelets, controllers and the scheduler would write.
//! It serves tests that set each state themselves. [`crate::simulator`] makes pods run on their own.

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::Api;
use crate::samples::{GPU, MODEL};
use crate::{ValueExt, kueue, merged, samples};

pub const JOB_CONTROLLER: &str = "system:serviceaccount:kube-system:job-controller";

pub enum PodState<'a> {
    Running {
        node: &'a str,
    },
    Unschedulable {
        message: &'a str,
    },
    /// In CrashLoopBackOff, with this termination message.
    Crashing {
        node: &'a str,
        message: &'a str,
    },
}

/// Creates a ready Node with GPUs of this model.
pub fn node(api: &Api, name: &str, model: &str, gpus: u64) -> Result<Value> {
    let node = api.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {MODEL: model}}}))?;
    let resources = json!({GPU: gpus.to_string()});
    api.patch_status(&node, &json!({"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]}))
}

/// Marks a Job as complete.
pub fn finish_job(api: &Api, job: &Value) -> Result<()> {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let conditions =
        ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
    api.patch_status(
        job,
        &json!({"startTime": now, "completionTime": now, "conditions": conditions}),
    )?;
    Ok(())
}

/// Creates one of a job's GPU pods, in this state.
pub fn pod(api: &Api, job: &Value, state: &PodState<'_>) -> Result<Value> {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let spec = samples::pods_of(job).at("/spec").clone();
    let container = spec.text("/containers/0/name");
    let (node, status) = match *state {
        PodState::Running { node } => (node, json!({"phase": "Running"})),
        PodState::Unschedulable { message } => {
            let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message, "lastTransitionTime": now});
            ("", json!({"conditions": [condition]}))
        }
        PodState::Crashing { node, message } => {
            let ended = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": message, "finishedAt": now}});
            let status = json!({"name": container, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": ended});
            (node, json!({"phase": "Running", "containerStatuses": [status]}))
        }
    };
    let owner = json!({"apiVersion": job.at("/apiVersion"), "kind": job.at("/kind"), "name": job.name(), "uid": job.at("/metadata/uid"), "controller": true});
    let metadata = json!({"generateName": format!("{}-", job.name()), "namespace": job.at("/metadata/namespace"), "ownerReferences": [owner]});
    let spec = merged(spec.clone(), &json!({"nodeName": node, "schedulingGates": null}));
    // The operators have no accounts here. Kueue's is used for their pods, since the webhook skips it.
    let sender = api.as_user(if job.text("/kind") == "Job" { JOB_CONTROLLER } else { kueue::USER });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    api.patch_status(&sender.create(&pod)?, &status)
}
