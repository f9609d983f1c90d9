//! What a budget's status says, and whether that can still be believed.

use serde::Deserialize;
use serde_json::Value;

use crate::api::meta::{Conditions, Metadata, decode};
use crate::model::amount::Amount;
use crate::model::balance::Balance;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::budget::Budget;
use crate::policy::budget::status::PrintedBalance;
use crate::views::leader::Leader;
use crate::views::progress::Severity;

/// While work runs, the leader rewrites the status every minute.
const FROZEN_AFTER: Seconds = Seconds(180);

pub struct BudgetStatus {
    /// None before the leader has written one, and for a malformed budget.
    pub balance: Option<Balance>,
    pub written_at: Option<Time>,
    conditions: Conditions,
    generation: u64,
}

/// A budget's state in a few words, and in a sentence.
#[derive(Debug, PartialEq)]
pub struct BudgetState {
    pub label: String,
    pub severity: Severity,
    pub detail: String,
    /// Whether the status is known to be out of date, so that its figures are those of an earlier time.
    pub is_stale: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredBudget {
    metadata: StoredMetadata,
    status: StoredStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredMetadata {
    #[serde(flatten)]
    common: Metadata,
    managed_fields: Vec<ManagedFields>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagedFields {
    subresource: String,
    time: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredStatus {
    conditions: Conditions,
}

impl BudgetStatus {
    /// Returns the budget's name with its status.
    pub fn read(object: Value) -> Option<(String, Self)> {
        let balance = PrintedBalance::read(&object);
        let StoredBudget { metadata, status } = decode(object).ok()?;
        let writes = metadata.managed_fields.iter().filter(|it| it.subresource == "status");
        let (written_at, generation) =
            (writes.filter_map(|it| it.time).max(), metadata.common.generation);
        Some((
            metadata.common.name,
            Self { balance, written_at, conditions: status.conditions, generation },
        ))
    }

    pub fn state(&self, budget: &Budget, leader: &Leader, now: Time) -> BudgetState {
        let (label, severity, detail) = self.as_written(budget, now);
        match self
            .why_stale(budget, leader, now)
            .filter(|_| self.balance.is_some() && budget.errors.is_empty())
        {
            Some(cause) => BudgetState {
                detail: format!("{cause} The status last said: {label}."),
                label: "Out of date".to_owned(),
                severity: Severity::Unknown,
                is_stale: true,
            },
            None => BudgetState { label, severity, detail, is_stale: false },
        }
    }

    /// The verdict is that of the status's own conditions, so the two cannot disagree.
    fn as_written(&self, budget: &Budget, now: Time) -> (String, Severity, String) {
        if let Some(error) = budget.errors.first() {
            return ("Malformed".to_owned(), Severity::Bad, format!("{error}."));
        }
        let Some((balance, exhausted)) =
            self.balance.as_ref().zip(self.conditions.get("Exhausted"))
        else {
            return (
                "No status".to_owned(),
                Severity::Unknown,
                "gpugate has not written a status yet.".to_owned(),
            );
        };
        if let Some(fault) = self.conditions.message_if_false("Ready") {
            return ("Not ready".to_owned(), Severity::Bad, format!("{fault}."));
        }
        let effect =
            if budget.is_enforced() { "" } else { " The budget only warns, so work still starts." };
        let (overspent, said) =
            (balance.spent - balance.limit, format!("{}.{effect}", exhausted.message));
        let is_overspent = balance.measures.iter().any(|it| !it.prints_as_zero(overspent));
        let (label, severity, detail) =
            match (exhausted.reason.as_str(), balance.projected_exhaustion) {
                ("Ended", _) => ("Ended".to_owned(), Severity::Held, said),
                _ if is_overspent => {
                    let detail = format!(
                        "More than the limit is spent, by {}.{effect}",
                        balance.with_units(overspent)
                    );
                    ("Overspent".to_owned(), Severity::Bad, detail)
                }
                ("NothingLeft", _) => ("Nothing left".to_owned(), Severity::Held, said),
                _ if exhausted.is_true() => ("Too little left".to_owned(), Severity::Held, said),
                (_, Some(time)) => {
                    let detail = format!(
                        "At this period's average pace it is spent at {time}, before it resets."
                    );
                    (
                        format!("Runs out {}", time.max(now.plus(Seconds(1))).relative_to(now)),
                        Severity::Waiting,
                        detail,
                    )
                }
                (_, None) => (
                    "Has room".to_owned(),
                    Severity::Good,
                    "Something is left, and at this period's average pace it lasts.".to_owned(),
                ),
            };
        match balance.held {
            0 => (label, severity, detail),
            held => (format!("{label}, {held} held"), severity, detail),
        }
    }

    fn why_stale(&self, budget: &Budget, leader: &Leader, now: Time) -> Option<String> {
        let (balance, ready) = (self.balance.as_ref()?, self.conditions.get("Ready")?);
        let age = now.since(self.written_at.unwrap_or(now));
        if let Some(since) = leader.absent_since() {
            Some(format!("gpugate has been down for {}.", now.since(since).as_age()))
        } else if ready.observed_generation.is_some_and(|seen| seen != self.generation) {
            Some("gpugate has not seen the budget's last edit.".to_owned())
        } else if balance.period.start != budget.period(now).start {
            Some("Its figures are those of an earlier period.".to_owned())
        } else if balance.reserved != Amount::ZERO && age > FROZEN_AFTER {
            Some(format!("Work is running, and the status has not changed for {}.", age.as_age()))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use xtask::merged;

    use super::*;

    const NOW: &str = "2027-03-10T00:00:00Z";

    /// Returns the label for a budget of 10 GPU-hours whose status is patched with this.
    fn label(patch: Value, leader: &Leader) -> String {
        let conditions = json!([
            {"type": "Ready", "status": "True", "observedGeneration": 1},
            {"type": "Exhausted", "status": "False", "reason": "HasRoom"},
        ]);
        let hours = json!({"limit": "10", "spent": "1", "reserved": "2", "remaining": "7"});
        let stored = json!({
            "metadata": {"generation": 1, "managedFields": [{"subresource": "status", "time": NOW}]},
            "status": {"periodStart": "2027-03-01T00:00:00Z", "gpuHours": hours, "conditions": conditions},
        });
        let (_, status) = BudgetStatus::read(merged(stored, &patch)).unwrap();
        let budget = Budget::compile("b", &json!({"gpuHours": 10, "onExhausted": "Warn"}));
        status.state(&budget, leader, Time::parse(NOW).unwrap()).label
    }

    #[test]
    fn the_state_is_what_the_status_says() {
        let nothing_left = |spent: &str| {
            let conditions =
                json!([{"type": "Exhausted", "status": "True", "reason": "NothingLeft"}]);
            json!({"status": {"gpuHours": {"spent": spent, "remaining": "0"}, "conditions": conditions}})
        };
        let cases = [
            (json!({}), "Has room"),
            (
                json!({"status": {"projectedExhaustion": "2027-03-10T07:59:00Z"}}),
                "Runs out in 7h59m",
            ),
            (nothing_left("8"), "Nothing left"),
            (nothing_left("11"), "Overspent"),
            (json!({"status": null}), "No status"),
        ];
        for (patch, expected) in cases {
            assert_eq!(label(patch, &Leader::Unknown), expected);
        }
    }

    #[test]
    fn a_frozen_status_is_out_of_date() {
        let long_ago = json!([{"subresource": "status", "time": "2027-03-09T23:50:00Z"}]);
        let cases = [
            (json!({}), Leader::AbsentSince(Time(0))),
            (json!({"metadata": {"generation": 2}}), Leader::Unknown),
            (json!({"status": {"periodStart": "2027-02-01T00:00:00Z"}}), Leader::Unknown),
            (json!({"metadata": {"managedFields": long_ago}}), Leader::Unknown),
        ];
        for (patch, leader) in cases {
            assert_eq!(label(patch, &leader), "Out of date");
        }
    }
}
