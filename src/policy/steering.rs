//! The node affinity that keeps pods off forbidden flavors.

use super::compile::Policy;
use super::context::EvalContext;
use super::route::ResourceSupply;
use crate::model::catalogue::Catalogue;
use crate::model::facts::Flavor;
use crate::model::labels::{Operator, Requirement};
use crate::model::placement::Placement;

/// The models that the pods ask for by name, each with the label that names it.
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
            let on_key = || term.iter().filter(|wanted| wanted.key == key);
            let Some(list) = on_key().find(|wanted| wanted.operator == Operator::In) else {
                continue;
            };
            // Nobody lists this many models, and testing each would take a time that grows with the square.
            let reachable = list
                .values
                .iter()
                .filter(|v| list.values.len() > 100 || on_key().all(|w| w.admits(Some(v))));
            named.extend(reachable.map(|model| (key, model.as_str())));
        }
    }
    named
}

/// `NotIn` requirements that keep one pod set off forbidden flavors while leaving it an allowed
/// one. Kueue ignores keys that a flavor lacks, so `In` would rule out nothing.
pub fn steer(
    supplies: &[&ResourceSupply<'_>],
    policies: &[&Policy],
    context: &EvalContext<'_>,
) -> Vec<Requirement> {
    let mut added: Vec<Requirement> = Vec::new();
    let Some(original) = supplies.first().map(|supply| &supply.set.placement) else { return added };
    let mut placement = original.clone();
    // One step can make room for another, so go on until none is left; a second pass then adds none.
    while let Some((key, value)) = policies
        .iter()
        .filter(|policy| policy.spec.steer_flavors != Some(false))
        .find_map(|policy| next_step(supplies, &placement, policy, context))
    {
        let step =
            Requirement { key: key.into(), operator: Operator::NotIn, values: vec![value.into()] };
        placement.require(std::slice::from_ref(&step));
        match added.iter_mut().find(|requirement| requirement.key == key) {
            Some(requirement) => requirement.values.extend(step.values),
            None => added.push(step),
        }
    }
    added
}

/// The node label of a forbidden flavor that costs the fewest allowed ones to rule out.
fn next_step<'a>(
    supplies: &[&ResourceSupply<'a>],
    placement: &Placement,
    policy: &Policy,
    context: &EvalContext<'_>,
) -> Option<(&'a str, &'a str)> {
    let catalogue = &context.snapshot.settings.accelerators;
    let mut forbidden: Vec<&Flavor> = Vec::new();
    let mut allowed: Vec<Vec<&Flavor>> = Vec::new();
    for supply in supplies {
        let eligible = supply.eligible.iter().copied().filter(|flavor| placement.suits(flavor));
        let (good, bad): (Vec<&Flavor>, Vec<&Flavor>) =
            eligible.partition(|flavor| context.access(policy, flavor, placement).is_usable());
        allowed.push(good);
        forbidden.extend(bad);
    }
    let candidates = forbidden.iter().flat_map(|flavor| &flavor.node_labels);
    let scored = candidates.filter_map(|(key, value)| {
        let survives = |flavor: &&&Flavor| flavor.node_labels.get(key) != Some(value);
        allowed.iter().all(|flavors| flavors.iter().any(|f| survives(&f))).then_some(())?;
        let lost = allowed.iter().flatten().filter(|flavor| !survives(flavor)).count();
        // The nodes of a flavor that does not define the key might have this very value.
        let unsure = allowed.iter().flatten().filter(|f| !f.node_labels.contains_key(key)).count();
        let is_model = catalogue.model_labels().any(|label| label == key);
        Some(((lost, unsure, !is_model), (key.as_str(), value.as_str())))
    });
    scored.min().map(|(_, step)| step)
}
