//! Ways in which a valid policy may not do what its author expects, given the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::budget::Budget;
use super::caps::has_caps;
use super::compile::Policy;
use super::pricing::{self, UnreadablePrice};
use super::route::carries_check;
use super::snapshot::Snapshot;
use crate::model::account::{Account, Consumer};
use crate::model::prose::quoted;

/// How a warning ends if it means that no GPU job gets through a queue.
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
    // By the ClusterQueue's name, whether the policy refuses work there that the check would not see.
    let mut reachable = BTreeMap::<&String, bool>::new();
    for (key, local) in facts.local_queues.iter() {
        let (namespace, _) = key.split_once('/').unwrap_or_default();
        if snapshot.matching(namespace, true).any(|(other, _)| other.name == policy.name) {
            *reachable.entry(&local.cluster_queue).or_default() |=
                requires_check(snapshot, policy, namespace);
        }
    }
    for (name, is_check_required) in reachable {
        let Ok(Some(queue)) = facts.cluster_queues.get(name) else { continue };
        let is_accelerator =
            |resource: &String| snapshot.settings.catalogue.weight(resource).is_some();
        let is_checked = |flavor: &String| carries_check(queue, Some(flavor), facts) == Ok(true);
        let is_partly_checked = queue.groups.iter().flat_map(|it| &it.flavors).any(is_checked);
        let groups = queue.groups.iter().filter(|group| group.resources.iter().any(is_accelerator));
        for (group, flavor) in groups.flat_map(|it| std::iter::repeat(it).zip(&it.flavors)) {
            let mut accelerators = group.resources.iter().filter(|it| is_accelerator(it));
            let has_gpus = accelerators.any(|resource| queue.may_offer(flavor, resource));
            if has_gpus && !is_checked(flavor) {
                let problem = format!("ClusterQueue {name} does not carry the check");
                if is_check_required && !is_partly_checked {
                    warnings.insert(format!("{problem}, {JOBS_ARE_REFUSED}"));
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

/// Returns whether the policy refuses the namespace's GPU jobs unless their queue carries the check.
fn requires_check(snapshot: &Snapshot, policy: &Policy, namespace: &str) -> bool {
    let known = snapshot.facts.namespaces.get(namespace).ok().flatten();
    let labels = known.map(|it| it.labels.clone()).unwrap_or_default();
    let team = labels.get(policy.team_key()).cloned();
    let consumer = Consumer { namespace: namespace.to_owned(), team, user: None };
    let is_budgeted =
        snapshot.budgets_for(&Account { consumer, labels }).any(|it| it.is_enforced());
    let stated = policy.spec.queue.as_ref().and_then(|queue| queue.required);
    policy.enforces() && stated.unwrap_or(has_caps(policy) || is_budgeted)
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
