//! The CRDs of Kueue and the operators: the real ones where they are at hand, else small ones of
//! our own that accept any spec.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Api, plural};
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

pub fn install(api: &Api, kubectl: impl Fn() -> Result<Command>) -> Result<()> {
    for (group, version, kind, is_namespaced) in FOREIGN {
        match upstream() {
            Some(folder) => {
                apply(kubectl()?, &folder.join(format!("crds/{group}_{}.yaml", plural(kind))))?
            }
            None => drop(api.apply(&small(group, version, kind, is_namespaced))?),
        }
    }
    FOREIGN.iter().try_for_each(|(group, version, kind, _)| {
        eventually(kind, || api.get(&format!("/apis/{group}/{version}/{}", plural(kind))).map(drop))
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
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": open(json!({"status": status}))},
            }],
        },
    })
}
