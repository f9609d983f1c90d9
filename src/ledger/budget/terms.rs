//! What the journal remembers of a budget, because its spec does not say.

use serde::{Deserialize, Serialize};

use crate::model::time::Time;
use crate::policy::budget::{Budget, Grant};

/// It outlasts the object, so deleting and re-creating a budget gains and loses nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// When it was first seen. A period that had no budget leaves nothing to carry over.
    pub since: Time,
    /// Lapsed ones too: what they paid for stays paid when they are taken out of the spec.
    pub grants: Vec<Granted>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Granted {
    /// When it was first seen. Were it to pay for earlier use, its expiry would mean nothing.
    pub from: Time,
    #[serde(flatten)]
    pub grant: Grant,
}

impl Terms {
    /// Brought in line with the spec as it is now.
    pub fn of(budget: &Budget, before: Option<&Self>, now: Time) -> Self {
        let mut terms = before.cloned().unwrap_or(Self { since: now, grants: Vec::new() });
        if !budget.mistakes.is_empty() {
            return terms;
        }
        let mut wanted: Vec<&Grant> = budget.grants.iter().filter(|g| now < g.end()).collect();
        for Granted { grant, .. } in terms.grants.iter_mut().filter(|g| now < g.grant.end()) {
            let kept = wanted.extract_if(.., |wanted| wanted.name == grant.name).next();
            match kept {
                Some(wanted) => grant.clone_from(wanted),
                None => grant.expires = Some(now),
            }
        }
        terms.grants.extend(wanted.into_iter().map(|g| Granted { from: now, grant: g.clone() }));
        let horizon = terms.horizon(budget, now);
        terms.grants.retain(|granted| granted.grant.end() > horizon);
        terms.grants.sort_by_key(|granted| granted.grant.end());
        terms
    }

    /// The earliest use that still bears on the balance.
    pub fn horizon(&self, budget: &Budget, now: Time) -> Time {
        let mut horizon = budget.period(now).start;
        if budget.spec.carry_over_percent > Some(0) {
            horizon = budget.period(Time(horizon.0.saturating_sub(1))).start;
        }
        let straddles =
            |granted: &Granted, time: Time| granted.from < time && time < granted.grant.end();
        while let Some(granted) = self.grants.iter().find(|granted| straddles(granted, horizon)) {
            horizon = granted.from;
        }
        horizon.max(budget.start)
    }
}
