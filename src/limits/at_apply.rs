//! The whole verdict at `kubectl apply`: the policies' rules, and what the limits will say.
//!
//! Nothing is charged here, and the figures are a moment old. So a misfit is only a warning, with two
//! exceptions. Work that can never fit is refused. So is more for a job that is running, because its
//! new pods would start before the check is asked, or the check would not be asked at all.

use super::Limits;
use super::budget::fit::BudgetFit;
use super::caps::CapFit;
use super::fit::FitRequest;
use super::limit::FitStatus;
use crate::model::amount::{Amount, Measure};
use crate::model::balance::Balance;
use crate::model::duration::Seconds;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::policy::budget::Budget;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::caps::has_caps;
use crate::policy::demand::Demand;
use crate::policy::engine::{self, Submission};
use crate::policy::finding::{Action, BUDGET_PREFIX, Code, Finding, Verdict};
use crate::policy::pricing;
use crate::policy::snapshot::Snapshot;

/// Returns whether [`validate`] needs the snapshot to have the GPUs in use, as it does for a
/// running job that grows under a cap.
pub fn needs_gpus_in_use(snapshot: &Snapshot, submission: &Submission<'_>) -> bool {
    submission.is_growth()
        && !submission.is_exempt(snapshot)
        && snapshot
            .matching(&submission.workload.namespace, true)
            .any(|(policy, _)| has_caps(policy))
}

/// Returns whether to let the object in, with every finding.
pub fn validate(snapshot: &Snapshot, submission: &Submission<'_>) -> Verdict {
    let mut verdict = engine::apply_rules(snapshot, submission);
    let has_limits = !snapshot.budgets().is_empty() || snapshot.in_use.is_some();
    if has_limits && submission.workload.is_accelerated() && !submission.is_exempt(snapshot) {
        add_limit_findings(snapshot, submission, &mut verdict);
    }
    verdict.drop_repeated_warnings();
    verdict
}

fn add_limit_findings(snapshot: &Snapshot, submission: &Submission<'_>, verdict: &mut Verdict) {
    let (now, is_growth) = (submission.now, submission.is_growth());
    let demand_of = |workload| {
        let mut demand = engine::demand(snapshot, &Submission { workload, ..*submission });
        // Until its flavors are known, a workload without a price may yet get one.
        if !demand.estimate.has_flavors || demand.estimate.fits_no_flavor {
            for allocation in &mut demand.estimate.allocations {
                allocation.price.get_or_insert_default();
            }
        }
        demand
    };
    let (demand, old_demand) = (demand_of(submission.workload), submission.old.map(demand_of));

    let limits = Limits::from_published(snapshot, &demand.account, now);
    let (mut caps, mut running_on) = (Vec::new(), &[][..]);
    if is_growth && let Some(old_demand) = &old_demand {
        running_on = old_demand.allocations();
        if snapshot.in_use.is_some() {
            caps = limits.caps_for(&demand.account.consumer);
        }
    }
    // The job's run is reserved already, so a longer shutdown asks only for the added time.
    let extension = match submission.added_shutdown_time() {
        Some(added) if !is_growth => {
            Some(Demand { run_time: Some(Seconds(0)), shutdown_time: added, ..demand.clone() })
        }
        _ => None,
    };
    let request = FitRequest {
        demand: extension.as_ref().unwrap_or(&demand),
        caps: &caps,
        running_on,
        start: now,
    };
    let fit = limits.fit(request);

    for cap in &fit.caps {
        // The quota rule has already refused a workload that is larger than the whole cap.
        if cap.status() == FitStatus::Short
            && demand.gpus() <= cap.cap.limit
            && let Some(policy) = snapshot.policy(&cap.cap.id.policy)
        {
            let finding = cap_is_full(cap).finding(policy.name.clone(), policy.action());
            verdict.add(finding, policy.spec.help_url.as_ref());
        }
    }

    for budget in snapshot.budgets_for(&demand.account) {
        let size =
            |demand: &Demand| budget.rate(demand.allocations()).times(demand.reserved_time().0);
        let added = size(&demand) - old_demand.as_ref().map(size).unwrap_or_default();
        if added == Amount::ZERO || now < budget.start {
            continue;
        }
        let budget_fit = fit.budgets.iter().find(|fit| fit.budget == budget.name);
        let problem = match (budget_fit, snapshot.current_balance(budget, now)) {
            (None, _) => budget.errors.first().map(invalid_budget),
            (Some(fit), _) if fit.status == FitStatus::Unpriced => Some(unpriced(fit, &demand)),
            (Some(fit), _) if fit.status == FitStatus::Never => Some(never_fits(fit, &demand)),
            (Some(_), None) => None,
            (Some(fit), Some(balance)) if fit.status == FitStatus::Fits => {
                passes_threshold(budget, fit, balance, &demand, &snapshot.settings.currency)
            }
            (Some(fit), Some(balance)) => Some(exhausted(fit, balance, &demand, submission)),
        };
        let Some(problem) = problem else { continue };
        let action =
            if problem.refuses && budget.is_enforced() { Action::Deny } else { Action::Warn };
        verdict.findings.push(problem.finding(format!("{BUDGET_PREFIX}{}", budget.name), action));
    }
}

/// What a limit has to say about a workload.
struct Problem {
    code: Code,
    /// The rest of a sentence that starts with the field `spec`.
    text: String,
    fix: String,
    /// Whether a limit that is enforced refuses the workload for this. Otherwise it only warns.
    refuses: bool,
}

impl Problem {
    fn finding(self, policy: String, action: Action) -> Finding {
        let field = FieldPath::of("spec");
        let message = format!("{field} {}", self.text);
        Finding {
            code: self.code,
            action,
            policy,
            field,
            message,
            fix: self.fix,
            exception: None,
            rule: None,
        }
    }
}

fn cap_is_full(fit: &CapFit) -> Problem {
    let CapFit { cap, used, asked, .. } = fit;
    Problem {
        code: cap.id.scope.over_quota_code(),
        text: format!(
            "adds {}, and {} has no room: used {used}, asked {asked}, limit {}.",
            asked.counted(),
            cap.id,
            cap.limit
        ),
        fix: "Make this change when there is room.".to_owned(),
        refuses: true,
    }
}

fn invalid_budget(error: &impl std::fmt::Display) -> Problem {
    Problem {
        code: Code::MalformedPolicy,
        text: format!("cannot be judged, because the budget's {error}."),
        fix: "Ask an administrator to fix it.".to_owned(),
        refuses: true,
    }
}

fn unpriced(fit: &BudgetFit, demand: &Demand) -> Problem {
    Problem {
        code: Code::Undecidable,
        text: format!(
            "cannot be charged to budget {}: its GPUs have no valid price.",
            quoted(&fit.budget)
        ),
        fix: pricing::how_to_set_a_price(&demand.estimate),
        refuses: true,
    }
}

fn never_fits(fit: &BudgetFit, demand: &Demand) -> Problem {
    Problem {
        code: Code::OverBudget,
        text: format!(
            "would use {} in one period, and all of budget {} is {}.",
            share(fit.asked, fit.measure, &fit.unit, demand),
            quoted(&fit.budget),
            fit.measure.show(fit.limit),
        ),
        fix: "Use fewer or cheaper GPUs or a shorter run time, or ask for a grant.".to_owned(),
        // A cost is no ground for a refusal while the price is only a default.
        refuses: fit.measure == Measure::Hours || demand.estimate.has_flavors,
    }
}

fn exhausted(
    fit: &BudgetFit,
    balance: &Balance,
    demand: &Demand,
    submission: &Submission<'_>,
) -> Problem {
    let is_later_period = match fit.past_end {
        Some(end) => end != balance.period.start,
        None => fit.resets_at != balance.resets_at(),
    };
    let text = if let Some(end) = fit.past_end {
        format!("would run after {end}, the end of budget {}.", quoted(&fit.budget))
    } else if is_later_period {
        format!(
            "would reserve {} in a later period, for which budget {} has {}.",
            share(fit.asked_in_period, fit.measure, &fit.unit, demand),
            quoted(&fit.budget),
            fit.measure.show(fit.limit),
        )
    } else {
        reservation_text(fit, balance, fit.measure, &fit.unit, demand)
    };
    // A growing job's added GPUs are counted for its whole run time, of which some has passed. So it
    // may never reach a later period, and only the present one can refuse it.
    let is_growth = submission.is_growth() || submission.added_shutdown_time().is_some();
    // A swap of class is refused all the same, because the check would stop a job that did not fit.
    let refuses = (is_growth && !is_later_period) || submission.swaps_class();
    let fix = match fit.on_exhausted {
        OnExhausted::Warn => "It will run, and overdraw the budget.",
        _ if refuses => "Make this change when the budget has room.",
        _ if is_growth => "It will overdraw the budget if it runs that long.",
        OnExhausted::Deny => "It will be rejected unless the budget has room by then.",
        _ if fit.past_end.is_some() => "It will wait until the budget is extended or deleted.",
        _ => "It will wait until the budget has room.",
    };
    Problem { code: Code::BudgetExhausted, text, fix: fix.to_owned(), refuses }
}

/// Returns a warning if the workload leaves the budget at one of its `warnAtPercent` or above.
fn passes_threshold(
    budget: &Budget,
    fit: &BudgetFit,
    balance: &Balance,
    demand: &Demand,
    currency: &str,
) -> Option<Problem> {
    let used_after = fit.used + fit.asked_in_period;
    budget.measures.iter().find_map(|measure| {
        let percent = budget.threshold_reached(*measure, used_after, fit.limit)?;
        Some(Problem {
            code: Code::BudgetThreshold,
            text: reservation_text(fit, balance, *measure, measure.unit(currency), demand),
            fix: format!("That takes it to {percent}% or more."),
            refuses: false,
        })
    })
}

/// Formats what the demand would take of a budget. A cost names the price factor that is in it.
fn share(amount: Amount, measure: Measure, unit: &str, demand: &Demand) -> String {
    let factor =
        if measure == Measure::Cost { demand.estimate.factor_note() } else { String::new() };
    format!("{} {unit}{factor}", measure.show(amount))
}

fn reservation_text(
    fit: &BudgetFit,
    balance: &Balance,
    measure: Measure,
    unit: &str,
    demand: &Demand,
) -> String {
    let resets = balance.resets_at().map(|end| format!(" It resets at {end}.")).unwrap_or_default();
    format!(
        "would reserve {}, and budget {} has {} of {} left.{resets}",
        share(fit.asked_in_period, measure, unit, demand),
        quoted(&fit.budget),
        measure.show(balance.remaining),
        measure.show(balance.limit),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use xtask::{merged, samples};

    use super::*;
    use crate::model::account::Consumer;
    use crate::model::gpus::Gpus;
    use crate::model::json::Json;
    use crate::model::keys;
    use crate::model::time::Time;
    use crate::policy::tests::snapshot;

    /// Returns the codes that refuse an update of a running, queued RayJob from 2 GPUs to `gpus`.
    fn refusals(snapshot: &Snapshot, gpus: u64, spec: Value) -> Vec<Code> {
        let labels = json!({keys::QUEUE: "gpu", keys::MAX_EXEC_TIME: "3600"});
        let read = |gpus, spec: Value| {
            let metadata = json!({"name": "x", "labels": labels});
            let job = samples::workload("RayJob", &metadata, &samples::template("x", gpus));
            let kind = snapshot.settings.catalogue.kind("ray.io", "RayJob").unwrap();
            let job = merged(job, &json!({"spec": spec}));
            kind.read(&Json::of(&job), snapshot.context("ml")).unwrap()
        };
        let submission = Submission {
            workload: &read(gpus, spec),
            old: Some(&read(2, json!({}))),
            update: Default::default(),
            requester: Some("alice"),
            user_info: None,
            owner_role: None,
            now: Time::parse("2027-03-10T01:00:00Z").unwrap(),
            traceparent: None,
        };
        let mut snapshot = snapshot.clone();
        if needs_gpus_in_use(&snapshot, &submission) {
            let consumer = Consumer { namespace: "ml".to_owned(), team: None, user: None };
            snapshot = snapshot.with_gpus_in_use(vec![(consumer, Gpus::whole(6))]);
        }
        validate(&snapshot, &submission).with_action(Action::Deny).map(|f| f.code).collect()
    }

    #[test]
    fn a_running_job_grows_only_into_the_room_under_its_cap() {
        let policy = samples::policy("p", &json!({"namespaceGPUQuota": {"*": 8}}));
        let snapshot = snapshot(&Value::Null, &[policy]);
        assert_eq!(refusals(&snapshot, 4, json!({})), []);
        assert_eq!(refusals(&snapshot, 5, json!({})), [Code::OverNamespaceQuota]);
        // A job that is suspended by the same update waits for the check instead.
        assert_eq!(refusals(&snapshot, 5, json!({"suspend": true})), []);
    }

    #[test]
    fn a_running_job_raises_its_ttl_only_within_its_budget() {
        let status = json!({
            "periodStart": "2027-03-10T00:00:00Z", "periodEnd": "2027-03-11T00:00:00Z",
            "gpuHours": {"limit": "20", "spent": "14", "reserved": "2", "remaining": "4"},
        });
        let budget = samples::budget("b", &json!({"period": "Daily", "gpuHours": 20}));
        let snapshot = snapshot(&Value::Null, &[merged(budget, &json!({"status": status}))]);
        let with_ttl = |ttl: u64| refusals(&snapshot, 2, json!({"ttlSecondsAfterFinished": ttl}));
        assert_eq!(with_ttl(7200), []);
        assert_eq!(with_ttl(7300), [Code::BudgetExhausted]);
    }
}
