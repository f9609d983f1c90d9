//! One budget's use, and the arithmetic of its base limit, carry-over and grants.

use std::sync::Arc;

use super::fit::BudgetFit;
use super::spans::UsageBySpan;
use crate::ledger::adjustments::{Adjustments, BilledUse};
use crate::ledger::grants::GrantHistory;
use crate::limits::fit::FitRequest;
use crate::limits::limit::FitStatus;
use crate::model::amount::{Amount, Measure};
use crate::model::balance::{Balance, projected_exhaustion};
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::budget::Budget;

/// Use is cut into periods, so reservations and forecasts must end somewhere.
pub const FURTHEST_AHEAD: Seconds = Seconds(3650 * 86_400);

pub struct BudgetUsage {
    pub budget: Arc<Budget>,
    history: GrantHistory,
    /// Earlier use does not affect the balance, and is not kept.
    pub counts_from: Time,
    /// The use of ended runs.
    pub ended: UsageBySpan,
    /// The use of open runs, with what they still reserve.
    pub open: UsageBySpan,
    /// What negative charges have taken off. Use cannot be less than none, so a credit is added
    /// to its period's limit here, and only the figures for people show it as less spending.
    credits: UsageBySpan,
    /// What the open runs of services use each second.
    pub service_rate: Amount,
    /// The present period's limit, if this was made from a published balance. That has no
    /// history to work out the carry-over and the grants from.
    published_limit: Option<Amount>,
}

/// One period's use, set against the grants first and the base limit second.
#[derive(Clone, Copy)]
struct PeriodUse {
    period: Window,
    used: Amount,
    /// The part of `used` that grants paid for.
    paid_by_grants: Amount,
    /// The base limit, the carry-over and any credit.
    own_limit: Amount,
    /// What the grants in force have left. It counts toward the present period alone.
    left_in_grants: Amount,
}

impl PeriodUse {
    fn limit(&self) -> Amount {
        self.own_limit + self.paid_by_grants + self.left_in_grants
    }

    /// Returns the use that neither the grants nor the period's own limit cover.
    fn overdraft(&self) -> Amount {
        self.used - self.paid_by_grants - self.own_limit
    }

    /// Returns whether going from `before` to this passes the limit, or passes it by more.
    fn overdraws(&self, before: &Self, measure: Measure) -> bool {
        let of = |amount| measure.of(amount);
        of(self.overdraft()) > of(before.overdraft())
            || of(self.used) > of(self.limit()).max(of(before.used))
    }
}

/// The present period, and each later one that has use.
struct Periods {
    present: PeriodUse,
    later: Vec<PeriodUse>,
}

impl Periods {
    fn iter(&self) -> impl Iterator<Item = &PeriodUse> {
        std::iter::once(&self.present).chain(&self.later)
    }
}

impl BudgetUsage {
    /// Returns the usage of a budget that has charged nothing yet.
    pub fn new(budget: Arc<Budget>, history: GrantHistory, now: Time) -> Self {
        Self {
            counts_from: history.earliest_relevant_use(&budget, now),
            budget,
            history,
            ended: UsageBySpan::default(),
            open: UsageBySpan::default(),
            credits: UsageBySpan::default(),
            service_rate: Amount::ZERO,
            published_limit: None,
        }
    }

    /// Returns the usage that the present period's balance shows. What is reserved in later
    /// periods is not published, and counts as nothing.
    pub fn from_published(budget: Arc<Budget>, balance: Option<&Balance>, now: Time) -> Self {
        let mut usage =
            Self::new(budget, GrantHistory { first_seen: now, grants: Vec::new() }, now);
        if let Some(balance) = balance {
            usage.ended.add([(balance.period.start, balance.limit - balance.remaining)]);
            usage.published_limit = Some(balance.limit);
        }
        usage
    }

    /// Returns how the request would fit beside the runs and the room that is `set_aside`.
    pub fn fit(
        &self,
        request: FitRequest<'_>,
        set_aside: Option<&UsageBySpan>,
        currency: &str,
    ) -> BudgetFit {
        let (budget, now) = (&self.budget, request.start);
        let mut spans = self.spent_and_reserved();
        spans.add(set_aside.into_iter().flat_map(UsageBySpan::iter));
        let before = self.periods(&spans, now);
        spans.add(self.planned_use(request));
        let after = self.periods(&spans, now);

        let (rate, length) = self.rate_and_length(request);
        let fits = BudgetFit {
            asked: rate.times(length.0),
            asked_in_period: after.present.used - before.present.used,
            ..self.figures(FitStatus::Fits, self.first_measure(), &before.present, currency)
        };
        if budget.lacks_price(request.demand.allocations()) {
            return BudgetFit { status: FitStatus::Unpriced, ..fits };
        }

        // A growing workload is judged at its whole size here.
        let asked = budget.use_in_one_period(request.demand.allocations(), length, now);
        // After a negative charge, more can be left than any period starts with.
        let limit = budget.highest_limit(now).max_each(fits.limit - fits.used);
        let exceeded = budget.measures.iter().find(|measure| measure.of(asked) > measure.of(limit));
        if let Some(measure) = exceeded
            && (budget.start..budget.end).contains(&now)
        {
            return BudgetFit {
                asked,
                asked_in_period: fits.asked_in_period,
                limit,
                resets_at: None,
                ..self.figures(FitStatus::Never, *measure, &before.present, currency)
            };
        }

        let Some((before, after, measure)) = self.first_overdrawn(&before, &after) else {
            return fits;
        };
        let asked_in_period = after.used - before.used;
        let is_oversize = measure.of(asked_in_period) > measure.of(after.limit());
        let status = if is_oversize { FitStatus::Oversize } else { FitStatus::Short };
        let period = PeriodUse { used: before.used, ..after };
        BudgetFit {
            asked: fits.asked,
            asked_in_period,
            ..self.figures(status, measure, &period, currency)
        }
    }

    /// Returns whether `added` overdraws no period, beside the runs and the `others`.
    pub fn has_room<'a>(
        &'a self,
        others: impl Iterator<Item = &'a UsageBySpan>,
        added: &[(Time, Amount)],
        now: Time,
    ) -> bool {
        let starts = || added.iter().map(|(start, _)| *start);
        let Some((first, last)) = starts().min().zip(starts().max()) else { return true };
        // Only a carry-over and a grant tie one period to another, so most periods need no adding up.
        let mut window = Window::ALL;
        if self.history.grants.is_empty() {
            window.end = self.budget.period(last).end;
            let start = self.budget.period(first).start;
            if now < start {
                window.start = start;
            }
        }
        let mut spans = UsageBySpan::default();
        for part in others.chain([&self.ended, &self.open]) {
            spans.add(part.within(window));
        }
        let before = self.periods(&spans, now);
        spans.add(added.iter().copied());
        self.first_overdrawn(&before, &self.periods(&spans, now)).is_none()
    }

    /// Returns the first period that `after` overdraws, as it was and as it is, and the measure.
    fn first_overdrawn(
        &self,
        before: &Periods,
        after: &Periods,
    ) -> Option<(PeriodUse, PeriodUse, Measure)> {
        after.iter().find_map(|after| {
            let before = before.iter().copied().find(|before| before.period == after.period);
            let before = before.unwrap_or(self.unused(after.period));
            let measure = self.budget.measures.iter().find(|it| after.overdraws(&before, **it))?;
            Some((before, *after, *measure))
        })
    }

    /// Returns the figures of a budget of which `spans` leave nothing, or None if something is left.
    pub fn exhausted_by(
        &self,
        spans: &UsageBySpan,
        currency: &str,
        now: Time,
    ) -> Option<BudgetFit> {
        if now < self.budget.start {
            return None;
        }
        let present = self.periods(spans, now).present;
        let is_spent = |measure: &&Measure| measure.of(present.used) >= measure.of(present.limit());
        let measure = self.budget.measures.iter().find(is_spent)?;
        Some(self.figures(FitStatus::Spent, *measure, &present, currency))
    }

    /// Returns the balance. `spent` is all use up to now, without what is reserved.
    pub fn balance(&self, spent: &UsageBySpan, currency: &str, now: Time) -> Balance {
        let (budget, present) =
            (&self.budget, self.periods(&self.spent_and_reserved(), now).present);
        let (spent, period) = (self.periods(spent, now).present.used, present.period);
        let credit = self.credit_in(period).min_each(spent);
        let [spent, used, limit] = [spent, present.used, present.limit()].map(|it| it - credit);
        let elapsed = Window { start: period.start, end: now };
        let runs_out_at = |measure: &Measure| projected_exhaustion(*measure, limit, spent, elapsed);
        let threshold_reached = |measure: &Measure| budget.threshold_reached(*measure, used, limit);
        // A Once budget has no end, and a date centuries away helps nobody.
        let foreseeable = now..period.end.min(now.plus(FURTHEST_AHEAD));
        let earliest_exhaustion = budget.measures.iter().filter_map(runs_out_at).min();
        Balance {
            measures: budget.measures.clone(),
            currency: currency.to_owned(),
            period,
            limit,
            spent,
            ends_at: budget.finite_end(),
            reserved: used - spent,
            remaining: limit - used,
            projected_exhaustion: earliest_exhaustion.filter(|time| foreseeable.contains(time)),
            held: 0,
            threshold_reached: (budget.measures.iter().filter_map(threshold_reached).max())
                .filter(|_| !budget.has_ended(now)),
        }
    }

    pub fn spent_and_reserved(&self) -> UsageBySpan {
        let mut spans = self.ended.clone();
        spans.add(self.open.iter());
        spans
    }

    /// Returns what the budget charges for this use, by span.
    pub fn charges_for(&self, billed: &[BilledUse]) -> Vec<(Time, Amount)> {
        let mut charges = Vec::new();
        for billed in billed.iter().filter(|billed| self.budget.charges(&billed.allocation)) {
            let parts = self.parts(billed.window);
            charges.extend(parts.map(|(start, part)| (start, billed.amount_in(part))));
        }
        charges
    }

    /// Adds the adjustments of the type `charge` that the budget covers to the use of ended runs.
    pub fn add_charges(&mut self, adjustments: &Adjustments) {
        for charge in adjustments.charges() {
            if self.budget.covers(charge.account)
                && self.budget.charges(&charge.allocation)
                && self.counts_from <= charge.at
            {
                let (start, amount) = (self.span_at(charge.at).start, charge.adjustment.amount);
                self.ended.add([(start, amount.positive())]);
                self.credits.add([(start, amount.negative())]);
            }
        }
    }

    /// Takes the ended use and the charges that an earlier version of the budget has loaded.
    pub fn continue_from(&mut self, earlier: Self) {
        (self.ended, self.credits) = (earlier.ended, earlier.credits);
        self.ended.forget_before(self.counts_from);
    }

    /// Returns what the budget would reserve for the request, by span.
    pub fn planned_use(&self, request: FitRequest<'_>) -> impl Iterator<Item = (Time, Amount)> {
        let (rate, length) = self.rate_and_length(request);
        self.cut(rate, Window { start: request.start, end: request.start.plus(length) })
    }

    /// Returns what the request adds to the budget's use each second, and for how long.
    fn rate_and_length(&self, request: FitRequest<'_>) -> (Amount, Seconds) {
        let rate =
            self.budget.rate(request.demand.allocations()) - self.budget.rate(request.running_on);
        (rate, request.demand.reserved_time().min(FURTHEST_AHEAD))
    }

    /// Cuts use at `rate` over `window` into spans.
    pub fn cut(
        &self,
        rate: Amount,
        window: Window,
    ) -> impl Iterator<Item = (Time, Amount)> + use<'_> {
        self.parts(window).map(move |(start, part)| (start, rate.times(part.length().0)))
    }

    /// Returns the start of each span that the window touches, with the window's part in it.
    fn parts(&self, window: Window) -> impl Iterator<Item = (Time, Window)> + use<'_> {
        let mut rest = Window { start: window.start.max(self.counts_from), ..window };
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let span = self.span_at(rest.start);
            let part = span.intersect(rest);
            rest.start = span.end;
            Some((span.start, part))
        })
    }

    fn span_at(&self, time: Time) -> Window {
        let mut span = self.budget.period(time);
        for cut in self.history.grants.iter().flat_map(|g| [g.first_seen, g.grant.end()]) {
            if cut <= time {
                span.start = span.start.max(cut);
            } else {
                span.end = span.end.min(cut);
            }
        }
        span
    }

    /// Adds the spans up by period, and works out what pays for each.
    fn periods(&self, spans: &UsageBySpan, now: Time) -> Periods {
        let (budget, grants) = (&self.budget, &self.history.grants);
        let mut left_by_grant: Vec<Amount> = grants.iter().map(|g| g.grant.amount()).collect();
        let mut periods: Vec<PeriodUse> = Vec::new();
        for (start, used) in spans.iter() {
            let mut period = periods
                .pop_if(|last| start < last.period.end)
                .unwrap_or_else(|| self.unused(budget.period(start)));
            // A credit comes before the grants, so that taking back a charge restores them.
            let after_credit = used - self.credit_in(Window::through(start, start));
            let mut unpaid = after_credit;
            for (recorded, left) in grants.iter().zip(&mut left_by_grant) {
                if (recorded.first_seen..recorded.grant.end().min(budget.end)).contains(&start) {
                    let paid = unpaid.min_each(*left);
                    unpaid -= paid;
                    *left -= paid;
                }
            }
            period.used += used;
            period.paid_by_grants += after_credit - unpaid;
            periods.push(period);
        }

        let window = budget.period(now);
        let mut present =
            periods.iter().copied().find(|p| p.period == window).unwrap_or(self.unused(window));
        let in_force =
            grants.iter().zip(left_by_grant).filter(|(g, _)| now < g.grant.end().min(budget.end));
        present.left_in_grants = in_force.map(|(_, left)| left).sum();
        // Only the present period gets a carry-over. That of a later one is not known yet.
        if self.history.first_seen < window.start && !budget.has_ended(now) {
            let last = periods.iter().find(|last| last.period.end == window.start);
            let unused = last.map_or(budget.base, |it| it.own_limit + it.paid_by_grants - it.used);
            present.own_limit += unused.min_each(budget.max_carry_over());
        }
        periods.retain(|later| later.period.start >= window.end);

        if let Some(limit) = self.published_limit {
            present.own_limit = limit;
            // What each grant has left is not published, so a later period may count on all of it.
            for later in &mut periods {
                later.own_limit += budget.grants_in_force(later.period.start);
            }
        }
        Periods { present, later: periods }
    }

    fn unused(&self, period: Window) -> PeriodUse {
        PeriodUse {
            period,
            used: Amount::ZERO,
            paid_by_grants: Amount::ZERO,
            own_limit: self.budget.base_at(period.start) + self.credit_in(period),
            left_in_grants: Amount::ZERO,
        }
    }

    fn credit_in(&self, period: Window) -> Amount {
        self.credits.within(period).map(|(_, amount)| amount).sum()
    }

    fn first_measure(&self) -> Measure {
        self.budget.measures.first().copied().unwrap_or(Measure::Hours)
    }

    /// Returns the period's figures, for a request that asks for nothing.
    fn figures(
        &self,
        status: FitStatus,
        measure: Measure,
        period: &PeriodUse,
        currency: &str,
    ) -> BudgetFit {
        let credit = self.credit_in(period.period).min_each(period.used);
        BudgetFit {
            budget: self.budget.name.clone(),
            on_exhausted: self.budget.spec.on_exhausted,
            status,
            measure,
            unit: measure.unit(currency).to_owned(),
            used: period.used - credit,
            asked: Amount::ZERO,
            asked_in_period: Amount::ZERO,
            limit: period.limit() - credit,
            resets_at: period.period.finite_end().filter(|end| *end != self.budget.end),
            past_end: self.budget.finite_end().filter(|end| *end == period.period.start),
        }
    }
}
