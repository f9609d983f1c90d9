//! Kueue's reconciler for pod groups: one Workload for all the pods that name the same group.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::jobs::{pod_sets, release_quota, start};
use super::pod_templates::is_gated;
use super::state::finished;
use super::webhook::is_managed;
use crate::cache::Cache;
use crate::samples::{self, POD_GROUP, QUEUE, TIME_LIMIT};
use crate::{ValueExt, merged};

pub fn reconcile(cache: &mut Cache) {
    let mut groups: BTreeMap<(String, String), Vec<Arc<Value>>> = BTreeMap::new();
    for pod in cache.all("Pod") {
        if is_managed(&pod) && !pod.label(POD_GROUP).is_empty() {
            let key = (pod.text("/metadata/namespace").to_owned(), pod.label(POD_GROUP).to_owned());
            groups.entry(key).or_default().push(pod);
        }
    }
    for workload in cache.all("Workload") {
        let key = (workload.text("/metadata/namespace").to_owned(), workload.name().to_owned());
        if is_group_workload(&workload) {
            sync_group(cache, &groups.remove(&key).unwrap_or_default(), &workload);
        }
    }
    for ((namespace, name), pods) in groups {
        let (deleted, live): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod.is_deleted());
        // Kueue's finalizer keeps a group's pods for as long as the group has a Workload.
        for pod in &deleted {
            cache.patch(pod, json!({"metadata": {"finalizers": null}}));
        }
        if let Some(pod) = live.iter().find(|pod| pod.items("/metadata/finalizers").is_empty()) {
            cache.patch(pod, json!({"metadata": {"finalizers": ["kueue.x-k8s.io/managed"]}}));
        } else if let Some(workload) = workload_for(&namespace, &name, &live) {
            cache.create(&workload);
        }
    }
}

/// Whether the pod keeps its group's quota. Kueue gives up on a terminating pod one more grace
/// period after its `deletionTimestamp`.
fn is_active(pod: &Value) -> bool {
    let grace_period = pod.at("/metadata/deletionGracePeriodSeconds").as_i64().unwrap_or(0);
    let is_stuck =
        |deletion: Timestamp| Timestamp::now().as_second() > deletion.as_second() + grace_period;
    pod.text("/status/phase") == "Running"
        && !pod.time("/metadata/deletionTimestamp").is_some_and(is_stuck)
}

pub fn is_group_workload(workload: &Value) -> bool {
    workload.annotation("kueue.x-k8s.io/is-group-workload") == "true"
}

fn sync_group(cache: &mut Cache, pods: &[Arc<Value>], workload: &Value) {
    let (gated, started): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| is_gated(pod));
    let limit = workload.at("/spec/maximumExecutionTimeSeconds").as_u64();
    let succeeded = pods.iter().filter(|pod| pod.text("/status/phase") == "Succeeded").count();
    if workload.is("Finished") {
        for pod in pods.iter().filter(|pod| !pod.items("/metadata/finalizers").is_empty()) {
            cache.patch(pod, json!({"metadata": {"finalizers": null}}));
        }
    } else if succeeded == workload.items("/spec/podSets").len() {
        cache.put_status(&finished(workload, "Succeeded"));
    // Kueue compares the Workload's time limit with that of any one member.
    } else if pods.iter().any(|pod| time_limit(pod) != limit) {
        for object in pods.iter().map(AsRef::as_ref).chain([workload]) {
            cache.delete(object);
        }
    } else if workload.is("Evicted") {
        for pod in started.into_iter().filter(|pod| !pod.is_deleted()) {
            cache.delete(pod);
        }
        if workload.is("QuotaReserved") && !pods.iter().any(|pod| is_active(pod)) {
            release_quota(cache, workload);
        }
    } else if workload.is("Admitted") {
        for pod in gated {
            start(cache, pod, workload);
        }
    }
}

fn time_limit(pod: &Value) -> Option<u64> {
    pod.label(TIME_LIMIT).parse().ok()
}

/// Returns None until the group is complete, and while its members name different queues.
fn workload_for(namespace: &str, name: &str, pods: &[Arc<Value>]) -> Option<Value> {
    let first = pods.first()?;
    let size: usize = first.annotation("kueue.x-k8s.io/pod-group-total-count").parse().ok()?;
    if pods.len() < size || pods.iter().any(|pod| pod.label(QUEUE) != first.label(QUEUE)) {
        return None;
    }
    let (mut owners, mut sets) = (Vec::new(), Vec::new());
    for pod in pods {
        owners.push(json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.at("/metadata/uid")}));
        sets.extend(pod_sets(pod).into_iter().map(|set| merged(set, &json!({"name": pod.name()}))));
    }
    let annotations = json!({"kueue.x-k8s.io/is-group-workload": "true"});
    let metadata =
        json!({"namespace": namespace, "annotations": annotations, "ownerReferences": owners});
    let spec = json!({"queueName": first.label(QUEUE), "priority": 0, "podSets": sets, "maximumExecutionTimeSeconds": time_limit(first)});
    Some(merged(
        samples::kueue("Workload", name, &json!({})),
        &json!({"metadata": metadata, "spec": spec}),
    ))
}
