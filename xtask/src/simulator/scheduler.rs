//! Binds each ungated pod to the first Node that it selects and that has enough free GPUs.

use serde_json::{Value, json};

use crate::cache::Cache;
use crate::samples::{GPU, amount, gpus_of};
use crate::{ValueExt, merged};

pub fn schedule(cache: &mut Cache) {
    for pod in cache.all("Pod") {
        let is_gated = !pod.items("/spec/schedulingGates").is_empty();
        if is_gated || pod.is_deleted() || !pod.text("/spec/nodeName").is_empty() {
            continue;
        }
        let mut nodes = cache.all("Node").into_iter();
        if let Some(node) = nodes.find(|node| selects(&pod, node) && fits(cache, &pod, node)) {
            // The API server sets the PodScheduled condition.
            cache.bind(&pod, node.name());
        } else if pod.condition("PodScheduled").text("/reason") != "Unschedulable" {
            let condition = json!({
                "type": "PodScheduled", "status": "False", "reason": "Unschedulable",
                "message": "No node matches the pod and has room for it.",
                "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
            });
            let status = json!({"status": {"conditions": [condition]}});
            cache.put_status(&merged(Value::clone(&pod), &status));
        }
    }
}

fn fits(cache: &Cache, pod: &Value, node: &Value) -> bool {
    let mut holders = cache.all("Pod");
    holders.retain(|other| other.text("/spec/nodeName") == node.name() && !other.has_ended());
    let used: u64 = holders.iter().map(|holder| gpus_of(holder)).sum();
    used + gpus_of(pod) <= node.at("/status/allocatable").get(GPU).map_or(0, amount)
}

/// Whether the node's labels satisfy the pod's node selector and required node affinity.
fn selects(pod: &Value, node: &Value) -> bool {
    let labels = node.at("/metadata/labels");
    let meets = |wanted: &Value| {
        let label = labels.get(wanted.text("/key"));
        let is_listed = label.is_some_and(|value| wanted.items("/values").contains(value));
        match wanted.text("/operator") {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => label.is_some(),
            "DoesNotExist" => label.is_none(),
            _ => false,
        }
    };
    let terms = pod.items(
        "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms",
    );
    let mut selector = pod.at("/spec/nodeSelector").as_object().into_iter().flatten();
    selector.all(|(key, value)| labels.get(key) == Some(value))
        && (terms.is_empty()
            || terms.iter().any(|term| term.items("/matchExpressions").iter().all(meets)))
}
