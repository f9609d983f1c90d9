//! What a namespace's jobs may use, from its queues and its enforcing policies.

use std::collections::{BTreeMap, BTreeSet};

use super::status::{Ceilings, ClassPrice, FlavorPrice, QueueTerms, Terms};
use crate::model::image::Registry;
use crate::model::keys;
use crate::model::queues::ClusterQueue;
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::demand::FlavorTerms;
use crate::policy::finding::Code;
use crate::policy::flavors::model_of;

/// `context` is a namespace's, and `queues` are the names of its LocalQueues.
pub fn of(context: &EvalContext<'_>, queues: &BTreeSet<String>) -> Terms {
    let default = context.policies.iter().find_map(|it| it.spec.queue.as_ref()?.default.as_deref());
    let min_gpus = |name: &String| {
        let mut rules = context
            .policies
            .iter()
            .filter_map(|it| it.spec.queue.as_ref()?.rules.as_ref())
            .flatten();
        let by_size =
            rules.find(|it| it.queue == *name && it.kinds.is_none() && it.labels.is_none());
        by_size?.min_gpus
    };
    let mut flavors = BTreeMap::new();
    let queues = queues.iter().map(|name| QueueTerms {
        default: name == default.unwrap_or("default"),
        min_gpus: min_gpus(name),
        ..queue_terms(context, name, &mut flavors)
    });
    let queues: Vec<QueueTerms> = queues.collect();
    let is_allowed =
        |flavor: &FlavorPrice| queues.iter().any(|it| it.flavors.contains(&flavor.name));
    let (flavors, disallowed_flavors) = flavors.into_values().partition(is_allowed);
    let required: BTreeSet<&String> = enforcing(context)
        .flat_map(Policy::required_labels)
        .filter(|key| context.exception_for(Code::MissingRequiredLabel, Some(key)).is_none())
        .collect();
    Terms {
        queues,
        flavors,
        disallowed_flavors,
        priority_classes: priority_classes(context),
        registries: registries(context),
        required_labels: required.into_iter().cloned().collect(),
        labels: context.account().labels,
        ceilings: ceilings(context),
        default_run_time: context.run_time().ok().flatten().map(|it| it.seconds.to_string()),
    }
}

fn enforcing<'a>(context: &EvalContext<'a>) -> impl Iterator<Item = &'a Policy> {
    context.policies.iter().copied().filter(|policy| policy.enforces())
}

/// Describes one LocalQueue, and adds its GPU flavors to `flavors`.
fn queue_terms(
    context: &EvalContext<'_>,
    name: &str,
    flavors: &mut BTreeMap<String, FlavorPrice>,
) -> QueueTerms {
    let mut terms = QueueTerms { name: name.to_owned(), ..QueueTerms::default() };
    let (facts, catalogue) = (&context.snapshot.facts, &context.snapshot.settings.catalogue);
    let with_problem =
        |terms, problem: &str| QueueTerms { problem: Some(problem.to_owned()), ..terms };
    let Some((local, cluster)) = facts.queues_behind(&context.workload.namespace, name) else {
        return with_problem(terms, "its ClusterQueue does not exist");
    };
    if !admits_namespace(context, cluster) {
        return with_problem(terms, "its ClusterQueue does not admit this namespace");
    }
    for group in &cluster.groups {
        let resources = group.resources.iter().filter(|it| catalogue.is_queue_accelerator(it));
        let resources: Vec<&String> = resources.collect();
        let known = group.flavors.iter().filter_map(|name| facts.flavors.get(name).ok()?);
        for flavor in known.filter(|_| !resources.is_empty()) {
            let FlavorTerms { is_allowed, price } = FlavorTerms::under(context, flavor);
            let names = if is_allowed { &mut terms.flavors } else { &mut terms.disallowed_flavors };
            names.push(flavor.name.clone());
            let listed = flavors.entry(flavor.name.clone()).or_insert_with(|| FlavorPrice {
                name: flavor.name.clone(),
                model: model_of(flavor, catalogue).map(str::to_owned),
                price: price.filter(|_| is_allowed).map(|price| price.to_string()),
                resources: Vec::new(),
                node_labels: flavor.node_labels.clone(),
            });
            listed.resources.extend(resources.iter().copied().cloned());
            listed.resources.sort();
            listed.resources.dedup();
        }
    }
    if local.is_stopped || cluster.is_stopped {
        with_problem(terms, QueueTerms::STOPPED)
    } else if cluster.is_inactive {
        with_problem(terms, "its ClusterQueue is inactive")
    } else {
        terms
    }
}

fn admits_namespace(context: &EvalContext<'_>, queue: &ClusterQueue) -> bool {
    let label = |key: &str| match key {
        keys::NAMESPACE_NAME => Some(context.workload.namespace.as_str()),
        _ => context.namespace.clone().ok()??.labels.get(key).map(String::as_str),
    };
    queue.namespace_selector.as_ref().is_some_and(|selector| selector.matches(label))
}

fn priority_classes(context: &EvalContext<'_>) -> Vec<ClassPrice> {
    let is_allowed = |name: &String| {
        let lists_it =
            |it: &Policy| it.priority_classes().is_empty() || it.priority_classes().contains(name);
        enforcing(context).all(lists_it)
            || context.exception_for(Code::DisallowedPriorityClass, Some(name)).is_some()
    };
    // Kubernetes' own two classes are for the control plane.
    let classes = context.snapshot.facts.all_classes().map(|(class, _)| class);
    let classes: BTreeSet<_> =
        classes.filter(|it| !it.name.starts_with("system-") && is_allowed(&it.name)).collect();
    let priced = classes.into_iter().map(|class| {
        let applied = context.apply_class(class);
        ClassPrice {
            name: applied.class.name,
            kind: applied.class.kind.name().to_owned(),
            price_factor: (!applied.has_unreadable_factor)
                .then(|| applied.terms.price_factor.to_string()),
            best_effort: applied.terms.is_best_effort,
        }
    });
    priced.collect()
}

/// Returns the entries that every policy allows, and those that an exception adds.
fn registries(context: &EvalContext<'_>) -> Option<Vec<String>> {
    let code = Code::DisallowedImageRegistry;
    let lists: Vec<&Vec<Registry>> =
        enforcing(context).map(|policy| &policy.registries).filter(|it| !it.is_empty()).collect();
    if lists.is_empty() || context.exception_for(code, None).is_some() {
        return None;
    }
    let is_in_all =
        |entry: &&Registry| lists.iter().all(|list| list.iter().any(|it| it.includes(entry)));
    let common = lists.iter().copied().flatten().filter(is_in_all).map(ToString::to_string);
    let exceptions = context.exceptions.iter().filter(|it| it.spec.codes.contains(&code));
    let values = exceptions.flat_map(|exception| exception.spec.values.iter().flatten());
    let waived = values.filter_map(|value| Some(Registry::parse(value).ok()?.to_string()));
    Some(common.chain(waived).collect::<BTreeSet<_>>().into_iter().collect())
}

fn ceilings(context: &EvalContext<'_>) -> Ceilings {
    let unless_waived =
        |code| enforcing(context).filter(move |_| context.exception_for(code, None).is_none());
    let gpu_times = unless_waived(Code::OverGpuHours).filter_map(|it| it.max_gpu_time);
    let run_times = unless_waived(Code::OverRunTime).filter_map(|it| it.max_run_time);
    Ceilings {
        gpus: unless_waived(Code::OverWorkloadGpus)
            .filter_map(|it| it.spec.max_gpus_per_workload)
            .min(),
        gpu_hours: gpu_times.min().map(|time| time.to_string()),
        cost: enforcing(context).filter_map(|it| it.max_cost).min().map(|cost| cost.to_string()),
        run_time: run_times.min().map(|time| time.to_string()),
    }
}
