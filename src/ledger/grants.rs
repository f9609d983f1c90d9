//! What the ledger remembers of a budget, because the budget's spec does not say it.

use crate::model::time::Time;
use crate::policy::budget::{Budget, Grant};

/// When a budget and each of its grants were first seen. The history outlasts the GPUBudget, so
/// deleting and re-creating a budget gains and loses nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct GrantHistory {
    /// When the budget was first seen. A period before that leaves nothing to carry over.
    pub first_seen: Time,
    /// The grants, soonest expiry first. Expired and removed ones stay, since what they paid for
    /// stays paid.
    pub grants: Vec<RecordedGrant>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecordedGrant {
    /// When the grant was first seen. It pays for no earlier use, or its expiry would mean nothing.
    pub first_seen: Time,
    pub grant: Grant,
}

impl GrantHistory {
    /// Returns the history after `before` has been brought in line with the budget's present spec.
    pub fn updated(before: Option<&Self>, budget: &Budget, now: Time) -> Self {
        let mut history = before.cloned().unwrap_or(Self { first_seen: now, grants: Vec::new() });
        if !budget.errors.is_empty() {
            return history;
        }
        let mut in_spec: Vec<&Grant> = budget.grants.iter().filter(|g| now < g.end()).collect();
        for RecordedGrant { grant, .. } in history.grants.iter_mut().filter(|g| now < g.grant.end())
        {
            match in_spec.iter().position(|wanted| wanted.name == grant.name) {
                Some(index) => grant.clone_from(in_spec.remove(index)),
                // A grant that is taken out of the spec expires at that moment.
                None => grant.expires = Some(now),
            }
        }
        for grant in in_spec {
            history.grants.push(RecordedGrant { first_seen: now, grant: grant.clone() });
        }
        let earliest = history.earliest_relevant_use(budget, now);
        history.grants.retain(|recorded| recorded.grant.end() > earliest);
        history.grants.sort_by_key(|recorded| recorded.grant.end());
        history
    }

    /// Returns the time from which use still affects the balance. That is the start of this period,
    /// or of the last one with a carry-over, or of any grant that was in force then.
    pub fn earliest_relevant_use(&self, budget: &Budget, now: Time) -> Time {
        // A budget that has ended can be extended, and then goes on from its last period.
        let mut earliest = budget.period(now.min(Time(budget.end.0 - 1))).start;
        if budget.spec.carry_over_percent > Some(0) {
            earliest = budget.period(Time(earliest.0.saturating_sub(1))).start;
        }
        let spans = |recorded: &RecordedGrant, time: Time| {
            recorded.first_seen < time && time < recorded.grant.end()
        };
        while let Some(recorded) = self.grants.iter().find(|recorded| spans(recorded, earliest)) {
            earliest = recorded.first_seen;
        }
        earliest.max(budget.start)
    }
}
