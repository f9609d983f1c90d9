//! The question that is put to the limits, and their answer.

use std::collections::HashMap;

use super::budget::fit::BudgetFit;
use super::budget::spans::UsageBySpan;
use super::caps::CapFit;
use super::limit::{FitStatus, LimitId};
use crate::model::account::Allocation;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::caps::{Cap, CapId};
use crate::policy::demand::Demand;

/// A workload that wants to start, or to grow.
#[derive(Clone, Copy)]
pub struct FitRequest<'a> {
    pub demand: &'a Demand,
    /// The caps that cover the demand's consumer, from [`super::Limits::caps_for`].
    pub caps: &'a [Cap],
    /// What a growing workload is running on already, and so is counted for. Otherwise empty.
    pub running_on: &'a [Allocation],
    pub start: Time,
}

/// Room that is set aside for earlier work on its way to Kueue's quota. It is not in the ledger.
#[derive(Default)]
pub(super) struct Provisional {
    pub(super) caps: HashMap<CapId, Gpus>,
    /// By budget name.
    pub(super) budgets: HashMap<String, UsageBySpan>,
}

/// How a request stands with every limit that covers it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fit {
    pub caps: Vec<CapFit>,
    /// Invalid budgets are left out. [`super::Limits::budget_error`] reports those.
    pub budgets: Vec<BudgetFit>,
}

impl Fit {
    /// Returns each limit with what it does to work that does not fit, and the request's status.
    pub fn statuses(&self) -> impl Iterator<Item = (LimitId, OnExhausted, FitStatus)> {
        let caps = self
            .caps
            .iter()
            .map(|fit| (LimitId::Cap(fit.cap.id.clone()), fit.cap.on_exhausted, fit.status()));
        let budgets = self
            .budgets
            .iter()
            .map(|fit| (LimitId::Budget(fit.budget.clone()), fit.on_exhausted, fit.status));
        caps.chain(budgets)
    }

    /// Returns the limits that the request does not fit, leaving out those that only warn.
    pub fn misfits(&self) -> impl Iterator<Item = (LimitId, FitStatus)> {
        self.statuses().filter_map(|(limit, on_exhausted, status)| {
            (on_exhausted != OnExhausted::Warn && status != FitStatus::Fits)
                .then_some((limit, status))
        })
    }
}
