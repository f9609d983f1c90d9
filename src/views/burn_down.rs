//! The series of a budget's burn-down chart.

use serde::Serialize;

use crate::ledger::report::UsageReport;
use crate::model::amount::Measure;
use crate::model::balance::{Balance, projected_exhaustion};
use crate::model::calendar::{Period, Window};
use crate::model::duration::Seconds;
use crate::model::signed_amount::SignedAmount;
use crate::model::time::Time;
use crate::policy::budget::Budget;

/// How one measure of a budget has been spent over its period, and how that would go on.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BurnDown {
    pub unit: String,
    pub limit: String,
    pub unspent: String,
    pub start_date: String,
    pub end_date: String,
    /// The spending from the period's start until now.
    pub history: Vec<ChartPoint>,
    pub now: ChartPoint,
    /// Where this period's average pace leads: to the limit, or else to the period's end.
    pub projection: ChartPoint,
    /// The date on which that pace reaches the limit, if it does within the period.
    pub runs_out_on: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct ChartPoint {
    /// The fraction of the period that has passed.
    pub elapsed: f64,
    /// The fraction of the limit that is spent, at most 1.
    pub spent: f64,
}

impl BurnDown {
    /// Makes one series for each measure that has a limit. `daily` is this period's usage by day.
    pub(super) fn all_of(budget: &Budget, balance: &Balance, daily: &UsageReport) -> Vec<Self> {
        let of_measure = |measure: &Measure| Self::of(budget, balance, *measure, daily);
        balance.measures.iter().map(of_measure).collect()
    }

    fn of(budget: &Budget, balance: &Balance, measure: Measure, daily: &UsageReport) -> Self {
        let limit = balance.limit;
        let Window { start, end: now } = daily.window;
        // A budget that never resets is projected for half as long again as it has run.
        let end = balance.period.finite_end().unwrap_or(now.plus(Seconds(now.since(start).0 / 2)));
        let whole = measure.of(limit).max(1);
        let seconds_to = |time: Time| time.since(start).0 as f64;
        let point = |time: Time, spent: f64| ChartPoint {
            elapsed: seconds_to(time) / seconds_to(end).max(1.0),
            spent: (spent / whole as f64).min(1.0),
        };

        let mut history = vec![point(start, 0.0)];
        let mut spent_so_far = SignedAmount::ZERO;
        for (key, totals) in &daily.lines {
            let Some(midnight) = key.first().and_then(|day| budget.zone.parse(day.as_deref()?))
            else {
                continue;
            };
            let day = budget.zone.window(Period::Daily, midnight).intersect(daily.window);
            history.push(point(day.start, measure.of(spent_so_far.positive()) as f64));
            spent_so_far += totals.net();
            history.push(point(day.end, measure.of(spent_so_far.positive()) as f64));
        }
        let total = daily.total.net().positive();
        let spent = measure.of(total);
        history.push(point(now, spent as f64));

        let runs_out =
            projected_exhaustion(measure, limit, total, daily.window).filter(|time| *time < end);
        let projected_until = runs_out.unwrap_or(end).max(now);
        let pace = spent as f64 / seconds_to(now).max(1.0);
        let date = |time: Time| budget.zone.date(time).to_string();
        Self {
            unit: measure.unit(&balance.currency).to_owned(),
            limit: measure.show(limit),
            unspent: measure.show(limit - total),
            start_date: date(start),
            end_date: date(end),
            history,
            now: point(now, spent as f64),
            projection: point(projected_until, pace * seconds_to(projected_until)),
            runs_out_on: runs_out.is_some().then(|| date(projected_until)),
        }
    }
}
