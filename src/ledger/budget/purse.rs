//! One budget's tally, and the arithmetic of its base limit, carry-over and grants.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::pressure::{Fit, Pressure};
use super::terms::Terms;
use crate::ledger::note::Figures;
use crate::ledger::run::Stretch;
use crate::model::amount::{Amount, Measure};
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::assess::Share;
use crate::policy::budget::Budget;
use crate::policy::budget::balance::{self, Balance};

/// Use, by the start of its slice. Time is cut where a period or a grant begins or ends, so all of
/// one slice is paid for in the same way.
#[derive(Clone, Debug, Default)]
pub struct Slices(BTreeMap<Time, Amount>);

impl Slices {
    pub fn add(&mut self, parts: impl IntoIterator<Item = (Time, Amount)>) {
        parts.into_iter().for_each(|(start, amount)| *self.0.entry(start).or_default() += amount);
    }

    pub fn remove(&mut self, parts: impl IntoIterator<Item = (Time, Amount)>) {
        for (start, amount) in parts {
            self.0.entry(start).and_modify(|total| *total -= amount);
        }
    }

    pub fn with(mut self, other: &Self) -> Self {
        self.add(other.0.iter().map(|(start, amount)| (*start, *amount)));
        self
    }

    pub fn forget_before(&mut self, time: Time) {
        self.0.retain(|start, amount| *start >= time && *amount != Amount::ZERO);
    }
}

/// One period, with its use set against grants first and the base limit second.
#[derive(Clone, Copy)]
struct Statement {
    period: Window,
    used: Amount,
    /// The part of that which grants paid for.
    granted: Amount,
    /// The base limit and the carry-over.
    allowance: Amount,
    /// What the grants in force have left. They count toward the present period alone.
    unspent: Amount,
}

impl Statement {
    fn limit(&self) -> Amount {
        self.allowance + self.granted + self.unspent
    }

    fn excess(&self) -> Amount {
        self.used - self.granted - self.allowance
    }
}

pub struct Purse {
    pub budget: Arc<Budget>,
    pub terms: Terms,
    pub horizon: Time,
    /// The runs that have ended.
    pub closed: Slices,
    /// The others, with what they reserve.
    pub open: Slices,
}

impl Purse {
    /// What the budget charges for these stretches.
    pub fn slices<'a>(&'a self, stretches: &'a [Stretch]) -> impl Iterator<Item = (Time, Amount)> {
        let charged = stretches.iter().filter(|stretch| self.budget.charges(&stretch.share));
        charged.flat_map(|s| self.cut(s.share.rate(), Window { start: s.from, end: s.to }))
    }

    pub fn cut(&self, rate: Amount, window: Window) -> impl Iterator<Item = (Time, Amount)> {
        let mut rest = Window { start: window.start.max(self.horizon), ..window };
        std::iter::from_fn(move || {
            let slice = (rest.start < rest.end).then(|| self.slice_at(rest.start))?;
            let length = slice.within(rest).length();
            rest.start = slice.end;
            Some((slice.start, rate.times(length.0)))
        })
    }

    fn slice_at(&self, time: Time) -> Window {
        let cuts = self.terms.grants.iter().flat_map(|granted| [granted.from, granted.grant.end()]);
        cuts.fold(self.budget.period(time), |slice, cut| match cut <= time {
            true => Window { start: slice.start.max(cut), ..slice },
            false => Window { end: slice.end.min(cut), ..slice },
        })
    }

    pub fn committed(&self) -> Slices {
        self.closed.clone().with(&self.open)
    }

    /// The present period, and each later one that has use.
    fn statements(&self, uses: &Slices, now: Time) -> (Statement, Vec<Statement>) {
        let (budget, zero) = (&self.budget, Amount::ZERO);
        let blank = |period| Statement {
            period,
            used: zero,
            granted: zero,
            allowance: budget.base,
            unspent: zero,
        };
        let mut left: Vec<Amount> = self.terms.grants.iter().map(|g| g.grant.amount()).collect();
        let mut all: Vec<Statement> = Vec::new();
        for (start, used) in &uses.0 {
            let mut own = all
                .pop_if(|last| *start < last.period.end)
                .unwrap_or_else(|| blank(budget.period(*start)));
            let mut unpaid = *used;
            for (granted, left) in self.terms.grants.iter().zip(&mut left) {
                if (granted.from..granted.grant.end()).contains(start) {
                    let paid = unpaid.least(*left);
                    (unpaid, *left) = (unpaid - paid, *left - paid);
                }
            }
            own.used += *used;
            own.granted += *used - unpaid;
            all.push(own);
        }

        let period = budget.period(now);
        let mut present = all.iter().copied().find(|s| s.period == period).unwrap_or(blank(period));
        let in_force = self.terms.grants.iter().zip(left).filter(|(g, _)| now < g.grant.end());
        present.unspent = in_force.map(|(_, left)| left).sum();
        // A later period's carry-over is not known yet, so nothing is reserved against it.
        if self.terms.since < period.start {
            let last = all.iter().find(|last| last.period.end == period.start);
            let left = budget.base - last.map_or(zero, |last| last.used - last.granted);
            present.allowance += left.least(budget.most_carried());
        }
        all.retain(|later| later.period.start >= period.end);
        (present, all)
    }

    /// How a run of these shares, starting now, would fit beside `uses`.
    pub fn pressure(
        &self,
        uses: &Slices,
        shares: &[Share],
        length: Seconds,
        now: Time,
        currency: &str,
    ) -> Pressure {
        let (budget, rate) = (&self.budget, self.budget.rate(shares));
        let mut more = uses.clone();
        more.add(self.cut(rate, Window { start: now, end: now.plus(length) }));
        let ((present, later), after) = (self.statements(uses, now), self.statements(&more, now));
        let before =
            |period: Window| [present].iter().chain(&later).copied().find(|s| s.period == period);
        let short = [after.0].into_iter().chain(after.1).find_map(|after| {
            let (used, excess) =
                before(after.period).map(|s| (s.used, s.excess())).unwrap_or_default();
            let is_over = |measure: &&Measure| {
                let of = |amount| measure.of(amount);
                of(after.excess()) > of(excess) || of(after.used) > of(after.limit()).max(of(used))
            };
            Some((
                *budget.measures.iter().find(is_over)?,
                Statement { used, ..after },
                after.used - used,
            ))
        });

        let (first, asked) = (self.first_measure(), rate.times(length.0));
        let (fit, figures) = match (budget.never_fits(rate, length, now), short) {
            _ if budget.lacks_price(shares) => {
                (Fit::Unpriced, figures(first, &present, asked, currency))
            }
            (Some((measure, asked, whole)), _) => {
                let figures = figures(measure, &present, asked, currency);
                (Fit::Never, Figures { limit: measure.show(whole), resets_at: None, ..figures })
            }
            (None, Some((measure, statement, part))) => {
                let is_oversize = measure.of(part) > measure.of(statement.limit());
                (
                    if is_oversize { Fit::Oversize } else { Fit::Short },
                    figures(measure, &statement, asked, currency),
                )
            }
            (None, None) => (Fit::Fits, figures(first, &present, asked, currency)),
        };
        self.pressing(fit, figures)
    }

    /// What to tell running work, if these uses leave nothing of the limit.
    pub fn exhaustion(&self, uses: &Slices, now: Time, currency: &str) -> Option<Pressure> {
        let (present, _) = self.statements(uses, now);
        let is_spent = |measure: &&Measure| measure.of(present.used) >= measure.of(present.limit());
        let measure =
            self.budget.measures.iter().find(is_spent).filter(|_| now >= self.budget.start)?;
        Some(self.pressing(Fit::Spent, figures(*measure, &present, Amount::ZERO, currency)))
    }

    /// `spent` is all use up to now.
    pub fn balance(&self, spent: &Slices, now: Time, currency: &str) -> Balance {
        let (budget, (present, _)) = (&self.budget, self.statements(&self.committed(), now));
        let (spent, limit, period) =
            (self.statements(spent, now).0.used, present.limit(), present.period);
        let amounts = [limit, spent, present.used - spent, limit - present.used];
        let shown = |show: &dyn Fn(Amount) -> String| {
            let [limit, spent, reserved, remaining] = amounts.map(show);
            balance::Figures { limit, spent, reserved, remaining }
        };
        let only = |measure: Measure| {
            budget.measures.contains(&measure).then(|| shown(&|a| measure.show(a)))
        };
        let with_units = |amount: Amount| {
            let each = budget.measures.iter().map(|measure| match measure {
                Measure::Hours => format!("{}h", measure.show(amount)),
                Measure::Cost => format!("{} {currency}", measure.show(amount)),
            });
            each.collect::<Vec<_>>().join(", ")
        };
        let runs_out = |measure: &Measure| {
            let seconds = measure.of(limit).saturating_mul(now.since(period.start).0.into());
            let minutes = seconds.checked_div(measure.of(spent))? / 60;
            Some(period.start.plus(Seconds(u64::try_from(minutes * 60).ok()?)))
        };
        let is_reached = |percent: &u32| {
            budget.measures.iter().any(|m| m.of(present.used) >= m.of(limit.percent(*percent)))
        };
        // A Once budget has no end, and a date centuries off helps nobody.
        let foreseeable = now..period.end.min(now.plus(Seconds(3650 * 86_400)));
        Balance {
            gpu_hours: only(Measure::Hours),
            cost: only(Measure::Cost),
            summary: Some(shown(&with_units)),
            period_start: Some(period.start),
            period_end: resets_at(period),
            projected_exhaustion: budget
                .measures
                .iter()
                .filter_map(runs_out)
                .min()
                .filter(|time| foreseeable.contains(time)),
            held: 0,
            threshold_reached: budget.thresholds().iter().copied().filter(is_reached).max(),
        }
    }

    fn first_measure(&self) -> Measure {
        self.budget.measures.first().copied().unwrap_or(Measure::Hours)
    }

    fn pressing(&self, fit: Fit, figures: Figures) -> Pressure {
        let Budget { name, spec, .. } = &*self.budget;
        Pressure { budget: name.clone(), on_exhausted: spec.on_exhausted, fit, figures }
    }
}

fn resets_at(period: Window) -> Option<Time> {
    Some(period.end).filter(|end| *end != Time::NEVER)
}

fn figures(measure: Measure, statement: &Statement, asked: Amount, currency: &str) -> Figures {
    let [used, asked, limit] = [statement.used, asked, statement.limit()].map(|a| measure.show(a));
    Figures {
        used,
        asked,
        limit,
        unit: measure.unit(currency).to_owned(),
        resets_at: resets_at(statement.period),
    }
}
