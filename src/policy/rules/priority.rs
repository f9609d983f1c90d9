//! Checks the priority classes that a workload names.

use super::results::RuleResults;
use crate::model::path::FieldPath;
use crate::model::priority::{ClassKind, ClassRef};
use crate::model::prose::{joined, quoted};
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;
use crate::policy::grouping::grouped;

pub fn check(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    let (workload, allowed) = (context.workload, policy.priority_classes());
    if !allowed.is_empty() {
        // Kubernetes writes the default class into each pod that names none.
        let default = context.snapshot.facts.default_class();
        // A PriorityClass that Kueue has assigned is named by a pod, or was the default at the time.
        let assigned = workload.assigned_class.clone();
        let assigned = assigned.filter(|it| it.kind == ClassKind::WorkloadPriorityClass);
        let assigned = assigned.map(|it| (FieldPath::of("spec"), it));
        let mut named: Vec<(FieldPath, ClassRef)> =
            workload.named_classes().chain(assigned).collect();
        named
            .retain(|(_, class)| !allowed.contains(&class.name) && Some(class) != default.as_ref());
        for (name, fields) in grouped(named.iter().map(|(field, class)| (&class.name, field))) {
            let Some(field) = fields.first().copied().cloned() else { continue };
            let problem =
                format!("names the priority class {}, which is not allowed.", quoted(name));
            let fix = format!("Use {}, or name no class.", joined(allowed, "or"));
            results.add(Code::DisallowedPriorityClass, field, problem, fix).with_values([name]);
        }
    }

    let Some(applied) = context.applied_class() else { return };
    if let Some(need) = &applied.missing_fact {
        results.skip("the terms of a priority class", need).is_reported = !allowed.is_empty();
    }
    // Under a list, the class has been refused already.
    let is_unlimited = context.policies.iter().all(|it| it.priority_classes().is_empty());
    if applied.is_discount_ignored && is_unlimited && context.is_first(policy) {
        let field = workload.named_classes().next().map_or(FieldPath::of("spec"), |(it, _)| it);
        let problem = format!(
            "gives it the priority class {}, whose lower price or best-effort terms no enforcing \
             policy grants. It is limited and charged as ordinary work.",
            quoted(&applied.class.name)
        );
        let fix = "Ask an administrator to list the class in allowedPriorityClasses.";
        results.add(Code::DisallowedPriorityClass, field, problem, fix).warning_only_if(true);
    }
}
