//! The list of rules. Each file holds one family of rules behind a `check` function.
//!
//! A rule only reports violations, and reports all that it finds. The engine then decides whether
//! each one refuses or warns, from the policy's mode and from what an update may keep.
//!
//! To add a rule:
//!
//! 1. Add its field to `PolicySpec` in `spec.rs`, and run `cargo xtask generate` to update the
//!    CRDs. If the value needs parsing or validation, do that once in `compile.rs`.
//! 2. Add a `Code` in `finding.rs`. If an exception may waive it, add it to `WAIVABLE` in
//!    `exception.rs`.
//! 3. Write the rule in its family's file, or in a new file whose `check` is called from [`apply`].
//!    Report a violation with [`RuleResults::add`], and a missing fact with [`RuleResults::skip`].
//!    Give the violation its values or its amount, or an update that makes it worse is excused.
//! 4. Describe the field and the code in `docs/policies.md`, and add cases to `tests/cases/table/`.
//!
//! If the rule reads a new field of the workload, `Workload::could_worsen` must compare that field, and
//! the evidence format must record it so that a decision can be replayed.

mod ceilings;
mod hardware;
mod images;
mod labels;
mod queue;
mod quotas;
mod results;
mod wording;

pub use self::results::{RuleResults, Violation};
use super::compile::Policy;
use super::context::EvalContext;

/// Applies every rule of one policy, and then the exceptions.
pub fn apply(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    labels::check(context, policy, results);
    images::check(context, policy, results);
    hardware::check(context, policy, results);
    if !context.is_at_check() {
        queue::check(context, policy, results);
    }
    ceilings::check(context, policy, results);
    quotas::check(context, policy, results);
    results.apply_exceptions(context);
}
