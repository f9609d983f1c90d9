//! A budget's status, and the Events that go with a change in it.

use serde::Deserialize;
use serde_json::{Value, json};

use super::status::condition;
use super::writes::Event;
use crate::api::BUDGETS;
use crate::api::status::BudgetStatus;
use crate::cluster::client::Client;
use crate::evidence::digest;
use crate::model::amount::Amount;
use crate::policy::advice;
use crate::policy::budget::Budget;
use crate::policy::budget::balance::Balance;
use crate::policy::snapshot::Snapshot;

/// Sends the Events that are due, and returns the status to write unless the object has it.
pub async fn report(
    client: &Client,
    snapshot: &Snapshot,
    budget: &Budget,
    balance: &Balance,
    object: &Value,
) -> Option<Value> {
    // The status must describe this very spec.
    object.get("spec").filter(|spec| **spec == budget.source)?;
    let wanted = status(snapshot, budget, balance, object);
    let present = object.get("status").and_then(|status| BudgetStatus::deserialize(status).ok());
    let present = present.unwrap_or_default();
    if present == wanted {
        return None;
    }
    let before =
        Some(&present.balance).filter(|before| before.period_start == balance.period_start);
    let passed = budget.thresholds().iter().copied().filter(|percent| {
        before.and_then(|before| before.threshold_reached) < Some(*percent)
            && Some(*percent) <= wanted.balance.threshold_reached
    });
    let mut news: Vec<_> = passed
        .map(|percent| ("ThresholdReached", format!("{percent}% is spent or reserved.")))
        .collect();
    if balance.held > 0 && before.is_none_or(|before| before.held == 0) {
        news.push(("Exhausted", "Work is waiting for this budget.".to_owned()));
    }
    for (reason, what) in news {
        let (uid, limit) =
            (object.pointer("/metadata/uid"), balance.summary.as_ref().map(|s| &s.limit));
        // Once for each period and limit, however often refunds take it back below.
        let id = digest::of(&json!([uid, what, balance.period_start, limit]));
        let message = format!("{what} {}", sentence(balance));
        // Events on cluster-scoped objects live in the default namespace.
        let event = Event {
            namespace: "default",
            id: digest::short(&id),
            kind: "Warning",
            reason,
            message: &message,
        };
        let subject = json!({"apiVersion": BUDGETS.api_version, "kind": BUDGETS.kind, "name": budget.name, "uid": uid});
        event.send(client, &subject).await;
    }
    Some(json!(wanted))
}

fn status(snapshot: &Snapshot, budget: &Budget, balance: &Balance, object: &Value) -> BudgetStatus {
    if let Some(mistake) = budget.mistakes.first() {
        let ready = condition(object, "Ready", false, "MalformedBudget", mistake.to_string());
        return BudgetStatus { conditions: vec![ready], balance: Balance::default() };
    }
    let ready = match advice::budget_fault(snapshot, budget) {
        Some(fault) => condition(object, "Ready", false, "LabelNotRecorded", fault),
        None => condition(object, "Ready", true, "Valid", "The budget is in force".to_owned()),
    };
    let mut remaining =
        budget.measures.iter().filter_map(|m| m.parse(&balance.figures(*m)?.remaining));
    let (is_exhausted, reason, message) = match remaining.any(|left| left == Amount::ZERO) {
        true => (true, "NothingLeft", "All of the limit is spent or reserved"),
        false if balance.held > 0 => {
            (true, "WorkIsWaiting", "What is left is less than waiting work needs")
        }
        false => (false, "HasRoom", "New work can start"),
    };
    let exhausted = condition(object, "Exhausted", is_exhausted, reason, message.to_owned());
    BudgetStatus { conditions: vec![ready, exhausted], balance: balance.clone() }
}

fn sentence(balance: &Balance) -> String {
    let figures = balance.summary.iter().map(|s| format!("Left: {} of {}.", s.remaining, s.limit));
    let runs_out =
        balance.projected_exhaustion.map(|time| format!("At this pace it runs out at {time}."));
    let resets = balance.period_end.map(|time| format!("It resets at {time}."));
    figures.chain(runs_out).chain(resets).collect::<Vec<_>>().join(" ")
}
