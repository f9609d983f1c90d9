//! Ways in which a valid policy may not do what its author expects, given the cluster.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::budget::Budget;
use super::caps::has_caps;
use super::compile::Policy;
use super::pricing::{self, UnreadablePrice};
use super::route::carries_check;
use super::snapshot::Snapshot;
use crate::model::prose::quoted;

/// The words by which a warning says that a queue lets no GPU job through, or none of some budget.
pub const JOBS_ARE_REFUSED: &str = "so GPU jobs in it are refused";

/// Returns up to 50 warnings for the policy's status, in alphabetical order.
pub fn warnings(snapshot: &Snapshot, policy: &Policy) -> Vec<String> {
    let facts = &snapshot.facts;
    let mut warnings = BTreeSet::new();
    for flavor in
        policy.flavors().iter().filter(|name| !matches!(facts.flavors.get(name), Ok(Some(_))))
    {
        warnings.insert(format!(
            "allowedFlavors names {}, which is not a ResourceFlavor",
            quoted(flavor)
        ));
    }
    for unreadable in UnreadablePrice::all_in(facts) {
        warnings.insert(unreadable.to_string());
    }
    let is_class = |name: &String| facts.all_classes().any(|(class, _)| class.name == *name);
    for name in policy.priority_classes().iter().filter(|name| !is_class(name)) {
        warnings.insert(format!(
            "allowedPriorityClasses names {}, which is not a priority class",
            quoted(name)
        ));
    }
    let rules = policy.spec.queue.iter().flat_map(|queue| queue.rules.iter().flatten());
    let of_rules =
        rules.flat_map(|rule| rule.kinds.iter().flatten()).map(|it| ("a queue rule", it));
    for (place, name) in of_rules.chain(policy.kinds().iter().map(|it| ("match.kinds", it))) {
        if snapshot.settings.catalogue.kinds().all(|kind| kind.name != *name) {
            warnings.insert(format!(
                "{place} names the kind {}, which gpugate does not judge",
                quoted(name)
            ));
        }
    }

    let all_policies: Vec<&Policy> = snapshot.policies().iter().map(Arc::as_ref).collect();
    // The namespaces of this policy that have a LocalQueue, by the name of its ClusterQueue.
    let mut reachable = BTreeMap::<&String, Vec<&str>>::new();
    for (key, local) in facts.local_queues.iter() {
        let (namespace, _) = key.split_once('/').unwrap_or_default();
        if snapshot.matching(namespace, true).any(|(other, _)| other.name == policy.name) {
            reachable.entry(&local.cluster_queue).or_default().push(namespace);
        }
    }
    for (name, namespaces) in reachable {
        let Ok(Some(queue)) = facts.cluster_queues.get(name) else { continue };
        let is_accelerator =
            |resource: &String| snapshot.settings.catalogue.weight(resource).is_some();
        let is_checked = |flavor: &String| carries_check(queue, Some(flavor), facts) == Ok(true);
        let is_partly_checked = queue.groups.iter().flat_map(|it| &it.flavors).any(is_checked);
        let refusal = LazyCell::new(|| {
            (!is_partly_checked).then(|| refusal(snapshot, policy, &namespaces)).flatten()
        });
        let groups = queue.groups.iter().filter(|group| group.resources.iter().any(is_accelerator));
        for (group, flavor) in groups.flat_map(|it| std::iter::repeat(it).zip(&it.flavors)) {
            let mut accelerators = group.resources.iter().filter(|it| is_accelerator(it));
            let has_gpus = accelerators.any(|resource| queue.may_offer(flavor, resource));
            if has_gpus && !is_checked(flavor) {
                let problem = format!("ClusterQueue {name} does not carry the check");
                if let Some(refusal) = &*refusal {
                    warnings.insert(format!("{problem}, {refusal}"));
                } else if has_caps(policy) {
                    warnings.insert(format!("caps are set, but {problem}"));
                }
            }
            // A flavor that does not exist yet would have the default price.
            let known = facts.flavors.get(flavor).ok().flatten().cloned().unwrap_or_default();
            if policy.max_cost.is_some() && pricing::price(&known, &all_policies).is_none() {
                warnings.insert(format!(
                    "a cost ceiling is set, but flavor {flavor} has no valid price"
                ));
            }
        }
    }
    warnings.into_iter().take(50).collect()
}

/// Says which GPU jobs of these namespaces the policy refuses if their queue lacks the check.
fn refusal(snapshot: &Snapshot, policy: &Policy, namespaces: &[&str]) -> Option<String> {
    if !policy.enforces() || !policy.requires_queue(|| true) {
        return None;
    }
    if policy.requires_queue(|| has_caps(policy)) {
        return Some(JOBS_ARE_REFUSED.to_owned());
    }
    let may_cover = |budget: &Budget, namespace: &str| {
        let known = snapshot.facts.namespaces.get(namespace).ok().flatten();
        known.is_some_and(|it| {
            budget.may_cover(namespace, snapshot.namespace_team(namespace), &it.labels)
        })
    };
    let mut enforced = snapshot
        .budgets()
        .iter()
        .filter(|it| it.is_enforced() && unrecorded_label(snapshot, it).is_none());
    let budget = enforced.find(|budget| namespaces.iter().any(|it| may_cover(budget, it)))?;
    Some(format!("{JOBS_ARE_REFUSED} if budget {} covers them", budget.name))
}

/// Returns a warning if the budget's scope has a label that no policy records. Such a budget is
/// valid, but charges nobody.
pub fn unrecorded_label(snapshot: &Snapshot, budget: &Budget) -> Option<String> {
    let is_recorded = |key: &String| {
        let records = |p: &Arc<Policy>| p.required_labels().contains(key) || p.team_key() == key;
        snapshot.policies().iter().any(records)
    };
    let key = budget.spec.scope.labels.keys().find(|key| !is_recorded(key))?;
    Some(format!("no policy requires the label {}, so no run records it", quoted(key)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use xtask::samples;

    use super::*;
    use crate::policy::tests::snapshot;

    #[test]
    fn a_queue_without_the_check_is_reported_if_any_job_in_it_would_be_refused() {
        let all = "ClusterQueue gpus does not carry the check, so GPU jobs in it are refused";
        let some = format!("{all} if budget b covers them");
        let budget = |scope: Value| json!({"scope": scope, "gpuHours": 1});
        let (capped, no_rules) = (json!({"namespaceGPUQuota": {"*": 1}}), json!({}));
        let (optional, audit) = (json!({"queue": {"required": false}}), json!({"mode": "Audit"}));
        let by_site = json!({"requiredLabels": ["site"]});
        let elsewhere = budget(json!({"namespaces": ["other"]}));
        let cases = [
            (&capped, json!({}), elsewhere.clone(), all),
            (&no_rules, json!({}), elsewhere, ""),
            (&no_rules, json!({}), budget(json!({"users": ["a-user"]})), &some),
            (&no_rules, json!({}), budget(json!({"team": "a"})), &some),
            (&no_rules, json!({"team": "a"}), budget(json!({"team": "a"})), &some),
            (&no_rules, json!({"team": "b"}), budget(json!({"team": "a"})), ""),
            (&by_site, json!({}), budget(json!({"labels": {"site": "y"}})), &some),
            (&by_site, json!({"site": "x"}), budget(json!({"labels": {"site": "y"}})), ""),
            (&no_rules, json!({}), budget(json!({"labels": {"site": "y"}})), ""),
            (&optional, json!({}), budget(json!({"team": "a"})), ""),
            (&audit, json!({}), budget(json!({"team": "a"})), ""),
        ];
        for (rules, labels, budget, wanted) in cases {
            let objects = [
                samples::policy("p", rules),
                samples::budget("b", &budget),
                samples::namespace("ml", &labels),
                samples::local_queue("ml", "gpu", "gpus"),
                samples::cluster_queue("gpus", &["l4"], 8, &[]),
            ];
            let snapshot = snapshot(&Value::Null, &objects);
            let found = warnings(&snapshot, &snapshot.policies()[0]);
            assert_eq!(found.concat(), wanted, "{rules} {labels} {budget}");
        }
    }
}
