//! Which waiting jobs a change of configuration would reject, for the administrator who applies it.

use std::sync::Arc;

use super::annotation::DecisionAnnotation;
use super::decision::{Decision, LimitState, Outcome, decide};
use super::evaluation::Evaluation;
use crate::limits::Limits;
use crate::limits::planner::JobName;
use crate::model::balance::Balance;
use crate::model::facts::MissingFact;
use crate::model::kueue::KueueWorkload;
use crate::model::pod::PodSet;
use crate::model::prose::{counted, joined};
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::pricing::UnreadablePrice;
use crate::policy::snapshot::Snapshot;

const MAX_NAMED_JOBS: usize = 3;

/// The Workloads that have yet to start.
#[derive(Default)]
pub struct WaitingWork {
    /// Each with its job, if it has one.
    pub read: Vec<(KueueWorkload, Option<Workload>)>,
    /// Whether there may be more, which were too many or could not be read in time.
    pub is_partial: bool,
}

/// Returns whether the Workload waits for a decision, for room or for quota.
pub fn is_waiting(workload: &KueueWorkload) -> bool {
    workload.finished.is_none()
        && !workload.is_running()
        && (workload.is_active || workload.is_held())
        && workload.pod_sets.iter().any(PodSet::is_accelerated)
}

/// Returns the warnings for a change from `before` to `after`. Both have the GPUs in use.
pub fn warnings(
    before: &Snapshot,
    after: &Snapshot,
    work: &WaitingWork,
    names_jobs: bool,
    now: Time,
) -> Vec<String> {
    let known = UnreadablePrice::all_in(&before.facts);
    let unreadable = UnreadablePrice::all_in(&after.facts);
    let unreadable = unreadable.iter().filter(|price| !known.contains(price));
    let mut warnings: Vec<String> = unreadable.map(UnreadablePrice::with_effect).collect();

    let after = with_new_limits(before, after, now);
    let [before, after] = [before, &after].map(|it| Limits::all_from_published(it, now));
    let (mut rejected, mut is_partial) = (Vec::new(), work.is_partial);
    for (workload, job) in &work.read {
        let rejection = |limits| rejection(workload, job.as_ref(), limits, now);
        match rejection(&after) {
            Ok(Some(new)) if !matches!(rejection(&before), Ok(Some(_))) => rejected.push(new),
            Ok(_) => {}
            Err(_) => is_partial = true,
        }
    }
    if let Some((_, first)) = rejected.first() {
        let mut names: Vec<String> =
            rejected.iter().take(MAX_NAMED_JOBS).map(|(job, _)| job.to_string()).collect();
        if rejected.len() > names.len() {
            names.push(format!("{} more", rejected.len() - names.len()));
        }
        let names = if names_jobs { format!(": {}", joined(&names, "and")) } else { String::new() };
        let code = first.code.map(|code| format!(" ({code})")).unwrap_or_default();
        warnings.push(format!(
            "This change would reject {}{code}{names}. Waiting work is held for {} (policyGracePeriod) \
             first, so undoing the change in that time rejects none.",
            counted(rejected.len(), "waiting job"),
            after.snapshot().settings.policy_grace_period
        ));
    }
    if is_partial {
        warnings.push(format!(
            "gpugate tried this change on {}, and there may be more that it would reject.",
            counted(work.read.len(), "waiting job")
        ));
    }
    warnings
}

/// Returns the decision that the Workload would get once any grace period is over, if that is a DENY.
fn rejection(
    workload: &KueueWorkload,
    job: Option<&Workload>,
    limits: &Limits,
    now: Time,
) -> Result<Option<(JobName, Decision)>, MissingFact> {
    let last = DecisionAnnotation::on(workload);
    let evaluation = Evaluation::of(workload, job, last.as_ref(), limits.snapshot(), limits)?;
    if evaluation.is_out_of_scope {
        return Ok(None);
    }
    let state = evaluation.limit_state(workload, limits, limits.fit(evaluation.request(now)));
    let state = LimitState { is_past_grace: true, ..state };
    let decision = decide(&state, &evaluation.verdict, &workload.namespace);
    Ok((decision.outcome == Outcome::Deny).then_some((evaluation.name, decision)))
}

/// Returns `after` with the balances that the leader would publish. An edited budget's status still
/// shows its old limit.
fn with_new_limits(before: &Snapshot, after: &Snapshot, now: Time) -> Snapshot {
    let mut balances = (*before.balances).clone();
    for new in after.budgets() {
        let old = before.budgets().iter().find(|old| old.name == new.name);
        let Some((old, balance)) = old.zip(balances.get_mut(&new.name)) else { continue };
        let [from, to] = [old, new].map(|budget| budget.base_at(now) + budget.grants_in_force(now));
        let limit = balance.limit + to - from;
        let remaining = limit - balance.spent - balance.reserved;
        if from != to {
            *balance = Arc::new(Balance { limit, remaining, ..(**balance).clone() });
        }
    }
    let mut after = after.clone();
    after.balances = Arc::new(balances);
    after
}
