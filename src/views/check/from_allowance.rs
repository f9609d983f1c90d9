//! The policy and the facts that a namespace's allowance amounts to.
//!
//! They give a tenant the estimate, and the common rules. The allowance does not have the rest.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::allowance::status::{Allowance, Terms};
use crate::api::snapshot_builder::{InputKind, SnapshotBuilder};
use crate::cluster::client::key_of;
use crate::model::facts::FactKind;
use crate::model::keys;
use crate::model::priority::ClassKind;
use crate::policy::settings::Settings;
use crate::policy::snapshot::{FactSource, Snapshot};

/// The name under which the allowance's rules are reported.
pub const POLICY: &str = "allowance";

pub fn snapshot(namespace: &str, allowance: &Allowance) -> Snapshot {
    let settings = Settings::recorded(Vec::new(), allowance.currency.clone());
    let mut builder = SnapshotBuilder::new(Snapshot::new(FactSource::Files, Arc::new(settings)));
    let facts = facts(namespace, &allowance.terms).into_iter();
    let facts = facts.map(|(kind, object)| (InputKind::Fact(kind), object));
    for (kind, object) in facts.chain([(InputKind::Policy, policy(&allowance.terms))]) {
        // A fact that cannot be read stays unknown, and the rules that need it are skipped.
        let _ = builder.put(kind, &key_of(&object), &object);
    }
    builder.build()
}

fn policy(terms: &Terms) -> Value {
    let classes: Vec<&String> = terms.priority_classes.iter().map(|class| &class.name).collect();
    let ceilings = &terms.ceilings;
    // An empty list would allow every flavor.
    let flavors: Vec<&str> = terms.flavors.iter().map(|flavor| &*flavor.name).collect();
    let flavors = if flavors.is_empty() { vec!["none"] } else { flavors };
    let mut by_size: Vec<_> =
        terms.queues.iter().filter_map(|it| Some((it.min_gpus?, &it.name))).collect();
    by_size.sort();
    let rules: Vec<Value> = by_size
        .iter()
        .rev()
        .map(|(gpus, queue)| json!({"queue": queue, "minGPUs": gpus}))
        .collect();
    let default = terms.queues.iter().find(|queue| queue.default).map(|queue| &queue.name);
    let mut policy = json!({});
    // A merge patch leaves out whatever is null.
    let patch = json!({"metadata": {"name": POLICY}, "spec": {
        "version": "1",
        "requiredLabels": terms.required_labels,
        "allowedImageRegistries": terms.registries,
        "allowedPriorityClasses": classes,
        "allowedFlavors": (!terms.disallowed_flavors.is_empty()).then_some(flavors),
        "queue": {"default": default, "rules": rules},
        "maxGPUsPerWorkload": ceilings.gpus,
        "maxGPUHoursPerWorkload": ceilings.gpu_hours.as_ref().and_then(|it| it.parse::<f64>().ok()),
        "maxCostPerWorkload": ceilings.cost,
        "runTime": {"default": terms.default_run_time, "max": ceilings.run_time},
    }});
    json_patch::merge(&mut policy, &patch);
    policy
}

fn facts(namespace: &str, terms: &Terms) -> Vec<(FactKind, Value)> {
    let check = json!({"metadata": {"name": POLICY}, "spec": {"controllerName": keys::CONTROLLER}});
    let mut facts = vec![
        (FactKind::Namespace, json!({"metadata": {"name": namespace, "labels": terms.labels}})),
        (FactKind::AdmissionCheck, check),
    ];
    for flavor in terms.flavors.iter().chain(&terms.disallowed_flavors) {
        let annotations =
            json!({keys::GPU_HOUR_PRICE: flavor.price, keys::GPU_MODEL: flavor.model});
        let metadata = json!({"name": flavor.name, "annotations": annotations});
        let spec = json!({"nodeLabels": flavor.node_labels});
        facts.push((FactKind::ResourceFlavor, json!({"metadata": metadata, "spec": spec})));
    }
    for class in &terms.priority_classes {
        let is_kueues = class.kind == ClassKind::WorkloadPriorityClass.name();
        let kind =
            if is_kueues { FactKind::WorkloadPriorityClass } else { FactKind::PriorityClass };
        let factor = class.price_factor.as_deref().unwrap_or("unreadable");
        let annotations =
            json!({keys::PRICE_FACTOR: factor, keys::BEST_EFFORT: class.best_effort.to_string()});
        facts.push((kind, json!({"metadata": {"name": class.name, "annotations": annotations}})));
    }
    for queue in &terms.queues {
        let metadata = json!({"namespace": namespace, "name": queue.name});
        facts.push((
            FactKind::LocalQueue,
            json!({"metadata": metadata, "spec": {"clusterQueue": queue.name}}),
        ));
        let spec = json!({
            "namespaceSelector": {},
            "resourceGroups": resource_groups(terms, &[&queue.flavors[..], &queue.disallowed_flavors].concat()),
            "admissionChecksStrategy": {"admissionChecks": [{"name": POLICY}]},
        });
        facts.push((
            FactKind::ClusterQueue,
            json!({"metadata": {"name": queue.name}, "spec": spec}),
        ));
    }
    facts
}

/// Returns one group for each resource. The quotas are not known, so each is as large as it can be.
fn resource_groups(terms: &Terms, names: &[String]) -> Vec<Value> {
    let flavors = || {
        terms
            .flavors
            .iter()
            .chain(&terms.disallowed_flavors)
            .filter(|flavor| names.contains(&flavor.name))
    };
    let resources: std::collections::BTreeSet<&String> =
        flavors().flat_map(|it| &it.resources).collect();
    let group = |resource: &String| {
        let quota = json!([{"name": resource, "nominalQuota": u32::MAX}]);
        let offering = flavors().filter(|flavor| flavor.resources.contains(resource));
        let offering: Vec<Value> =
            offering.map(|it| json!({"name": it.name, "resources": quota})).collect();
        json!({"coveredResources": [resource], "flavors": offering})
    };
    resources.into_iter().map(group).collect()
}
