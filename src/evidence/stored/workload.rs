//! The workload that a decision judged, with its flavors and its Namespace. The working types in
//! `model` say what each field means.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::convert::{StoredAs, map_enum, map_struct};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::labels::{self, Operator};
use crate::model::path::FieldPath;
use crate::model::{facts, placement, pod, priority, requests, workload};
use crate::policy::route;

type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Workload {
    kind: String,
    namespace: String,
    name: String,
    metadata: FieldPath,
    labels: Labels,
    annotations: Labels,
    pod_sets: Vec<PodSet>,
    groups: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    other_images: Vec<ImageUse>,
    is_service: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<(FieldPath, Seconds)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster_ttl: Option<(FieldPath, Seconds)>,
    shared: Gpus,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unknowns: Vec<Unknown>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_outside_team_caps: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority_class: Option<ClassRef>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    awaits_partial_admission: bool,
}

map_struct!(Workload, workload::Workload {
    kind: kind,
    namespace: namespace,
    name: name,
    metadata: metadata,
    labels: labels,
    annotations: annotations,
    pod_sets: pod_sets,
    groups: groups,
    other_images: other_images,
    is_service: is_service,
    deadline: stated_run_time,
    cluster_ttl: cluster_ttl,
    shared: shared_gpus,
    unknowns: uncountable,
    is_outside_team_caps: is_outside_team_caps,
    priority_class: assigned_class,
    awaits_partial_admission: awaits_partial_admission,
} not_stored { written, is_schedule, statements, nested_labels, scheduling_policy_class, controller, is_deleting, uid, created, queueing });

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClassRef {
    kind: ClassKind,
    name: String,
}

map_struct!(ClassRef, priority::ClassRef { kind: kind, name: name });

#[derive(Clone, Debug, Serialize, Deserialize)]
enum ClassKind {
    WorkloadPriorityClass,
    PriorityClass,
}

map_enum!(
    ClassKind,
    priority::ClassKind {
        WorkloadPriorityClass: WorkloadPriorityClass,
        PriorityClass: PriorityClass
    }
);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PriorityClass {
    annotations: Labels,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_default: bool,
}

map_struct!(
    PriorityClass,
    priority::PriorityClass { annotations: annotations, is_default: is_default } not_stored { value }
);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Unknown {
    field: FieldPath,
    problem: String,
    fix: String,
}

map_struct!(Unknown, workload::Uncountable {
    field: field,
    problem: problem,
    fix: fix,
} not_stored { need, is_awaited });

#[derive(Clone, Debug, Serialize, Deserialize)]
struct PodSet {
    name: String,
    count: u64,
    template: FieldPath,
    labels: Labels,
    accelerators: BTreeMap<String, Gpus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    claims: Vec<Claim>,
    images: Vec<ImageUse>,
    placement: Placement,
    #[serde(default, rename = "gracePeriod", skip_serializing_if = "Seconds::is_zero")]
    grace_period: Seconds,
    #[serde(default, rename = "priorityClassName", skip_serializing_if = "String::is_empty")]
    priority_class_name: String,
    gpus: Gpus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    requests: Option<Requests>,
    #[serde(default, rename = "finishedCount", skip_serializing_if = "is_zero")]
    finished_count: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Requests {
    millicores: u64,
    memory_bytes: u64,
}

map_struct!(Requests, requests::Requests { millicores: millicores, memory_bytes: memory_bytes });

map_struct!(PodSet, pod::PodSet {
    name: name,
    count: count,
    template: template,
    labels: labels,
    accelerators: accelerators,
    claims: claims,
    images: images,
    placement: placement,
    grace_period: long_grace_period,
    priority_class_name: priority_class_name,
    gpus: gpus,
    requests: requests,
    finished_count: finished_count,
} not_stored { min_count, written_template, layout, label_fields, inherited, unclear_resources, short_grace_period, longer_probe_grace_period });

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claim {
    field: FieldPath,
    name: String,
    is_shared: bool,
}

map_struct!(Claim, pod::Claim { field: field, name: name, is_shared: is_shared });

#[derive(Clone, Debug, Serialize, Deserialize)]
struct ImageUse {
    field: FieldPath,
    image: String,
}

map_struct!(ImageUse, pod::ImageUse { field: field, image: image });

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Placement {
    #[serde(skip_serializing_if = "Labels::is_empty")]
    selector: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    terms: Vec<Vec<Requirement>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tolerations: Vec<Toleration>,
}

map_struct!(
    Placement,
    placement::Placement { selector: selector, terms: terms, tolerations: tolerations }
);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    values: Vec<String>,
}

map_struct!(Requirement, labels::Requirement { key: key, operator: operator, values: values });

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Toleration {
    key: String,
    value: Option<String>,
    effect: String,
}

map_struct!(Toleration, placement::Toleration { key: key, value: value, effect: effect });

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    set: usize,
    resource: String,
    flavors: Vec<Flavor>,
}

map_struct!(Offer, route::FlavorOffer { set: set_index, resource: resource, flavors: flavors });

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Flavor {
    name: String,
    node_labels: Labels,
    annotations: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    other_annotations: Option<Labels>,
}

map_struct!(Flavor, placement::Flavor {
    name: name,
    node_labels: node_labels,
    annotations: annotations,
    other_annotations: other_annotations,
} not_stored { taints, tolerations });

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Namespace {
    labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    annotations: Option<Labels>,
}

map_struct!(Namespace, facts::Namespace { labels: labels, annotations: annotations });

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use xtask::{merged, samples};

    use super::*;
    use crate::model::json::Json;
    use crate::policy::tests::snapshot;

    #[test]
    fn the_shutdown_time_is_stored_only_if_there_is_one() {
        let snapshot = snapshot(&Value::Null, &[]);
        let kind = snapshot.settings.catalogue.kind("ray.io", "RayJob").unwrap();
        let stored = |ttl: u64, grace_period: u64| {
            let slow = json!({"spec": {"terminationGracePeriodSeconds": grace_period}});
            let job =
                samples::workload("RayJob", &json!({}), &merged(samples::template("x", 1), &slow));
            let job = merged(job, &json!({"spec": {"ttlSecondsAfterFinished": ttl}}));
            let job = kind.read(&Json::of(&job), snapshot.context("ml")).unwrap();
            serde_json::to_string(&StoredAs::<Workload>::to_stored(&job)).unwrap()
        };
        for key in ["clusterTtl", "gracePeriod"] {
            assert!(stored(600, 90).contains(key) && !stored(0, 30).contains(key), "{key}");
        }
        let read_back: Workload = serde_json::from_str(&stored(600, 90)).unwrap();
        assert_eq!(workload::Workload::from_stored(read_back).shutdown_time(), Seconds(690));
    }
}
