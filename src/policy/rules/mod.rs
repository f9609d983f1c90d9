//! The list of rules. Each file holds one family of rules behind a `check` function.
//!
//! A rule only reports violations, and reports all that it finds. The engine then decides whether
//! each one refuses or warns, from the policy's mode and from what an update may keep.
//!
//! `docs/architecture.md` says how to add a rule.

mod ceilings;
mod edits;
mod grace_periods;
mod hardware;
mod house;
mod images;
mod labels;
mod priority;
mod queue;
mod quotas;
mod results;
mod runnable;
mod starts;
mod wording;

pub use self::results::{Excuses, RuleResults, Violation};
pub use self::starts::{parent_job, resume_to_undo};
pub use self::wording::elsewhere;
use super::compile::Policy;
use super::context::EvalContext;

/// Applies every rule of one policy, and then the exceptions.
pub fn apply(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    labels::check(context, policy, results);
    images::check(context, policy, results);
    hardware::check(context, policy, results);
    priority::check(context, policy, results);
    if !context.is_at_check() {
        if edits::check(context, policy, results) == edits::Queueable::Yes {
            queue::check(context, policy, results);
        }
        runnable::check(context, policy, results);
        queue::check_size(context, policy, results);
        starts::check(context, policy, results);
        grace_periods::check(context, results);
    }
    ceilings::check(context, policy, results);
    quotas::check(context, policy, results);
    house::check(context, policy, results);
    results.apply_exceptions(context);
}
