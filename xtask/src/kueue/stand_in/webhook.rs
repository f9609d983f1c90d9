//! Kueue's webhooks: a new top-level job with a queue label is stored suspended or gated, and a Job
//! may not gain a priority class while it runs, or ever lose one.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::pod_templates::{SCHEDULING_GATE, is_gated};
use crate::cluster::{Cluster, with_webhook_url};
use crate::https::Server;
use crate::{ValueExt, samples};

const MANAGED: &str = "kueue.x-k8s.io/managed";

pub fn start(cluster: &Cluster) -> Result<Server> {
    let server = Server::start(&cluster.pki, |_, body| {
        let review: Value = serde_json::from_slice(body).unwrap_or_default();
        let is_job_update = review.text("/request/operation") == "UPDATE"
            && review.text("/request/kind/kind") == "Job";
        let mut response =
            if is_job_update { judge_class_change(&review) } else { suspend(&review) };
        json_patch::merge(&mut response, &json!({"uid": review.at("/request/uid")}));
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    })?;
    // JAXJob is left out, so that the tests have a kind that Kueue has not enabled.
    let enabled =
        samples::ALL_KINDS.iter().filter(|kind| !kind.contains("Cron") && **kind != "JAXJob");
    let resources: Vec<String> = enabled.map(|kind| crate::api::plural(kind)).collect();
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "kueue-mutating-webhook-configuration"},
        "webhooks": [{
            "name": "mjob.kb.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "reinvocationPolicy": "Never",
            "rules": [
                {"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": resources},
                {"operations": ["UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["deployments", "statefulsets", "leaderworkersets"]},
            ],
        }, {
            "name": "vjob.kb.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "objectSelector": {"matchExpressions": [{"key": samples::PRIORITY_CLASS, "operator": "Exists"}]},
            "rules": [{"operations": ["UPDATE"], "apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"]}],
        }],
    });
    cluster.admin.apply(&with_webhook_url(
        configuration,
        &format!("https://127.0.0.1:{}", server.port),
        &cluster.pki.ca,
    )?)?;
    Ok(server)
}

/// Whether Kueue's reconcilers manage this object. A pod must have been marked when it was created.
pub fn is_managed(job: &Value) -> bool {
    is_queued(job) && (job.text("/kind") != "Pod" || job.label(MANAGED) == "true")
}

/// Whether the object asks for a queue. Kueue skips the child of a job, and trusts any ownerReference.
fn is_queued(job: &Value) -> bool {
    let is_child = job.items("/metadata/ownerReferences").iter().any(|owner| {
        let kind = owner.text("/kind");
        samples::ALL_KINDS.contains(&kind) && !kind.contains("Cron")
    });
    !job.label(samples::QUEUE).is_empty() && !is_child
}

/// The object's spec as Kueue stores it: suspended, or with its pods gated.
fn suspended_spec(job: &Value) -> Value {
    let labels = json!({samples::QUEUE: job.label(samples::QUEUE), MANAGED: (job.text("/kind") == "Deployment").then_some("true")});
    let template = json!({"metadata": {"labels": labels, "annotations": {"kueue.x-k8s.io/pod-suspending-parent": job.text("/kind").to_lowercase()}}});
    let spec = match job.text("/kind") {
        _ if !is_queued(job) => json!({}),
        "Pod" if is_gated(job) => json!({}),
        "Pod" => {
            json!({"schedulingGates": ([job.items("/spec/schedulingGates"), &[json!({"name": SCHEDULING_GATE})]].concat())})
        }
        "Deployment" | "StatefulSet" => json!({"template": template}),
        "LeaderWorkerSet" => json!({"leaderWorkerTemplate": {"workerTemplate": template}}),
        "RayService" => json!({"rayClusterConfig": {"suspend": true}}),
        _ if job.text("/apiVersion").starts_with("kubeflow.org/") => {
            json!({"runPolicy": {"suspend": true}})
        }
        _ => json!({"suspend": true}),
    };
    crate::merged(job.at("/spec").clone(), &spec)
}

fn judge_class_change(review: &Value) -> Value {
    let (old, new) = (review.at("/request/oldObject"), review.at("/request/object"));
    let has_class = |job: &Value| !job.label(samples::PRIORITY_CLASS).is_empty();
    let message = match (has_class(old), has_class(new)) {
        (false, true) if new.at("/spec/suspend") != true => {
            "a running job cannot gain a WorkloadPriorityClass"
        }
        (true, false) => "a job cannot lose its WorkloadPriorityClass",
        _ => return json!({"allowed": true}),
    };
    json!({"allowed": !is_queued(new), "status": {"message": message}})
}

fn suspend(review: &Value) -> Value {
    let job = review.at("/request/object");
    let mut patch = vec![json!({"op": "add", "path": "/spec", "value": suspended_spec(job)})];
    if job.text("/kind") == "Pod" && is_queued(job) {
        patch.push(json!({"op": "add", "path": format!("/metadata/labels/{}", MANAGED.replace('/', "~1")), "value": "true"}));
    }
    let patch = BASE64_STANDARD.encode(json!(patch).to_string());
    json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})
}
