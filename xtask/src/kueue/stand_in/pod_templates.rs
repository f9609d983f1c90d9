//! What Kueue writes into a job's pod templates when it starts the job, and takes out when it stops it.

use serde_json::{Value, json};

use crate::cache::Cache;
use crate::samples::GPU;
use crate::{ValueExt, merged};

pub const SCHEDULING_GATE: &str = "kueue.x-k8s.io/admission";
const WORKLOAD: &str = "kueue.x-k8s.io/workload";
const POD_SET: &str = "kueue.x-k8s.io/podset";
const LOCAL_QUEUE: &str = "kueue.x-k8s.io/local-queue-name";
const CLUSTER_QUEUE: &str = "kueue.x-k8s.io/cluster-queue-name";

/// Whether the pod has Kueue's scheduling gate.
pub fn is_gated(pod: &Value) -> bool {
    pod.items("/spec/schedulingGates").iter().any(|gate| gate.text("/name") == SCHEDULING_GATE)
}

/// The job as it runs: its pods name their Workload and queues, and select their flavor's nodes.
pub fn started(cache: &Cache, job: &Value, workload: &Value) -> Value {
    let admission = workload.at("/status/admission");
    let job = edit_templates(job, workload, |template, set| {
        let mut assignments = admission.items("/podSetAssignments").iter();
        let assignment = assignments.find(|assigned| assigned.text("/name") == set.text("/name"));
        let flavor = assignment.and_then(|assigned| assigned.at("/flavors").get(GPU));
        let flavor = flavor.and_then(|name| cache.get("ResourceFlavor", "", name.text("")));
        let labels = json!({
            POD_SET: set.at("/name"),
            LOCAL_QUEUE: workload.at("/spec/queueName"),
            CLUSTER_QUEUE: admission.at("/clusterQueue"),
        });
        let marks = json!({"labels": labels, "annotations": {WORKLOAD: workload.name()}});
        let marked = merged(template, &json!({"metadata": marks}));
        match flavor.unwrap_or_default().at("/spec/nodeLabels") {
            Value::Null => marked,
            labels => merged(marked, &json!({"spec": {"nodeSelector": labels}})),
        }
    });
    let spec = if job.text("/kind") == "Pod" {
        let gates = job.items("/spec/schedulingGates").iter();
        let others: Vec<_> = gates.filter(|gate| gate.text("/name") != SCHEDULING_GATE).collect();
        json!({"schedulingGates": others})
    } else {
        json!({"suspend": false})
    };
    merged(job, &json!({"spec": spec}))
}

/// The job with its pod templates as they were before [`started`].
pub fn restored(job: &Value, workload: &Value) -> Value {
    edit_templates(job, workload, |template, set| {
        if template.annotation(WORKLOAD) != workload.name() {
            return template;
        }
        let labels = json!({POD_SET: null, LOCAL_QUEUE: null, CLUSTER_QUEUE: null});
        let marks = json!({"labels": labels, "annotations": {WORKLOAD: null}});
        let bare = merged(template, &json!({"metadata": marks, "spec": {"nodeSelector": null}}));
        merged(bare, &json!({"spec": {"nodeSelector": set.at("/template/spec/nodeSelector")}}))
    })
}

/// Replaces each of the job's pod templates with what `edit` makes of it and of its pod set.
fn edit_templates(job: &Value, workload: &Value, edit: impl Fn(Value, &Value) -> Value) -> Value {
    let mut edited = job.clone();
    let sets = workload.items("/spec/podSets");
    for (index, set) in sets.iter().enumerate() {
        let pointer = match job.text("/kind") {
            // Each member of a pod group has the pod set of its own name.
            "Pod" if sets.len() > 1 && set.text("/name") != job.name() => continue,
            "Pod" => String::new(),
            "JobSet" => format!("/spec/replicatedJobs/{index}/template/spec/template"),
            "RayJob" if index == 0 => "/spec/rayClusterSpec/headGroupSpec/template".to_owned(),
            "RayJob" => format!("/spec/rayClusterSpec/workerGroupSpecs/{}/template", index - 1),
            _ => "/spec/template".to_owned(),
        };
        if let Some(template) = edited.pointer_mut(&pointer) {
            *template = edit(template.take(), set);
        }
    }
    edited
}
