//! What budgets will make of a workload, as far as can be told at `kubectl apply`.
//!
//! Nothing is charged here, and the balance is a moment old, so only what can never fit is refused.

use super::Budget;
use super::balance::Balance;
use super::spec::OnExhausted;
use crate::model::amount::{Amount, Measure};
use crate::model::keys;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::model::time::Time;
use crate::policy::assess::Demand;
use crate::policy::finding::{Action, BUDGET_PREFIX, Code, Finding};
use crate::policy::snapshot::Snapshot;

/// A workload at the door.
pub struct Arrival {
    pub demand: Demand,
    /// What the object asked for until this update.
    pub before: Option<Demand>,
    /// An elastic scale-up, which the check could hold only by stopping the whole job.
    pub is_growth: bool,
    pub now: Time,
}

pub fn findings(snapshot: &Snapshot, arrival: &Arrival) -> Vec<Finding> {
    let (demand, now, currency) = (&arrival.demand, arrival.now, &snapshot.settings.currency);
    let finding = |budget: &Budget| {
        let size = |demand: &Demand| budget.rate(&demand.shares).times(demand.length().0);
        let added = size(demand) - arrival.before.as_ref().map(size).unwrap_or_default();
        if added == Amount::ZERO || now < budget.start {
            return None;
        }
        let (code, problem, fix) = refusal(budget, demand, currency, now).or_else(|| {
            let balance = snapshot.balances.get(&budget.name)?;
            let is_current = balance.period_start == Some(budget.period(now).start);
            warning(budget, Some(balance).filter(|_| is_current)?, arrival, currency)
        })?;
        let refuses = match code {
            Code::BudgetThreshold => false,
            Code::BudgetExhausted => arrival.is_growth,
            _ => true,
        };
        let action = if refuses && budget.binds() { Action::Deny } else { Action::Warn };
        let (policy, field) = (format!("{BUDGET_PREFIX}{}", budget.name), FieldPath::of("spec"));
        Some(Finding {
            code,
            action,
            policy,
            message: format!("{field} {problem}"),
            field,
            fix,
            exception: None,
        })
    };
    snapshot.budgets_for(&demand.account).filter_map(|budget| finding(budget)).collect()
}

type Fault = (Code, String, String);

fn refusal(budget: &Budget, demand: &Demand, currency: &str, now: Time) -> Option<Fault> {
    let name = quoted(&budget.name);
    if let Some(mistake) = budget.mistakes.first() {
        let problem = format!("cannot be judged, because the budget's {mistake}.");
        return Some((
            Code::MalformedPolicy,
            problem,
            "Ask an administrator to mend it.".to_owned(),
        ));
    }
    if budget.lacks_price(&demand.shares) && demand.is_routed {
        let problem = format!("cannot be charged to budget {name}: its GPUs have no valid price.");
        let fix = format!(
            "Ask an administrator to set defaultGPUHourPrice, or {} on the flavor.",
            keys::GPU_HOUR_PRICE
        );
        return Some((Code::Undecidable, problem, fix));
    }
    let (measure, asked, whole) =
        budget.never_fits(budget.rate(&demand.shares), demand.length(), now)?;
    let problem = format!(
        "would use {} {} in one period, and all of budget {name} is {}.",
        measure.show(asked),
        measure.unit(currency),
        measure.show(whole),
    );
    (measure == Measure::Hours || demand.is_routed).then(|| {
        (
            Code::OverBudget,
            problem,
            "Use fewer GPUs or a shorter run time, or ask for a grant.".to_owned(),
        )
    })
}

fn warning(budget: &Budget, balance: &Balance, arrival: &Arrival, currency: &str) -> Option<Fault> {
    let Arrival { demand, before, is_growth, now } = arrival;
    let running = before.iter().filter(|_| *is_growth).map(|before| budget.rate(&before.shares));
    let rate = budget.rate(&demand.shares) - running.sum();
    let asked = rate.times(demand.length().min(budget.period(*now).end.since(*now)).0);
    let resets = balance.period_end.map(|end| format!(" It resets at {end}.")).unwrap_or_default();
    let about = |measure: &Measure| {
        let figures = balance.figures(*measure)?;
        let (limit, remaining) =
            (measure.parse(&figures.limit)?, measure.parse(&figures.remaining)?);
        let problem = format!(
            "would reserve {} {}, and budget {} has {} of {} left.{resets}",
            measure.show(asked),
            measure.unit(currency),
            quoted(&budget.name),
            figures.remaining,
            figures.limit,
        );
        if measure.of(asked) > measure.of(remaining) || balance.held > 0 {
            let fix = match budget.spec.on_exhausted {
                OnExhausted::Warn => "It will run, and overdraw the budget.",
                _ if *is_growth => "Scale up when the budget has room.",
                OnExhausted::Deny => "It will be rejected unless the budget has room by then.",
                _ if balance.held > 0 => "It will wait behind other work that the budget holds.",
                _ => "It will wait until the budget has room.",
            };
            return Some((Code::BudgetExhausted, problem, fix.to_owned()));
        }
        let after = limit - remaining + asked;
        let is_passed = |percent: &&u32| measure.of(after) >= measure.of(limit.percent(**percent));
        let percent = budget.thresholds().iter().filter(is_passed).max()?;
        Some((Code::BudgetThreshold, problem, format!("That takes it to {percent}% or more.")))
    };
    budget.measures.iter().filter_map(about).min_by_key(|(code, ..)| *code)
}
