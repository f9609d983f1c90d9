//! Planned starts, and backfill: later work may start whenever that delays no planned start.
//!
//! The caller takes the waiting jobs in order. It asks about each, and then adds the [`Place`] that the
//! job gets, so that the planner always has the work ahead of the next job. `docs/waiting.md` has
//! the rules as users see them.

mod budgets;
mod place;
mod timeline;

use std::collections::HashMap;
use std::sync::Arc;

use self::budgets::PlannedUse;
pub use self::place::{Forecast, JobName, NoStart, Passed, Place, Start};
use self::timeline::Timeline;
use super::Limits;
use super::budget::usage::BudgetUsage;
use super::fit::{Fit, FitRequest, Provisional};
use super::holdings::RunLength;
use super::limit::{FitStatus, LimitId};
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::caps::{Cap, CapId};

/// A job that wants to start now.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub job: &'a JobName,
    pub request: FitRequest<'a>,
    pub length: RunLength,
    /// Whether it replaces a part of a service, which no budget keeps waiting.
    pub is_exempt_from_budgets: bool,
    /// Why Kueue could not start it even if the limits had room.
    pub queue_problem: Option<NoStart>,
}

/// The places that the work ahead of some job keeps, at one moment.
pub struct Planner {
    now: Time,
    /// How many of the jobs that wait for one limit are planned.
    depth: usize,
    ahead: HashMap<LimitId, WorkAhead>,
    provisional: Provisional,
    /// A timeline is built when it is first needed.
    timelines: HashMap<CapId, Timeline>,
    budgets: HashMap<String, PlannedUse>,
}

/// The places on one limit.
#[derive(Default)]
struct WorkAhead {
    places: Vec<Arc<Place>>,
    /// How many of them wait for this limit, and not only for others.
    waiting: usize,
    /// Whether one of them is [`Start::Unplanned`], which nothing may pass.
    has_unplanned: bool,
}

/// The earliest start that the limits allow.
struct Search {
    start: Time,
    /// Whether it depends on work that gives no run time. `start` is then only a lower bound.
    is_unknown: bool,
    /// The limits that ruled out an earlier start, in the order in which they did.
    delayed_by: Vec<LimitId>,
}

impl Planner {
    pub fn new(now: Time, depth: usize) -> Self {
        Self {
            now,
            depth,
            ahead: HashMap::new(),
            provisional: Provisional::default(),
            timelines: HashMap::new(),
            budgets: HashMap::new(),
        }
    }

    /// Adds what a job that is ahead of all later candidates keeps on one of its limits.
    pub fn add(&mut self, limit: &LimitId, place: &Arc<Place>) {
        let ahead = self.ahead.entry(limit.clone()).or_default();
        ahead.places.push(Arc::clone(place));
        ahead.waiting += usize::from(place.waits_for.contains(limit));
        ahead.has_unplanned |= place.start == Start::Unplanned;
        match limit {
            LimitId::Cap(cap) => {
                if place.start == Start::Now {
                    *self.provisional.caps.entry(cap.clone()).or_default() += place.gpus_under(cap);
                }
                if let Some(timeline) = self.timelines.get_mut(cap) {
                    timeline.add_place(cap, place);
                }
            }
            LimitId::Budget(name) if place.start == Start::Now => {
                self.provisional.budgets.entry(name.clone()).or_default().add(place.use_of(name));
            }
            LimitId::Budget(name) => self.budgets.entry(name.clone()).or_default().add(name, place),
        }
    }

    /// Notes that the runs under these caps have changed.
    pub fn runs_changed(&mut self, caps: &[Cap]) {
        for cap in caps {
            self.timelines.remove(&cap.id);
        }
    }

    /// Returns how a start now stands with each limit. It is `Behind` where it could delay a place.
    pub fn fit(&mut self, limits: &Limits, candidate: Candidate<'_>) -> Fit {
        let mut fit = limits.fit_beside(candidate.request, &self.provisional);
        for cap in fit.caps.iter_mut().filter(|it| is_binding(&it.cap) && it.asked > Gpus::ZERO) {
            let Some(ahead) = self.ahead.get(&LimitId::Cap(cap.cap.id.clone())) else { continue };
            cap.has_work_ahead = ahead.has_unplanned;
            let until = candidate.length.certain_end(self.now);
            cap.planned_peak = Some(self.timeline(limits, &cap.cap.id).peak_until(until));
        }
        for usage in binding_budgets(limits, candidate) {
            let name = &usage.budget.name;
            let Some(ahead) = self.ahead.get(&LimitId::Budget(name.clone())) else { continue };
            let Some(fit) = fit.budgets.iter_mut().find(|fit| fit.budget == *name) else {
                continue;
            };
            if fit.status == FitStatus::Fits
                && (ahead.has_unplanned || !self.budget(usage).has_room(candidate.request))
            {
                // A budget that says `Deny` rejects what it has no room for, and not what waits its turn.
                (fit.status, fit.on_exhausted) = (FitStatus::Behind, OnExhausted::Hold);
            }
        }
        fit
    }

    /// Returns the first waiting job on each limit of a candidate that starts before it.
    pub fn passed(&self, fit: &Fit) -> Vec<Passed> {
        let first_on = |limit: LimitId| {
            let first = self.ahead.get(&limit)?.places.iter().find(|it| it.start != Start::Now)?;
            Some(Passed {
                limit: limit.to_string(),
                job: first.job.clone(),
                planned_start: first.start.time(),
            })
        };
        fit.statuses().filter_map(|(limit, ..)| first_on(limit)).collect()
    }

    /// Returns the first job ahead that is planned on this limit, or keeps strict order on it.
    pub fn first_waiting_on(&self, limit: &LimitId) -> Option<&Place> {
        self.ahead.get(limit)?.places.iter().map(Arc::as_ref).find(|it| it.start != Start::Now)
    }

    /// Returns the place that keeps the candidate's room from now on, while it has no run yet.
    pub fn set_aside(
        &self,
        limits: &Limits,
        candidate: Candidate<'_>,
        waits_for: Vec<LimitId>,
    ) -> Place {
        Place { waits_for, ..self.place_at(limits, candidate, Start::Now) }
    }

    /// Plans a candidate that does not fit now. It gets no place if it has no start to protect.
    pub fn plan(
        &mut self,
        limits: &Limits,
        candidate: Candidate<'_>,
        fit: &Fit,
    ) -> (Forecast, Option<Place>) {
        let is_exempt = |limit: &LimitId| {
            candidate.is_exempt_from_budgets && matches!(limit, LimitId::Budget(_))
        };
        let misfits: Vec<(LimitId, FitStatus)> =
            fit.misfits().filter(|(limit, _)| !is_exempt(limit)).collect();
        let never =
            misfits.iter().find(|(_, it)| matches!(it, FitStatus::Never | FitStatus::Unpriced));
        let search = match (candidate.queue_problem, never) {
            (Some(problem), _) => Err((problem, None)),
            (None, Some((limit, _))) => Err((NoStart::NeverFits, Some(limit.clone()))),
            (None, None) => self.search(limits, candidate),
        };
        let search = match search {
            Ok(search) => search,
            Err((reason, limit)) => {
                return (Forecast { start: Err(reason), limit, after: None }, None);
            }
        };

        let mut waits_for: Vec<LimitId> = misfits.into_iter().map(|(limit, _)| limit).collect();
        let is_full = |it: &LimitId| {
            self.ahead
                .get(it)
                .map_or(self.depth == 0, |it| it.has_unplanned || it.waiting >= self.depth)
        };
        let mut full: Vec<LimitId> = Vec::new();
        for limit in waits_for.iter().chain(&search.delayed_by).filter(|it| is_full(it)) {
            if !full.contains(limit) {
                full.push(limit.clone());
            }
        }
        if let Some(limit) = full.first().cloned() {
            let after = self.first_waiting_on(&limit).map(|place| place.job.clone());
            let forecast =
                Forecast { start: Err(NoStart::PastBackfillDepth), limit: Some(limit), after };
            return (forecast, Some(Place::unplanned(candidate.job.clone(), full)));
        }

        let (start, forecast_start) = if search.is_unknown {
            let not_before = (search.start > self.now).then_some(search.start);
            (Start::Unknown { not_before }, Err(NoStart::UnknownRunTime))
        } else {
            (Start::At(search.start), Ok(search.start))
        };
        let limit = search.delayed_by.last().or(waits_for.first()).cloned();
        let is_before = |it: &&Arc<Place>| {
            it.start != Start::Now && (search.is_unknown || it.start.time() <= Some(search.start))
        };
        let places = limit.iter().filter_map(|it| self.ahead.get(it)).flat_map(|it| &it.places);
        let after = places.into_iter().find(is_before).map(|place| place.job.clone());
        for limit in search.delayed_by {
            if !waits_for.contains(&limit) {
                waits_for.push(limit);
            }
        }
        let place = Place { waits_for, ..self.place_at(limits, candidate, start) };
        (Forecast { start: forecast_start, limit, after }, Some(place))
    }

    /// Moves the start on to where every cap has room, and from there to the next period of any budget
    /// that has none, until all limits agree. The caps come first, because later work may have used up a
    /// budget for a start now, though not for the planned one.
    fn search(
        &mut self,
        limits: &Limits,
        candidate: Candidate<'_>,
    ) -> Result<Search, (NoStart, Option<LimitId>)> {
        let mut search = Search { start: self.now, is_unknown: false, delayed_by: Vec::new() };
        loop {
            self.search_caps(limits, candidate, &mut search)?;
            let before = search.start;
            for usage in binding_budgets(limits, candidate) {
                let limit = || LimitId::Budget(usage.budget.name.clone());
                let request = FitRequest { start: search.start, ..candidate.request };
                let first = self.budget(usage).first_start(request);
                let first = first.ok_or_else(|| (NoStart::NoBudgetPeriod, Some(limit())))?;
                if first > search.start {
                    search.start = first;
                    search.delayed_by.push(limit());
                }
            }
            if search.start == before {
                return Ok(search);
            }
        }
    }

    fn search_caps(
        &mut self,
        limits: &Limits,
        candidate: Candidate<'_>,
        search: &mut Search,
    ) -> Result<(), (NoStart, Option<LimitId>)> {
        let asked = candidate.request.demand.capped_gpus();
        while !search.is_unknown {
            let (mut next, mut not_before) = (search.start, None);
            for cap in binding_caps(candidate) {
                let (timeline, room) = (self.timeline(limits, &cap.id), cap.limit - asked);
                let limit = || LimitId::Cap(cap.id.clone());
                match timeline.first_gap(search.start, candidate.length, room) {
                    Some(start) if start > search.start => {
                        next = next.max(start);
                        search.delayed_by.push(limit());
                    }
                    Some(_) => {}
                    None if timeline.services > room => {
                        return Err((NoStart::ServicesFillCap, Some(limit())));
                    }
                    None => {
                        not_before = not_before.max(Some(timeline.open_ended_exceeds(room)));
                        search.delayed_by.push(limit());
                    }
                }
            }
            match not_before {
                Some(time) => (search.start, search.is_unknown) = (time, true),
                None if next == search.start => break,
                None => search.start = next,
            }
        }
        Ok(())
    }

    fn place_at(&self, limits: &Limits, candidate: Candidate<'_>, start: Start) -> Place {
        let asked = candidate.request.demand.capped_gpus();
        let kept = |cap: &Cap| match start {
            Start::Unknown { .. } => asked.min(self.most_added(limits, candidate, &cap.id)),
            _ => asked,
        };
        let request = FitRequest { start: start.earliest(self.now), ..candidate.request };
        let budget_use =
            |usage: &BudgetUsage| (usage.budget.name.clone(), self.budget(usage).use_with(request));
        Place {
            job: candidate.job.clone(),
            start,
            waits_for: Vec::new(),
            length: candidate.length,
            caps: binding_caps(candidate).map(|cap| (cap.id.clone(), kept(cap))).collect(),
            budgets: binding_budgets(limits, candidate).map(budget_use).collect(),
        }
    }

    /// Returns the most by which a candidate with no known start can raise the open-ended use of a cap.
    ///
    /// Each of its other caps limits the work that the two share. Without this bound, the jobs that
    /// wait for one user's cap would keep the whole of their namespace's.
    fn most_added(&self, limits: &Limits, candidate: Candidate<'_>, cap: &CapId) -> Gpus {
        let left_by = |other: &Cap| {
            let running = limits.holdings().under(&other.id).map(|(_, holding)| holding);
            let shared =
                running.filter(|it| it.caps.contains(cap) && it.expected_end(self.now).is_none());
            let places = self
                .ahead
                .get(&LimitId::Cap(other.id.clone()))
                .into_iter()
                .flat_map(|it| &it.places);
            let planned = places.filter(|it| it.is_open_ended()).map(|it| it.gpus_under(cap));
            other.limit - shared.map(|it| it.gpus).chain(planned).sum()
        };
        let others = binding_caps(candidate).filter(|other| other.id != *cap);
        others.map(left_by).min().unwrap_or(candidate.request.demand.capped_gpus())
    }

    fn timeline(&mut self, limits: &Limits, cap: &CapId) -> &Timeline {
        self.timelines.entry(cap.clone()).or_insert_with(|| {
            let mut timeline =
                Timeline::of(limits.holdings().under(cap).map(|(_, it)| it), self.now);
            for place in self.ahead.get(&LimitId::Cap(cap.clone())).iter().flat_map(|it| &it.places)
            {
                timeline.add_place(cap, place);
            }
            timeline
        })
    }

    fn budget<'a>(&'a self, usage: &'a BudgetUsage) -> budgets::BudgetPlan<'a> {
        let name = &usage.budget.name;
        let (set_aside, planned) = (self.provisional.budgets.get(name), self.budgets.get(name));
        budgets::BudgetPlan { usage, set_aside, planned, now: self.now }
    }
}

fn is_binding(cap: &Cap) -> bool {
    cap.on_exhausted != OnExhausted::Warn
}

/// Returns the caps that can keep the candidate waiting.
fn binding_caps(candidate: Candidate<'_>) -> impl Iterator<Item = &Cap> {
    let is_capped = candidate.request.demand.capped_gpus() > Gpus::ZERO;
    candidate.request.caps.iter().filter(move |cap| is_capped && is_binding(cap))
}

/// Returns the budgets that can keep the candidate waiting.
fn binding_budgets<'a>(
    limits: &'a Limits,
    candidate: Candidate<'a>,
) -> impl Iterator<Item = &'a BudgetUsage> {
    limits.budgets_charging(candidate.request.demand).filter(move |usage| {
        usage.budget.is_enforced()
            && usage.budget.errors.is_empty()
            && !candidate.is_exempt_from_budgets
    })
}

impl Candidate<'_> {
    /// Returns the limits on which the planner needs the work ahead of this candidate.
    pub fn limits(self, limits: &Limits) -> Vec<LimitId> {
        let caps = binding_caps(self).map(|cap| LimitId::Cap(cap.id.clone()));
        caps.chain(binding_budgets(limits, self).map(|it| LimitId::Budget(it.budget.name.clone())))
            .collect()
    }
}
