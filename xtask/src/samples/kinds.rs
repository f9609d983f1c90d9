//! Builds an object of each kind around a pod template, and reads that template back.

use serde_json::{Value, json};

use super::{GPU, template as plain};
use crate::{ValueExt, merged};

/// An object of this kind whose only accelerated pod is one of `template`. It spells out the
/// defaults that Kueue's webhook would otherwise write as invalid zeros, since no operator runs
/// to set them.
pub fn workload(kind: &str, metadata: &Value, template: &Value) -> Value {
    let never_restarted = merged(json!({"spec": {"restartPolicy": "Never"}}), template);
    let ray = json!({
        "headGroupSpec": {"rayStartParams": {}, "template": plain("ghcr.io/acme/ray:1", 0)},
        "workerGroupSpecs": [{"groupName": "main", "replicas": 1, "rayStartParams": {}, "scaleStrategy": {}, "template": template}],
    });
    let ray_job =
        json!({"entrypoint": "true", "shutdownAfterJobFinishes": true, "rayClusterSpec": ray});
    let container = template.at("/spec/containers/0");
    let (version, spec) = match kind {
        "Pod" => {
            let metadata = merged(metadata.clone(), template.at("/metadata"));
            return json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": never_restarted.at("/spec")});
        }
        "CronJob" => (
            "batch/v1",
            json!({"schedule": "@daily", "jobTemplate": {"spec": {"template": never_restarted}}}),
        ),
        "JobSet" => {
            let job = json!({"name": "main", "replicas": 1, "template": {"spec": {"template": never_restarted}}});
            ("jobset.x-k8s.io/v1alpha2", json!({"replicatedJobs": [job]}))
        }
        "RayJob" => ("ray.io/v1", ray_job),
        "RayCronJob" => ("ray.io/v1", json!({"schedule": "@daily", "jobTemplate": ray_job})),
        "RayCluster" => ("ray.io/v1", ray),
        "RayService" => ("ray.io/v1", json!({"rayClusterConfig": ray})),
        "LeaderWorkerSet" => {
            let group = json!({"size": 1, "workerTemplate": template});
            let spec = json!({"replicas": 1, "startupPolicy": "LeaderCreated", "rolloutStrategy": {"type": "RollingUpdate"}, "leaderWorkerTemplate": group});
            ("leaderworkerset.x-k8s.io/v1", spec)
        }
        "Deployment" | "StatefulSet" | "ReplicaSet" => {
            let labels = json!({"app": metadata.at("/name")});
            let template = merged(json!({"metadata": {"labels": labels}}), template);
            (
                "apps/v1",
                json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": template}),
            )
        }
        "AppWrapper" => {
            let job = workload("Job", &json!({"name": "wrapped"}), template);
            ("workload.codeflare.dev/v1beta2", json!({"components": [{"template": job}]}))
        }
        "TrainJob" => {
            let pods = merged(template.clone(), &json!({"spec": {"containers": null}}));
            let jobs = json!([{"name": "node", "template": {"spec": {"template": pods}}}]);
            let patch = json!({"manager": "example.com/user", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}});
            let trainer = json!({"image": container.at("/image"), "resourcesPerNode": container.at("/resources")});
            (
                "trainer.kubeflow.org/v1alpha1",
                json!({"runtimeRef": {"name": "torch"}, "trainer": trainer, "runtimePatches": [patch]}),
            )
        }
        "SparkApplication" => {
            let gpus = container
                .at("/resources/limits")
                .get(GPU)
                .map(|count| count.as_u64().or(count.text("").parse().ok()));
            let own = json!({
                "containers": null, "image": container.at("/image"), "labels": template.at("/metadata/labels"),
                "gpu": gpus.map(|count| json!({"name": GPU, "quantity": count})),
            });
            let size = json!({"cores": 1, "memory": "512m"});
            let executor =
                merged(merged(merged(json!({"instances": 1}), &size), template.at("/spec")), &own);
            let spec = json!({
                "type": "Python", "mode": "cluster", "sparkVersion": "4.0.0", "mainApplicationFile": "local:///job.py",
                "image": "ghcr.io/acme/spark:1", "driver": size, "executor": executor,
            });
            ("sparkoperator.k8s.io/v1beta2", spec)
        }
        "Job" => ("batch/v1", json!({"template": never_restarted})),
        _ => {
            let version = if kind == "MPIJob" { "kubeflow.org/v2beta1" } else { "kubeflow.org/v1" };
            (
                version,
                json!({"runPolicy": {}, replica_specs(kind): {"Worker": {"replicas": 1, "template": never_restarted}}}),
            )
        }
    };
    json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn replica_specs(kind: &str) -> String {
    format!("{}ReplicaSpecs", kind.trim_end_matches("Job").trim_end_matches("oost").to_lowercase())
}

/// The ClusterTrainingRuntime that the sample TrainJob names.
pub fn runtime() -> Value {
    let pods = json!({"spec": {"containers": [{"name": "node", "image": "ghcr.io/acme/torch:1"}]}});
    let job = json!({"metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}, "spec": {"template": pods}});
    let spec = json!({"mlPolicy": {"numNodes": 1}, "template": {"spec": {"replicatedJobs": [{"name": "node", "template": job}]}}});
    json!({"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "ClusterTrainingRuntime", "metadata": {"name": "torch"}, "spec": spec})
}

/// The template of the GPU pods in an object that [`workload`] built, with any later changes.
pub fn pods_of(object: &Value) -> Value {
    let pointer = match object.text("/kind") {
        "Pod" => "",
        "Job" | "Deployment" | "StatefulSet" | "ReplicaSet" => "/spec/template",
        "CronJob" => "/spec/jobTemplate/spec/template",
        "JobSet" => "/spec/replicatedJobs/0/template/spec/template",
        "RayJob" => "/spec/rayClusterSpec/workerGroupSpecs/0/template",
        "RayCronJob" => "/spec/jobTemplate/rayClusterSpec/workerGroupSpecs/0/template",
        "RayCluster" => "/spec/workerGroupSpecs/0/template",
        "RayService" => "/spec/rayClusterConfig/workerGroupSpecs/0/template",
        "LeaderWorkerSet" => "/spec/leaderWorkerTemplate/workerTemplate",
        "AppWrapper" => "/spec/components/0/template/spec/template",
        "SparkApplication" => {
            return json!({"metadata": {"labels": object.at("/spec/executor/labels")}, "spec": object.at("/spec/executor")});
        }
        "TrainJob" => {
            let pods = "/trainingRuntimeSpec/template/spec/replicatedJobs/0/template/spec/template";
            return object
                .items("/spec/runtimePatches")
                .iter()
                .fold(json!({}), |all, patch| merged(all, patch.at(pods)));
        }
        kind => &format!("/spec/{}/Worker/template", replica_specs(kind)),
    };
    object.at(pointer).clone()
}
