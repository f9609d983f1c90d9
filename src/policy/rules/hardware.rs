//! Which flavors and models a workload could get.

use super::{RuleResults, elsewhere, grouped};
use crate::model::catalogue::Catalogue;
use crate::model::facts::Flavor;
use crate::model::path::FieldPath;
use crate::model::placement::TERMS;
use crate::model::pod::{Layout, PodSet};
use crate::model::prose::{joined, quoted};
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;
use crate::policy::flavors::{FlavorAccess, allows_model, model_of};
use crate::policy::route::{ResourceSupply, Route};
use crate::policy::steering::{named_models, steer};

pub fn judge(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    if !context.workload.is_accelerated()
        || (policy.flavors().is_empty() && policy.models().is_empty())
    {
        return;
    }
    let catalogue = &context.snapshot.settings.accelerators;
    let already_refused = judge_named_models(context, policy, catalogue, results);
    if let Route::Unknown(need) = &context.route {
        results.skip(
            if policy.flavors().is_empty() { "allowedGPUModels" } else { "allowedFlavors" },
            need,
        );
    }
    note_waived(context, policy, catalogue, results);
    let faults = context.route.supplies().iter().filter_map(|supply| {
        let fault = fault(context, policy, supply, catalogue)?;
        // The model that the pods name is the mistake; the flavor only follows from it.
        let repeats = already_refused.contains(&supply.index)
            && (fault.code == Code::DisallowedGpuModel || fault.flavors.is_empty());
        (!repeats).then_some((fault, supply))
    });
    for (fault, supplies) in grouped(faults) {
        let Some(first) = supplies.first() else { continue };
        let problem = format!("{}{}", fault.problem, elsewhere(supplies.len()));
        let violation = results.add(fault.code, placed_by(first.set), problem, fault.fix);
        violation.warning_only(fault.is_warning_only).about(fault.flavors);
    }
}

fn placed_by(set: &PodSet) -> FieldPath {
    match set.placement.selector.is_empty() || set.layout == Layout::Runtime {
        true => set.spec_path(),
        false => set.spec_path().at("nodeSelector"),
    }
}

/// The flavors that the workload may get only by an exception.
fn note_waived(
    context: &EvalContext<'_>,
    policy: &Policy,
    catalogue: &Catalogue,
    results: &mut RuleResults,
) {
    if context.exceptions.is_empty() {
        return;
    }
    let mut noted = Vec::new();
    for supply in context.route.supplies() {
        for flavor in &supply.eligible {
            if let FlavorAccess::Waived(code, exception) =
                context.access(policy, flavor, &supply.set.placement)
                && !noted.contains(&&flavor.name)
            {
                let flavor_name = describe(flavor, code, catalogue);
                let problem =
                    format!("may get flavor {flavor_name}, which the policy does not allow.");
                results.add(code, placed_by(supply.set), problem, "").waived_by(exception);
                noted.push(&flavor.name);
            }
        }
    }
}

/// Judges selectors and affinity with no cluster facts. Returns the pod sets that it refuses.
fn judge_named_models(
    context: &EvalContext<'_>,
    policy: &Policy,
    catalogue: &Catalogue,
    results: &mut RuleResults,
) -> Vec<usize> {
    if policy.models().is_empty() {
        return Vec::new();
    }
    let sets = context.workload.pod_sets.iter().enumerate().filter(|(_, set)| set.is_accelerated());
    let mistakes = grouped(sets.flat_map(|(index, set)| {
        let named = named_models(&set.placement, catalogue).into_iter();
        named
            .filter(|(_, model)| !allows_model(policy, model))
            .map(move |(key, model)| (model, (index, set, key)))
    }));
    for (model, places) in &mistakes {
        let Some((_, set, key)) = places.first() else { continue };
        let field = match set.placement.selector.contains_key(*key) {
            _ if set.layout == Layout::Runtime => set.spec_path(),
            true => set.spec_path().at("nodeSelector").key(key),
            false => set.spec_path().at(TERMS),
        };
        let problem = format!("asks for the model {}.{}", quoted(model), elsewhere(places.len()));
        let fix = format!("Use {}.", joined(policy.models(), "or"));
        results.add(Code::DisallowedGpuModel, field, problem, fix).about([*model]);
    }
    mistakes.iter().flat_map(|(_, places)| places).map(|(index, ..)| *index).collect()
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Fault {
    code: Code,
    flavors: Vec<String>,
    problem: String,
    fix: String,
    is_warning_only: bool,
}

fn fault(
    context: &EvalContext<'_>,
    policy: &Policy,
    supply: &ResourceSupply<'_>,
    catalogue: &Catalogue,
) -> Option<Fault> {
    let mut placement = std::borrow::Cow::Borrowed(&supply.set.placement);
    if context.as_if_mutated {
        placement.to_mut().require(&steer(&[supply], &[policy], context));
    }
    let objection = |flavor: &Flavor| context.access(policy, flavor, &placement).forbidden_for();
    let eligible =
        supply.eligible.iter().filter(|flavor| !context.as_if_mutated || placement.suits(flavor));
    let (allowed, forbidden): (Vec<&Flavor>, Vec<&Flavor>) =
        eligible.partition(|f| objection(f).is_none());
    if forbidden.is_empty() && !allowed.is_empty() {
        return None;
    }

    let code = forbidden
        .iter()
        .filter_map(|flavor| objection(flavor))
        .min()
        .unwrap_or(Code::DisallowedFlavor);
    let names = joined(forbidden.iter().map(|flavor| describe(flavor, code, catalogue)), "or");
    let queue =
        context.queue.map_or("its queue".to_owned(), |name| format!("queue {}", quoted(name)));
    let problem = match (forbidden.is_empty(), allowed.is_empty()) {
        (true, _) if supply.offered.is_empty() => {
            format!("asks for {}, which {queue} does not supply.", supply.resource)
        }
        (true, _) => format!("fits no flavor of {queue}."),
        (false, true) => {
            format!("gets flavor {names} from {queue}, which the policy does not allow.")
        }
        (false, false) => {
            format!("may get flavor {names} from {queue}, and would then be rejected.")
        }
    };
    let choices: Vec<String> =
        supply.offered.iter().filter(|f| objection(f).is_none()).map(|f| how_to_get(f)).collect();
    let fix = if !choices.is_empty() {
        format!("Ask for {}.", joined(choices, "or"))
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
    Some(Fault { code, flavors, problem, fix, is_warning_only: !allowed.is_empty() })
}

fn describe(flavor: &Flavor, code: Code, catalogue: &Catalogue) -> String {
    match (code, model_of(flavor, catalogue)) {
        (Code::DisallowedGpuModel, model) => {
            format!("{} ({})", flavor.name, model.unwrap_or("model unknown"))
        }
        _ => flavor.name.clone(),
    }
}

fn how_to_get(flavor: &Flavor) -> String {
    let selector =
        flavor.node_labels.iter().map(|(key, value)| format!("nodeSelector {key}: {value}"));
    let tolerations = flavor.taints.iter().map(|taint| format!("a toleration for {}", taint.key));
    match selector.chain(tolerations).collect::<Vec<_>>().as_slice() {
        [] => flavor.name.clone(),
        needs => format!("{} ({})", flavor.name, needs.join(", ")),
    }
}
