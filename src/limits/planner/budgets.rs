//! What planned work will use of one budget, and the first period that has room for more.

use std::collections::BTreeSet;

use super::place::Place;
use crate::limits::budget::spans::UsageBySpan;
use crate::limits::budget::usage::BudgetUsage;
use crate::limits::fit::FitRequest;
use crate::model::amount::Amount;
use crate::model::calendar::Window;
use crate::model::time::Time;
use crate::policy::budget::ROLLING_RESERVATION;

#[derive(Default)]
pub struct PlannedUse {
    spans: UsageBySpan,
    starts: BTreeSet<Time>,
}

impl PlannedUse {
    pub fn add(&mut self, budget: &str, place: &Place) {
        self.spans.add(place.use_of(budget));
        self.starts.extend(place.start.time());
    }
}

/// One budget, with all the work ahead of a job.
pub struct BudgetPlan<'a> {
    pub usage: &'a BudgetUsage,
    pub set_aside: Option<&'a UsageBySpan>,
    pub planned: Option<&'a PlannedUse>,
    pub now: Time,
}

impl BudgetPlan<'_> {
    fn work_ahead(&self) -> impl Iterator<Item = &UsageBySpan> {
        self.set_aside.into_iter().chain(self.planned.map(|planned| &planned.spans))
    }

    /// Returns what the request would use, with what running services will have used of its period by
    /// its start. They have reserved only an hour, and an earlier place may have counted some more.
    pub fn use_with(&self, request: FitRequest<'_>) -> Vec<(Time, Amount)> {
        let mut spans: Vec<_> = self.usage.planned_use(request).collect();
        if self.usage.service_rate != Amount::ZERO && request.start > self.now {
            let period = self.usage.budget.period(request.start);
            let starts =
                self.planned.into_iter().flat_map(|it| it.starts.range(period.start..period.end));
            let counted_until = starts.copied().next_back().unwrap_or(self.now).max(self.now);
            let window = Window {
                start: counted_until.plus(ROLLING_RESERVATION).max(period.start),
                end: request.start.plus(ROLLING_RESERVATION),
            };
            spans.extend(self.usage.cut(self.usage.service_rate, window));
        }
        spans
    }

    /// Returns whether the request and all the work ahead of it fit.
    pub fn has_room(&self, request: FitRequest<'_>) -> bool {
        self.usage.has_room(self.work_ahead(), &self.use_with(request), self.now)
    }

    /// Returns the request's start if it fits then, or else the start of the first period in which it does.
    pub fn first_start(&self, mut request: FitRequest<'_>) -> Option<Time> {
        let others = self.work_ahead().chain([&self.usage.open]);
        let last_used = others.filter_map(UsageBySpan::last_start).fold(request.start, Time::max);
        loop {
            if self.has_room(request) {
                return Some(request.start);
            }
            // It does not fit a period that nothing else uses, and later periods have no more.
            if request.start > last_used {
                return None;
            }
            request.start = self.usage.budget.period(request.start).finite_end()?;
        }
    }
}
