//! The CRDs of Kueue and the operators: the real ones where they are at hand, else small ones of
//! our own that accept any spec.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::plural;
use crate::cluster::Cluster;
use crate::{eventually, tools, upstream};

const KUEUE: &str = "kueue.x-k8s.io";

/// Group, version, kind, and whether it is namespaced.
const FOREIGN: [(&str, &str, &str, bool); 9] = [
    (KUEUE, "v1beta2", "AdmissionCheck", false),
    (KUEUE, "v1beta2", "ClusterQueue", false),
    (KUEUE, "v1beta2", "LocalQueue", true),
    (KUEUE, "v1beta2", "ResourceFlavor", false),
    (KUEUE, "v1beta2", "Workload", true),
    (KUEUE, "v1beta2", "WorkloadPriorityClass", false),
    ("jobset.x-k8s.io", "v1alpha2", "JobSet", true),
    ("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", true),
    ("ray.io", "v1", "RayJob", true),
];

/// Those of the remaining kinds. They are large, and slow an API server's start.
const MORE: [(&str, &str, &str, bool); 14] = [
    ("ray.io", "v1", "RayCluster", true),
    ("ray.io", "v1", "RayService", true),
    ("ray.io", "v1", "RayCronJob", true),
    ("kubeflow.org", "v1", "PyTorchJob", true),
    ("kubeflow.org", "v1", "TFJob", true),
    ("kubeflow.org", "v1", "XGBoostJob", true),
    ("kubeflow.org", "v1", "PaddleJob", true),
    ("kubeflow.org", "v1", "JAXJob", true),
    ("kubeflow.org", "v2beta1", "MPIJob", true),
    ("trainer.kubeflow.org", "v1alpha1", "TrainJob", true),
    ("trainer.kubeflow.org", "v1alpha1", "TrainingRuntime", true),
    ("trainer.kubeflow.org", "v1alpha1", "ClusterTrainingRuntime", false),
    ("workload.codeflare.dev", "v1beta2", "AppWrapper", true),
    ("sparkoperator.k8s.io", "v1beta2", "SparkApplication", true),
];

pub fn install(cluster: &Cluster) -> Result<()> {
    install_these(cluster, &FOREIGN)
}

pub fn install_remaining(cluster: &Cluster) -> Result<()> {
    install_these(cluster, &MORE)
}

fn install_these(cluster: &Cluster, kinds: &[(&str, &str, &str, bool)]) -> Result<()> {
    for (group, version, kind, is_namespaced) in kinds {
        let real =
            upstream().map(|folder| folder.join(format!("crds/{group}_{}.yaml", plural(kind))));
        match real.filter(|file| file.exists()) {
            Some(file) => apply(cluster.kubectl()?, &file)?,
            None => drop(cluster.admin.apply(&small(group, version, kind, *is_namespaced))?),
        }
    }
    kinds.iter().try_for_each(|(group, version, kind, _)| {
        eventually(kind, || {
            cluster.admin.get(&format!("/apis/{group}/{version}/{}", plural(kind))).map(drop)
        })
    })
}

/// Server-side: the real CRDs are too large for kubectl's last-applied annotation.
pub fn apply(mut kubectl: Command, file: &std::path::Path) -> Result<()> {
    tools::run(kubectl.args(["apply", "--server-side", "--validate=false", "-f"]).arg(file))
        .map(drop)
}

fn small(group: &str, version: &str, kind: &str, is_namespaced: bool) -> Value {
    let open = |properties: Value| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    // Several writers share these lists, and each applies only its own entry.
    let keyed = |key: &str| {
        let mut item = open(json!({key: {"type": "string"}}));
        json_patch::merge(&mut item, &json!({"required": [key]}));
        json!({"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key], "items": item})
    };
    let replicas = if kind == "PyTorchJob" {
        ".spec.pytorchReplicaSpecs.Worker.replicas"
    } else {
        ".spec.replicas"
    };
    let status = open(json!({"conditions": keyed("type"), "admissionChecks": keyed("name")}));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{group}", plural(kind)),
            "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"},
        },
        "spec": {
            "group": group,
            "scope": if is_namespaced { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind, "plural": plural(kind)},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}, "scale": {"specReplicasPath": replicas, "statusReplicasPath": ".status.replicas"}},
                "schema": {"openAPIV3Schema": open(json!({"status": status}))},
            }],
        },
    })
}
