//! Checks the flavors and GPU models that a workload could get.

use std::borrow::Cow;
use std::collections::HashSet;

use super::results::RuleResults;
use super::wording::elsewhere;
use crate::model::catalogue::Catalogue;
use crate::model::path::FieldPath;
use crate::model::placement::{Flavor, Placement, TERMS};
use crate::model::pod::{Layout, PodSet};
use crate::model::prose::{joined, quoted};
use crate::policy::affordability::Unaffordable;
use crate::policy::compile::Policy;
use crate::policy::context::{EvalContext, WorkloadView};
use crate::policy::finding::Code;
use crate::policy::flavors::{FlavorAccess, allows_model, model_of};
use crate::policy::grouping::grouped;
use crate::policy::route::{ResourceSupply, Route};
use crate::policy::steering::{named_models, steer};

pub fn check(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    if !context.workload.is_accelerated() || !applies(policy) {
        return;
    }
    let catalogue = &context.snapshot.settings.catalogue;
    let already_refused = check_named_models(context, policy, catalogue, results);
    if let Route::Unknown(need) = &context.route {
        results.skip(
            if policy.flavors().is_empty() { "allowedGPUModels" } else { "allowedFlavors" },
            need,
        );
    }
    report_waived_flavors(context, policy, catalogue, results);
    let violations = context.route.supplies().iter().filter_map(|supply| {
        let violation = check_supply(context, policy, supply, catalogue)?;
        // A forbidden model that the pods name is reported already. The flavor follows from it.
        let is_repeat = already_refused.contains(&supply.set_index)
            && (violation.code == Code::DisallowedGpuModel || violation.flavors.is_empty());
        (!is_repeat).then_some((violation, supply))
    });
    for (violation, supplies) in grouped(violations) {
        let Some(first) = supplies.first() else { continue };
        let problem = format!("{}{}", violation.problem, elsewhere(supplies.len()));
        results
            .add(violation.code, placement_field(first.set), problem, violation.fix)
            .warning_only_if(violation.is_warning_only)
            .with_values(violation.flavors);
    }
}

/// Returns the field that a finding about the pod set's flavor points at.
pub(super) fn placement_field(set: &PodSet) -> FieldPath {
    if set.placement.selector.is_empty() || set.layout == Layout::Runtime {
        set.spec_path()
    } else {
        set.spec_path().at("nodeSelector")
    }
}

/// Adds a waived violation for each flavor that the workload may get only through an exception.
fn report_waived_flavors(
    context: &EvalContext<'_>,
    policy: &Policy,
    catalogue: &Catalogue,
    results: &mut RuleResults,
) {
    if context.exceptions.is_empty() {
        return;
    }
    let mut reported = Vec::new();
    for supply in context.route.supplies() {
        for flavor in &supply.eligible {
            if let FlavorAccess::Waived(code, exception) =
                context.access(policy, flavor, &supply.set.placement)
                && !reported.contains(&&flavor.name)
            {
                let flavor_name = describe(flavor, code, catalogue);
                let problem =
                    format!("may get flavor {flavor_name}, which the policy does not allow.");
                results.add(code, placement_field(supply.set), problem, "").waive(exception);
                reported.push(&flavor.name);
            }
        }
    }
}

/// Checks the models that the pods name in selectors and affinity, which needs no cluster facts.
/// Returns the indexes of the pod sets that name a forbidden model.
fn check_named_models(
    context: &EvalContext<'_>,
    policy: &Policy,
    catalogue: &Catalogue,
    results: &mut RuleResults,
) -> HashSet<usize> {
    if policy.models().is_empty() {
        return HashSet::new();
    }
    let sets = context.workload.pod_sets.iter().enumerate().filter(|(_, set)| set.is_accelerated());
    let forbidden_models = grouped(sets.flat_map(|(index, set)| {
        let named = named_models(&set.placement, catalogue).into_iter();
        named
            .filter(|(_, model)| !allows_model(policy, model))
            .map(move |(key, model)| (model, (index, set, key)))
    }));
    for (model, uses) in &forbidden_models {
        let Some((_, set, key)) = uses.first() else { continue };
        let field = if set.layout == Layout::Runtime {
            set.spec_path()
        } else if set.placement.selector.contains_key(*key) {
            set.spec_path().at("nodeSelector").key(key)
        } else {
            set.spec_path().at(TERMS)
        };
        let problem = format!("asks for the model {}.{}", quoted(model), elsewhere(uses.len()));
        let fix = format!("Use {}.", joined(policy.models(), "or"));
        results.add(Code::DisallowedGpuModel, field, problem, fix).with_values([*model]);
    }
    forbidden_models.iter().flat_map(|(_, uses)| uses).map(|(index, ..)| *index).collect()
}

/// A violation without its field, so that pod sets with the same one can share a finding.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct FlavorViolation {
    code: Code,
    flavors: Vec<String>,
    problem: String,
    fix: String,
    is_warning_only: bool,
}

/// Returns the pods' placement, and the flavors that Kueue could give them. In the view `Mutated`, that is after
/// the policy's steering.
pub(super) fn reachable_flavors<'a>(
    context: &EvalContext<'_>,
    policy: &Policy,
    supply: &ResourceSupply<'a>,
) -> (Cow<'a, Placement>, Vec<&'a Flavor>) {
    let (mut placement, mut flavors) =
        (Cow::Borrowed(&supply.set.placement), supply.eligible.clone());
    if context.view == WorkloadView::Mutated {
        placement.to_mut().require(&steer(&[supply], &[policy], &Unaffordable::default(), context));
        flavors.retain(|flavor| placement.matches_flavor(flavor));
    }
    (placement, flavors)
}

/// Returns a violation if the pods could get a forbidden flavor, or no flavor at all.
fn check_supply(
    context: &EvalContext<'_>,
    policy: &Policy,
    supply: &ResourceSupply<'_>,
    catalogue: &Catalogue,
) -> Option<FlavorViolation> {
    let (placement, reachable) = reachable_flavors(context, policy, supply);
    let forbidden_for =
        |flavor: &Flavor| context.access(policy, flavor, &placement).forbidden_for();
    let (allowed, forbidden): (Vec<&Flavor>, Vec<&Flavor>) =
        reachable.into_iter().partition(|f| forbidden_for(f).is_none());
    let is_assignable = |flavor: &&Flavor| supply.assignable().contains(flavor);
    if !forbidden.iter().any(is_assignable) && !allowed.is_empty() {
        return None;
    }

    let code = forbidden
        .iter()
        .filter_map(|flavor| forbidden_for(flavor))
        .min()
        .unwrap_or(Code::DisallowedFlavor);
    let names = joined(forbidden.iter().map(|flavor| describe(flavor, code, catalogue)), "or");
    let queue =
        context.queue.map_or("its queue".to_owned(), |name| format!("queue {}", quoted(name)));
    let problem = if forbidden.is_empty() && supply.offered.is_empty() {
        format!("asks for {}, which {queue} does not supply.", supply.resource)
    } else if forbidden.is_empty() {
        fits_no_flavor(supply, &queue)
    } else if allowed.is_empty() {
        format!("gets flavor {names} from {queue}, which the policy does not allow.")
    } else {
        format!("may get flavor {names} from {queue}, and would then be rejected.")
    };
    let choices: Vec<String> = supply
        .offered
        .iter()
        .filter(|f| context.policy_allows_flavor(policy, f, &placement))
        .map(|f| how_to_get(f))
        .collect();
    let fix = if !choices.is_empty() {
        format!("Ask for {}.", joined(choices, "or"))
    } else if supply.offered.is_empty() && !context.is_at_check() {
        "Use a queue that supplies it, or ask for a resource that this one has.".to_owned()
    } else if policy.models().is_empty()
        || (code == Code::DisallowedFlavor && !policy.flavors().is_empty())
    {
        format!("Use a queue that has {}.", joined(policy.flavors(), "or"))
    } else {
        format!(
            "Use a queue that has {}, or name one with a nodeSelector.",
            joined(policy.models(), "or")
        )
    };
    let flavors = forbidden.iter().map(|flavor| flavor.name.clone()).collect();
    Some(FlavorViolation { code, flavors, problem, fix, is_warning_only: !allowed.is_empty() })
}

pub(super) fn fits_no_flavor(supply: &ResourceSupply<'_>, queue: &str) -> String {
    let flavors = joined(supply.offered.iter().map(|flavor| &flavor.name), "and");
    format!("fits no flavor of {queue}, which has {flavors}.")
}

/// Returns whether the policy has a rule about flavors, and so refuses pods that can get none.
pub(super) fn applies(policy: &Policy) -> bool {
    !(policy.flavors().is_empty() && policy.models().is_empty())
}

fn describe(flavor: &Flavor, code: Code, catalogue: &Catalogue) -> String {
    match (code, model_of(flavor, catalogue)) {
        (Code::DisallowedGpuModel, model) => {
            format!("{} ({})", flavor.name, model.unwrap_or("model unknown"))
        }
        _ => flavor.name.clone(),
    }
}

/// Returns the flavor's name, with the selector and the tolerations that pods need to get it.
pub(super) fn how_to_get(flavor: &Flavor) -> String {
    let selector =
        flavor.node_labels.iter().map(|(key, value)| format!("nodeSelector {key}: {value}"));
    let tolerations = flavor.taints.iter().map(|taint| format!("a toleration for {}", taint.key));
    match selector.chain(tolerations).collect::<Vec<_>>().as_slice() {
        [] => flavor.name.clone(),
        needs => format!("{} ({})", flavor.name, needs.join(", ")),
    }
}
