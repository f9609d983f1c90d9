//! Where a budget stands in its present period, as numbers.

use super::amount::{Amount, Measure};
use super::calendar::Window;
use super::duration::Seconds;
use super::time::Time;

/// A budget's figures for one period. The leader computes them, and publishes them in the
/// GPUBudget's status for the webhook and the views.
#[derive(Clone, Debug, PartialEq)]
pub struct Balance {
    /// What the budget limits. The amounts mean nothing in any other measure.
    pub measures: Vec<Measure>,
    /// The currency of the amounts' costs.
    pub currency: String,
    /// The present period. A `Once` budget's period ends at [`Time::NEVER`].
    pub period: Window,
    /// When the budget ends, if it does.
    pub ends_at: Option<Time>,
    /// The base limit, with what was carried over and granted.
    pub limit: Amount,
    pub spent: Amount,
    /// What admitted work may still use in this period.
    pub reserved: Amount,
    /// What is left for new work. It is zero when the budget is overspent.
    pub remaining: Amount,
    /// When the limit would be spent at this period's average pace, if that is before the budget
    /// resets.
    pub projected_exhaustion: Option<Time>,
    /// The number of Workloads that are held because of this budget.
    pub held: u32,
    /// The highest of `warnAtPercent` that spent and reserved use has reached.
    pub threshold_reached: Option<u32>,
}

impl Balance {
    pub fn resets_at(&self) -> Option<Time> {
        self.period.finite_end().filter(|end| Some(*end) != self.ends_at)
    }

    /// Formats an amount in each of the budget's measures: "12h, 30.00 USD".
    pub fn with_units(&self, amount: Amount) -> String {
        let each = self.measures.iter().map(|measure| match measure {
            Measure::Hours => format!("{}h", measure.show(amount)),
            Measure::Cost => format!("{} {}", measure.show(amount), self.currency),
        });
        each.collect::<Vec<_>>().join(", ")
    }

    /// Returns whether nothing is left in some measure. A remainder that prints as zero counts as
    /// nothing.
    pub fn is_exhausted(&self) -> bool {
        self.measures.iter().any(|measure| measure.prints_as_zero(self.remaining))
    }
}

/// Returns when `limit` would be spent, to the minute, at the pace at which `spent` was used over
/// `elapsed`. Returns None while nothing is spent.
pub fn projected_exhaustion(
    measure: Measure,
    limit: Amount,
    spent: Amount,
    elapsed: Window,
) -> Option<Time> {
    let seconds = measure
        .of(limit)
        .saturating_mul(elapsed.length().0.into())
        .checked_div(measure.of(spent))?;
    Some(elapsed.start.plus(Seconds(u64::try_from(seconds / 60 * 60).ok()?)))
}
