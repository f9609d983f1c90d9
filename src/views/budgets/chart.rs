//! The series of a budget's chart. Its present figures are the status's own, and the journal gives the past.

use crate::ledger::report::UsageReport;
use crate::model::amount::{Amount, Measure};
use crate::model::balance::{Balance, projected_exhaustion};
use crate::model::calendar::{Period, Window};
use crate::model::duration::Seconds;
use crate::model::signed_amount::SignedAmount;
use crate::model::time::Time;
use crate::policy::budget::Budget;

/// One measure of a budget over its period.
pub struct BudgetChart {
    pub unit: String,
    pub limit: String,
    pub spent: String,
    pub reserved: String,
    pub remaining: String,
    pub start_date: String,
    pub end_date: String,
    /// The spending from the period's start. The last point is the present.
    pub history: Vec<ChartPoint>,
    /// The limit, which has a step at each grant.
    pub limit_steps: Vec<ChartPoint>,
    /// The top of what is spent and reserved together, at the present.
    pub reserved_up_to: ChartPoint,
    /// Where this period's average pace leads: to the limit, or else to the period's end.
    pub forecast: Option<ChartPoint>,
    /// The name of each grant and of each adjustment, with where it is marked.
    pub grants: Vec<(String, ChartPoint)>,
    pub adjustments: Vec<(String, ChartPoint)>,
}

/// Both are fractions, of the time axis and of the largest amount.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ChartPoint {
    pub time: f64,
    pub amount: f64,
}

/// A grant that is in force, and since when if that is known.
pub struct GrantInForce {
    pub name: String,
    pub amount: Amount,
    pub since: Option<Time>,
    pub expires: Option<Time>,
}

pub(super) struct ChartInputs<'a> {
    pub budget: &'a Budget,
    pub balance: &'a Balance,
    pub grants: &'a [GrantInForce],
    /// This period's use by day. Without it, the past is drawn as a straight line.
    pub daily: Option<&'a UsageReport>,
    /// The time that the balance stands for.
    pub now: Time,
}

impl ChartInputs<'_> {
    /// Makes one chart for each measure that has a limit.
    pub fn charts(&self) -> Vec<BudgetChart> {
        self.balance.measures.iter().map(|measure| self.chart(*measure)).collect()
    }

    fn chart(&self, measure: Measure) -> BudgetChart {
        let Self { budget, balance, now, .. } = *self;
        let Balance { limit, spent, reserved, remaining, period: Window { start, .. }, .. } =
            *balance;
        let runs_out = self.runs_out_at(measure);
        // A budget that never resets is drawn for half as long again as it has run.
        let open_end = || now.plus(Seconds(now.since(start).0 / 2)).max(runs_out.unwrap_or(now));
        let end = balance.period.finite_end().unwrap_or_else(open_end);
        let history = self.history();
        let highest = history
            .iter()
            .map(|(_, it)| *it)
            .chain([limit, spent + reserved])
            .map(|it| measure.of(it))
            .max();
        let seconds_to = |time: Time| time.min(end).since(start).0 as f64;
        let point = |time: Time, amount: Amount| ChartPoint {
            time: seconds_to(time) / seconds_to(end).max(1.0),
            amount: measure.of(amount) as f64 / highest.unwrap_or(0).max(1) as f64,
        };

        let present = point(now, spent);
        let at_the_end = ChartPoint {
            time: 1.0,
            amount: (present.amount / present.time).min(point(end, limit).amount),
        };
        let may_grow =
            measure.of(spent) > 0 && measure.of(spent) < measure.of(limit) && present.time > 0.0;
        let (mut level, mut limit_steps, mut grants) = (limit, vec![point(end, limit)], Vec::new());
        let mut newest_first: Vec<_> =
            self.grants.iter().filter(|it| measure.of(it.amount) > 0).collect();
        newest_first.sort_by_key(|grant| std::cmp::Reverse(grant.since));
        for grant in newest_first {
            let since = grant.since.unwrap_or(start);
            grants.push((grant.name.clone(), point(since, level)));
            if since > start {
                limit_steps.extend([point(since, level), point(since, level - grant.amount)]);
                level -= grant.amount;
            }
        }
        limit_steps.push(point(start, level));
        let adjustments = self.daily.iter().flat_map(|daily| daily.adjustments.values());
        let adjustments =
            adjustments.map(|(it, _)| (it.name.clone(), point(it.applied_at, Amount::ZERO)));
        let date = |time: Time| budget.zone.date(time).to_string();
        BudgetChart {
            unit: measure.unit(&balance.currency).to_owned(),
            limit: measure.show(limit),
            spent: measure.show(spent),
            reserved: measure.show(reserved),
            remaining: measure.show(remaining),
            start_date: date(start),
            end_date: date(end),
            history: history.into_iter().map(|(time, amount)| point(time, amount)).collect(),
            reserved_up_to: point(now, spent + reserved),
            forecast: may_grow.then(|| runs_out.map_or(at_the_end, |time| point(time, limit))),
            adjustments: adjustments.collect(),
            limit_steps,
            grants,
        }
    }

    /// The status has the earliest time of any measure. That time is used as it is for the measure that it is from.
    fn runs_out_at(&self, measure: Measure) -> Option<Time> {
        let Balance { limit, spent, period, projected_exhaustion: in_status, measures, .. } =
            self.balance;
        let elapsed = Window { start: period.start, end: self.now };
        let projected = |measure: &Measure| projected_exhaustion(*measure, *limit, *spent, elapsed);
        let own = in_status.and(projected(&measure))?;
        let is_earliest = measures.iter().filter_map(projected).min() == Some(own);
        if is_earliest { *in_status } else { (own < period.end).then_some(own) }
    }

    /// Returns what had been spent at the start and the end of each day with use, and then what is spent now.
    fn history(&self) -> Vec<(Time, Amount)> {
        let (zone, mut so_far) = (&self.budget.zone, SignedAmount::ZERO);
        let mut history = vec![(self.balance.period.start, Amount::ZERO)];
        for (key, totals) in self.daily.iter().flat_map(|daily| &daily.lines) {
            let Some(midnight) = key.first().and_then(|day| zone.parse(day.as_deref()?)) else {
                continue;
            };
            let day = zone.window(Period::Daily, midnight).intersect(self.balance.period);
            history.push((day.start, so_far.positive()));
            so_far += totals.net();
            history.push((day.end, so_far.positive()));
        }
        history.retain(|(time, _)| *time < self.now);
        history.push((self.now, self.balance.spent));
        history
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::budget::status::PrintedBalance;

    /// Returns the chart of a daily budget at 06:00, with a grant of 4 GPU-hours since 03:00.
    fn chart(hours: [&str; 4], runs_out: Option<&str>) -> BudgetChart {
        let [limit, spent, reserved, remaining] = hours;
        let status = json!({"status": {
            "periodStart": "2027-03-10T00:00:00Z", "periodEnd": "2027-03-11T00:00:00Z", "projectedExhaustion": runs_out,
            "gpuHours": {"limit": limit, "spent": spent, "reserved": reserved, "remaining": remaining},
        }});
        let (amount, since) =
            (Measure::Hours.parse("4").unwrap(), Time::parse("2027-03-10T03:00:00Z"));
        let inputs = ChartInputs {
            budget: &Budget::compile("b", &json!({"gpuHours": 12, "period": "Daily"})),
            balance: &PrintedBalance::read(&status).unwrap(),
            grants: &[GrantInForce { name: "g".to_owned(), amount, since, expires: None }],
            daily: None,
            now: Time::parse("2027-03-10T06:00:00Z").unwrap(),
        };
        inputs.charts().remove(0)
    }

    fn point(time: f64, amount: f64) -> ChartPoint {
        ChartPoint { time, amount }
    }

    #[test]
    fn the_chart_has_the_figures_and_the_forecast_of_the_status() {
        let fast = chart(["16", "8", "4", "4"], Some("2027-03-10T12:00:00Z"));
        assert_eq!(fast.history, [point(0.0, 0.0), point(0.25, 0.5)]);
        assert_eq!(
            (fast.reserved_up_to, fast.forecast),
            (point(0.25, 0.75), Some(point(0.5, 1.0)))
        );
        assert_eq!(
            fast.limit_steps,
            [point(1.0, 1.0), point(0.125, 1.0), point(0.125, 0.75), point(0.0, 0.75)]
        );
        assert_eq!(chart(["16", "2", "0", "14"], None).forecast, Some(point(1.0, 0.5)));
    }

    #[test]
    fn an_overspent_budget_is_drawn_above_its_limit() {
        let overspent = chart(["16", "24", "8", "0"], None);
        assert_eq!(
            (overspent.history[1], overspent.limit_steps[0]),
            (point(0.25, 0.75), point(1.0, 0.5))
        );
        assert_eq!(overspent.forecast, None);
    }
}
