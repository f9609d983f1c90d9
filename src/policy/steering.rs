//! The node affinity that keeps pods off flavors that they may not have, or could never afford.

use super::affordability::Unaffordable;
use super::compile::Policy;
use super::context::EvalContext;
use super::route::ResourceSupply;
use crate::model::catalogue::Catalogue;
use crate::model::labels::{Operator, Requirement};
use crate::model::placement::{Flavor, Placement};

/// Every model in a longer `In` list counts as named, even if another requirement excludes it. No
/// real workload lists this many, and testing each one would take quadratic time.
const MAX_MODELS_TO_TEST: usize = 100;

/// Returns the models that the pods ask for by name, each with the label that names it.
pub fn named_models<'a>(
    placement: &'a Placement,
    catalogue: &'a Catalogue,
) -> Vec<(&'a str, &'a str)> {
    let mut named = Vec::new();
    for key in catalogue.model_labels() {
        if let Some(model) = placement.selector.get(key) {
            named.push((key, model.as_str()));
            continue;
        }
        for term in &placement.terms {
            let on_key = || term.iter().filter(|requirement| requirement.key == key);
            let Some(list) = on_key().find(|requirement| requirement.operator == Operator::In)
            else {
                continue;
            };
            let is_too_long = list.values.len() > MAX_MODELS_TO_TEST;
            let reachable = list.values.iter().filter(|model| {
                is_too_long || on_key().all(|requirement| requirement.admits(Some(model)))
            });
            named.extend(reachable.map(|model| (key, model.as_str())));
        }
    }
    named
}

/// Returns `NotIn` requirements that keep one pod set off such flavors while leaving it a
/// usable one. Kueue ignores keys that a flavor lacks, so `In` would rule out nothing.
pub fn steer(
    supplies: &[&ResourceSupply<'_>],
    policies: &[&Policy],
    unaffordable: &Unaffordable<'_>,
    context: &EvalContext<'_>,
) -> Vec<Requirement> {
    let mut added: Vec<Requirement> = Vec::new();
    let Some(original) = supplies.first().map(|supply| &supply.set.placement) else { return added };
    let mut placement = original.clone();
    let steers = |policy: &&&Policy| policy.spec.steer_flavors != Some(false);
    let catalogue = &context.snapshot.settings.catalogue;
    let next = |placement: &Placement| {
        let for_policy = |policy: &&Policy| {
            next_exclusion(supplies, placement, catalogue, |_, flavor| {
                context.policy_allows_flavor(policy, flavor, placement)
            })
        };
        let for_cost = || {
            next_exclusion(supplies, placement, catalogue, |supply, flavor| {
                context.may_have(flavor, placement) && !unaffordable.has(supply, flavor)
            })
        };
        let steers_by_cost = unaffordable.limit.is_some() && policies.iter().all(|it| steers(&it));
        let forbidden = policies.iter().filter(steers).find_map(for_policy);
        forbidden.or_else(|| steers_by_cost.then(for_cost)?)
    };
    // One exclusion can make another possible, so repeat until there are no more. Steering the
    // result again then adds nothing.
    while let Some((key, value)) = next(&placement) {
        let exclusion =
            Requirement { key: key.into(), operator: Operator::NotIn, values: vec![value.into()] };
        placement.require(std::slice::from_ref(&exclusion));
        match added.iter_mut().find(|requirement| requirement.key == key) {
            Some(requirement) => requirement.values.extend(exclusion.values),
            None => added.push(exclusion),
        }
    }
    added
}

/// Returns the node label of an unusable flavor whose exclusion loses the fewest usable flavors.
/// Every resource must keep at least one usable flavor.
fn next_exclusion<'a>(
    supplies: &[&ResourceSupply<'a>],
    placement: &Placement,
    catalogue: &Catalogue,
    is_usable: impl Fn(&ResourceSupply<'a>, &Flavor) -> bool,
) -> Option<(&'a str, &'a str)> {
    let mut forbidden: Vec<&Flavor> = Vec::new();
    let mut allowed: Vec<Vec<&Flavor>> = Vec::new();
    for supply in supplies {
        let eligible =
            supply.eligible.iter().copied().filter(|flavor| placement.matches_flavor(flavor));
        let (usable, unusable): (Vec<&Flavor>, Vec<&Flavor>) =
            eligible.partition(|flavor| is_usable(supply, flavor));
        allowed.push(usable);
        forbidden.extend(unusable);
    }
    let candidates = forbidden.iter().flat_map(|flavor| &flavor.node_labels);
    let scored = candidates.filter_map(|(key, value)| {
        let survives = |flavor: &&&Flavor| flavor.node_labels.get(key) != Some(value);
        // Kueue would find a flavor that lacks the key, but no node could take the pods.
        if placement.insists_on(key, value) {
            return None;
        }
        if !allowed.iter().all(|flavors| flavors.iter().any(|flavor| survives(&flavor))) {
            return None;
        }
        let lost = allowed.iter().flatten().filter(|flavor| !survives(flavor)).count();
        // The nodes of a flavor that does not define the key might also have this value.
        let at_risk = allowed.iter().flatten().filter(|f| !f.node_labels.contains_key(key)).count();
        let is_model = catalogue.model_labels().any(|label| label == key);
        Some(((lost, at_risk, !is_model), (key.as_str(), value.as_str())))
    });
    scored.min().map(|(_, exclusion)| exclusion)
}
