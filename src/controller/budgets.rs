//! A budget's status, and the Events that go with a change in it.

use serde_json::{Value, json};

use super::conditions::ConditionStatus::{False, True};
use super::conditions::Observed;
use super::events::{self, EventType, Notice};
use crate::api::BUDGETS;
use crate::api::status::BudgetStatus;
use crate::cluster::client::Client;
use crate::evidence::digest;
use crate::model::balance::Balance;
use crate::policy::budget::Budget;
use crate::policy::budget::status::PrintedBalance;
use crate::policy::snapshot::Snapshot;
use crate::policy::warnings;

/// Sends the Events that a new balance calls for, and returns the status to write. Returns None if the
/// status is up to date.
pub async fn report(
    client: &Client,
    snapshot: &Snapshot,
    budget: &Budget,
    balance: &Balance,
    object: &Observed,
) -> Option<Value> {
    if !object.has_spec(&budget.source) {
        return None;
    }
    let wanted = status(snapshot, budget, balance, object);
    let current: BudgetStatus = object.status();
    if current == wanted {
        return None;
    }
    let uid = &object.metadata.uid;
    let limit = balance.with_units(balance.limit);
    for Alert { reason, headline } in alerts(budget, &current.balance, balance) {
        // The id makes each alert appear once for each period and limit, even if refunds take the
        // budget back under a threshold and it passes it again.
        let id = digest::of(&json!([uid, headline, balance.period.start, limit]));
        let message = format!("{headline} {}", describe(balance));
        let notice = Notice {
            id: digest::short(&id),
            event_type: EventType::Warning,
            reason,
            message: &message,
        };
        events::send(client, events::reference(BUDGETS, &budget.name, uid), notice).await;
    }
    Some(json!(wanted))
}

/// Something in a new balance that deserves an Event.
struct Alert {
    reason: &'static str,
    headline: String,
}

/// The thresholds that were passed between two balances, and whether work has begun to wait.
fn alerts(budget: &Budget, old: &PrintedBalance, new: &Balance) -> Vec<Alert> {
    // A new period starts from nothing.
    let blank = PrintedBalance::default();
    let old = if old.period_start == Some(new.period.start) { old } else { &blank };
    let mut alerts = Vec::new();
    // An invalid budget's status shows no figures, so it has no thresholds to pass.
    let thresholds = if budget.errors.is_empty() { budget.thresholds() } else { &[] };
    for &percent in thresholds {
        if old.threshold_reached < Some(percent) && Some(percent) <= new.threshold_reached {
            let headline = format!("{percent}% is spent or reserved.");
            alerts.push(Alert { reason: "ThresholdReached", headline });
        }
    }
    if old.held == 0 && new.held > 0 {
        let headline = "Work is waiting for this budget.".to_owned();
        alerts.push(Alert { reason: "Exhausted", headline });
    }
    alerts
}

fn status(
    snapshot: &Snapshot,
    budget: &Budget,
    balance: &Balance,
    object: &Observed,
) -> BudgetStatus {
    if let Some(error) = budget.errors.first() {
        let ready = object.condition("Ready", False, "MalformedBudget", error.to_string());
        return BudgetStatus { conditions: vec![ready], balance: PrintedBalance::default() };
    }
    let ready = match warnings::unrecorded_label(snapshot, budget) {
        Some(fault) => object.condition("Ready", False, "LabelNotRecorded", fault),
        None => object.condition("Ready", True, "Valid", "The budget is in force".to_owned()),
    };
    let (status, reason, message) = if budget.has_ended(balance.period.start) {
        (True, "Ended", "The budget has ended. Move spec.end or delete it to let its work start")
    } else if balance.is_exhausted() {
        (True, "NothingLeft", "All of the limit is spent or reserved")
    } else if balance.held > 0 {
        (True, "WorkIsWaiting", "What is left is less than waiting work needs")
    } else {
        (False, "HasRoom", "New work can start")
    };
    let exhausted = object.condition("Exhausted", status, reason, message.to_owned());
    BudgetStatus { conditions: vec![ready, exhausted], balance: PrintedBalance::of(balance) }
}

/// Says what is left, when it will run out, and when it resets.
fn describe(balance: &Balance) -> String {
    let left = format!(
        "Left: {} of {}.",
        balance.with_units(balance.remaining),
        balance.with_units(balance.limit)
    );
    let runs_out =
        balance.projected_exhaustion.map(|time| format!("At this pace it runs out at {time}."));
    let resets = balance.resets_at().map(|time| format!("It resets at {time}."));
    [left].into_iter().chain(runs_out).chain(resets).collect::<Vec<_>>().join(" ")
}
