//! Which priority class Kueue gives a workload, and which of the class's terms apply to it.

use super::compile::Policy;
use super::context::EvalContext;
use crate::model::facts::{Facts, MissingFact};
use crate::model::priority::{ClassRef, ClassTerms, PriceFactor, PriorityClass};
use crate::model::workload::Workload;

/// A workload's priority class, under the policies that match the workload.
pub struct AppliedClass {
    pub class: ClassRef,
    pub terms: ClassTerms,
    /// Whether the class has a price factor that cannot be read. The workload then has no price.
    pub has_unreadable_factor: bool,
    /// Whether the class is best-effort or cheaper, and no enforcing policy lists it.
    pub is_discount_ignored: bool,
    /// The class, if it has yet to be read. Until then the terms are those of ordinary work.
    pub missing_fact: Option<MissingFact>,
}

/// Returns the class that Kueue has given the workload or, before that, the one that it would give.
pub fn class_of(workload: &Workload, facts: &Facts, is_at_check: bool) -> Option<ClassRef> {
    if is_at_check {
        return workload.assigned_class.clone();
    }
    workload.named_classes().next().map(|(_, class)| class).or_else(|| facts.default_class())
}

impl EvalContext<'_> {
    pub fn applied_class(&self) -> Option<AppliedClass> {
        let class = class_of(self.workload, &self.snapshot.facts, self.is_at_check())?;
        Some(self.apply_class(class))
    }

    /// Returns the terms that the workload would have in this class.
    pub fn apply_class(&self, class: ClassRef) -> AppliedClass {
        let facts = &self.snapshot.facts;
        let (lookup, ordinary) =
            (facts.classes(class.kind).get(&class.name), PriorityClass::default());
        let object = lookup.clone().ok().flatten().unwrap_or(&ordinary);
        // Any tenant can name any class, so only an administrator's list makes one cheaper.
        let lists_it = |it: &&Policy| it.enforces() && it.priority_classes().contains(&class.name);
        let is_listed = self.policies.iter().any(lists_it);
        let factor = object.price_factor().unwrap_or(PriceFactor::ONE);
        AppliedClass {
            terms: ClassTerms {
                name: class.name.clone(),
                price_factor: if is_listed { factor } else { factor.max(PriceFactor::ONE) },
                is_best_effort: is_listed && object.is_best_effort(),
            },
            has_unreadable_factor: object.price_factor().is_none(),
            is_discount_ignored: !is_listed && object.is_discounted(),
            missing_fact: lookup.err(),
            class,
        }
    }

    pub fn is_best_effort(&self) -> bool {
        self.applied_class().is_some_and(|applied| applied.terms.is_best_effort)
    }
}
