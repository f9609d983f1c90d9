//! How one request stands with one budget.

use crate::limits::limit::FitStatus;
use crate::model::amount::{Amount, Measure};
use crate::model::time::Time;
use crate::policy::budget::spec::OnExhausted;

/// The figures are those of the first period that is short, or else of the present one.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetFit {
    /// The budget's name.
    pub budget: String,
    pub on_exhausted: OnExhausted,
    pub status: FitStatus,
    /// The measure that is short, or else the first that the budget limits.
    pub measure: Measure,
    /// The name of that measure's unit: "GPU-hours", or the currency.
    pub unit: String,
    /// What is spent and reserved in the period.
    pub used: Amount,
    /// What the whole run would use. For [`FitStatus::Never`], what it would use in one period.
    pub asked: Amount,
    /// The part of the run that falls into the period.
    pub asked_in_period: Amount,
    /// The period's limit. For [`FitStatus::Never`], the most that any period could have.
    pub limit: Amount,
    /// When the period ends, unless a reset could not help.
    pub resets_at: Option<Time>,
    /// The budget's end, if the period is the time after it.
    pub past_end: Option<Time>,
}
