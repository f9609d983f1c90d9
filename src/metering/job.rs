//! One job's pods, and what they hold beyond its runs.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::links::{self, KnownRun};
use super::present::{PresentUse, Replacements};
use super::span::PodSpan;
use super::timeline::{self, ByFlavor, Holding, by_flavor, total};
use crate::ledger::pod_use::{PodUse, Settlement};
use crate::ledger::run::{Run, Source, UsageInterval};
use crate::model::account::{Allocation, total_gpus};
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::gpu_pod::Termination;
use crate::model::gpus::Gpus;
use crate::model::money::Money;
use crate::model::shutdown::SHORT_GRACE_PERIOD;
use crate::model::time::{MAX_CLOCK_ERROR, Time};

/// For this long after a running job's pod is deleted, caps keep room for its replacement. Otherwise
/// the webhook and the check could give the same room away. The Job controller takes up to 10 seconds.
const REPLACEMENT_TIME: Seconds = Seconds(15);
/// The most uids in [`PodUse::counted_pods`], which keeps a journal entry small.
const MAX_COUNTED_PODS: usize = 16;

pub struct MeteredJob {
    /// The job's terms, and its allocations as of the last settlement.
    pub pods: Arc<PodUse>,
    /// By pod uid.
    pub spans: BTreeMap<String, Box<PodSpan>>,
    /// For a ResourceClaim that pods share: its GPUs, which count once however many pods hold them.
    pub shared_gpus: Option<Gpus>,
    /// Whether it is a MultiKueue copy, whose manager charges for its pods while it is admitted.
    pub is_charged_elsewhere: bool,
    /// The time up to which pods that an earlier leader recorded may have held their GPUs, though
    /// this one has not found them. Until then the job holds at least its settled allocations.
    pub assumed_until: Option<Time>,
    /// A span of time in which the end of one of its pods was missed.
    pub estimated: Option<Window>,
}

/// What a job's figures depend on, beside the job itself.
#[derive(Clone, Copy)]
pub struct JobContext<'a> {
    /// The job's runs, oldest first.
    pub runs: &'a [KnownRun<'a>],
    /// Nothing before this time is worked out again.
    pub final_before: Time,
    pub now: Time,
}

impl<'a> JobContext<'a> {
    fn open_runs(self) -> impl Iterator<Item = &'a Run> {
        self.runs.iter().filter(|known| known.ended_at.is_none()).map(|known| known.run)
    }

    fn is_running(self) -> bool {
        self.open_runs().next().is_some()
    }

    fn admitted_now(self) -> ByFlavor<'a> {
        by_flavor(
            self.open_runs().flat_map(|run| &run.allocations).map(|it| (&*it.flavor, it.gpus)),
        )
    }
}

impl MeteredJob {
    pub fn new(pods: impl Into<Arc<PodUse>>) -> Self {
        Self {
            pods: pods.into(),
            spans: BTreeMap::new(),
            shared_gpus: None,
            is_charged_elsewhere: false,
            assumed_until: None,
            estimated: None,
        }
    }

    pub fn of_run(newest: KnownRun<'_>) -> Self {
        let mut job = Self::new(PodUse {
            key: links::job_key(newest.run),
            source: Source::Lingering,
            links: links::run_links(newest.run).into_iter().collect(),
            ..PodUse::default()
        });
        job.take_terms_from(newest);
        job
    }

    pub fn edit(&mut self) -> &mut PodUse {
        Arc::make_mut(&mut self.pods)
    }

    pub fn is_unqueued(&self) -> bool {
        self.pods.source != Source::Lingering
    }

    /// Returns whether any of its use has been settled.
    pub fn was_charged(&self) -> bool {
        self.pods.since != Time::default()
    }

    /// Returns whether the job had pods on a node at that time or earlier, as far as is still known.
    pub fn had_begun_by(&self, time: Time) -> bool {
        let starts = self.spans.values().filter_map(|span| span.from);
        starts.chain(self.was_charged().then_some(self.pods.since)).any(|start| start <= time)
    }

    /// Returns whether its pods have held anything beyond its runs since their last settled change.
    pub fn has_unsettled_use(&self, context: JobContext<'_>) -> bool {
        !self.pods.allocations.is_empty()
            || self.levels(context).iter().any(|(_, level)| !level.is_empty())
    }

    /// Returns the job's flavor and its price, if it has had just one.
    pub fn only_flavor(&self) -> Option<(String, Option<Money>)> {
        match self.pods.prices.as_slice() {
            [only] => Some(only.clone()),
            _ => None,
        }
    }

    /// Ends a pod that is missing from a list. `missed` is the span in which it was deleted.
    pub fn end_unseen(&mut self, uid: &str, missed: Option<Window>, now: Time) {
        let Some(span) = self.spans.get_mut(uid).filter(|span| span.ended_at.is_none()) else {
            return;
        };
        span.end(now);
        if let Some(window) = missed {
            self.mark_estimated(window);
        }
    }

    /// Takes the terms of the job's newest run, unless the job lingers on those of an earlier one.
    pub fn take_terms_from(&mut self, newest: KnownRun<'_>) {
        let KnownRun { run, ended_at } = newest;
        let pods = self.edit();
        let was_repriced_after_run =
            ended_at.is_some_and(|end| pods.earlier_prices.iter().any(|it| end <= it.until));
        if pods.allocations.is_empty() && !was_repriced_after_run {
            pods.owner.clone_from(&run.owner);
            pods.account.clone_from(&run.account);
            pods.class = run.class().cloned();
            pods.prices.retain(|(flavor, _)| run.allocations.iter().all(|it| it.flavor != *flavor));
        }
        let earlier = run.earlier_usage.iter().map(|interval| &interval.allocation);
        for Allocation { flavor, price, .. } in run.allocations.iter().chain(earlier) {
            pods.add_flavor(flavor, *price);
        }
        pods.expected_end = ended_at.map(|at| at.plus(run.shutdown_time.max(SHORT_GRACE_PERIOD)));
    }

    pub fn mark_estimated(&mut self, window: Window) {
        let start = self.estimated.map_or(window.start, |earlier| earlier.start.min(window.start));
        self.estimated = Some(Window { start, end: window.end });
    }

    /// Returns what the limits have to know of the job now, if anything.
    pub fn present_use(&self, context: JobContext<'_>) -> Option<PresentUse> {
        let now = context.now;
        let holding = self.spans.values().filter(|span| span.is_holding(now));
        let held = by_flavor(holding.map(|span| (&*span.flavor, span.gpus)));
        let mut allocations = self.priced(&timeline::excess(&held, &context.admitted_now()));
        // The pods of an earlier run will not do the work of this one, so a cap needs room for both.
        let earlier = self.gpus_where(|span| is_of_earlier_run(span, context));
        let pending = self.gpus_where(PodSpan::is_pending);
        let mut gpus =
            earlier + (total(&held) + pending - earlier - total(&context.admitted_now()));
        gpus = gpus.min(self.shared_gpus.unwrap_or(gpus));
        gpus += self.replacements(context).map_or(Gpus::ZERO, |it| it.reserved);
        if self.is_charged_elsewhere && context.is_running() {
            (allocations, gpus) = (Vec::new(), Gpus::ZERO);
        }
        if self.assumed_until.is_some_and(|until| now < until) {
            gpus = gpus.max(total_gpus(&self.pods.allocations) + self.pods.pending_gpus);
            allocations = self.at_least_settled(allocations);
        }
        if self.pods.is_best_effort() {
            gpus = Gpus::ZERO;
        }

        let mut earlier_usage = Vec::new();
        let (mut since, mut level) = (self.pods.since, self.pods.allocations.clone());
        for (time, next) in self.levels(context).into_iter().filter(|(time, _)| *time < now) {
            earlier_usage.extend(self.pods.intervals(&level, since, time));
            (since, level) = (time, next);
        }
        earlier_usage.extend(self.pods.intervals(&level, since, now));
        if gpus == Gpus::ZERO && earlier_usage.is_empty() {
            return None;
        }
        let ends_by = self.ends_by(now);
        let expected_end = ends_by.or(self.pods.expected_end).filter(|end| now < *end);
        let run = Run {
            uid: self.pods.key.clone(),
            owner: self.pods.owner.clone(),
            account: self.pods.account.clone(),
            allocations,
            began_at: Some(now),
            charged_from: Some(now),
            run_time: expected_end.map(|end| end.since(now)),
            is_time_limited: ends_by.is_some(),
            earlier_usage,
            ..Run::default()
        };
        // Pods are deleted a moment after their run has been evicted.
        let last_end = context.runs.last().and_then(|known| known.ended_at);
        let has_just_ended = last_end.is_some_and(|at| now < at.plus(SHORT_GRACE_PERIOD));
        Some(PresentUse { gpus, is_stopping: ends_by.is_some() || has_just_ended, run })
    }

    /// Returns what the job's controller wants to replace, if that would take the job past its runs.
    pub fn replacements(&self, context: JobContext<'_>) -> Option<Replacements> {
        let is_present = |span: &PodSpan| {
            (span.is_holding(context.now) || span.is_pending()) && !is_of_earlier_run(span, context)
        };
        let is_wanted = |span: &PodSpan| !span.is_detached && span.termination.is_none();
        let admitted = total(&context.admitted_now());
        let wanted = admitted - self.gpus_where(|span| is_present(span) && is_wanted(span));
        let unused = admitted - self.gpus_where(is_present);
        let awaits_replacement = |span: &PodSpan| {
            is_present(span) && replacement_due(span).is_some_and(|due| context.now < due)
        };
        (wanted > unused && !self.pods.is_best_effort()).then(|| Replacements {
            consumer: self.pods.account.consumer.clone(),
            links: self.pods.links.clone(),
            wanted,
            wanted_together: wanted
                .min(unused + self.gpus_where(|span| is_present(span) && span.is_being_replaced())),
            unused_admitted: unused,
            reserved: self.gpus_where(awaits_replacement).min(wanted - unused),
        })
    }

    /// Returns when the next grace period or reservation ends, which no watch will report.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let holding = self.spans.values().filter(|span| span.is_holding(now));
        let ends = holding.flat_map(|span| replacement_due(span).into_iter().chain([span.to()]));
        let ends = ends.chain(self.assumed_until);
        ends.filter(|end| now < *end && *end != Time::NEVER).min()
    }

    /// Returns when the last pod ended or was asked to. Returns None if any runs on, or there is none.
    pub fn pods_stopped_at(&self) -> Option<Time> {
        let stops = self
            .spans
            .values()
            .map(|span| span.termination.map(Termination::requested_at).or(span.ended_at));
        stops.collect::<Option<Vec<Time>>>()?.into_iter().max()
    }

    /// Returns whether each pod that the settled allocations count has been found, or has `ended`.
    pub fn knows_counted_pods(&self, ended: &HashSet<String>) -> bool {
        let counted = &self.pods.counted_pods;
        !counted.is_empty()
            && counted.iter().all(|uid| self.spans.contains_key(uid) || ended.contains(uid))
    }

    /// Returns whether the pods that have been found account for the settled allocations.
    pub fn has_found_all(&self, context: JobContext<'_>) -> bool {
        let levels = self.found_levels(context, context.final_before.max(self.pods.since));
        let found = levels.first().map_or(Gpus::ZERO, |(_, level)| total_gpus(level));
        found >= total_gpus(&self.pods.allocations)
    }

    /// Adds the job's changes up to `until` to the settlement. `stored` is what the ledger has of the
    /// job. Returns the time of its next change, if one is known.
    pub fn settle(
        &mut self,
        stored: Option<&Arc<PodUse>>,
        until: Time,
        context: JobContext<'_>,
        settlement: &mut Settlement,
    ) -> Option<Time> {
        let (mut intervals, mut next_change) = (Vec::new(), None);
        for (time, level) in self.levels(context) {
            if until < time {
                next_change = Some(time);
                break;
            }
            if level != self.pods.allocations {
                intervals.extend(self.edit().change_allocations(level, time));
                settlement.until = settlement.until.max(time);
            }
        }
        let (exact, estimated) = split(intervals, self.estimated.take());
        for (intervals, is_estimated) in [(exact, false), (estimated, true)] {
            if !intervals.is_empty() {
                settlement.usage.push(self.pods.record(intervals, is_estimated));
            }
        }
        self.assumed_until = None;

        self.describe_pods(context);
        self.edit().counted_pods = self.counted_pods(until);
        // A new leader has to know of a reprice, even if the job's first use is yet to be settled.
        let has_unsettled_reprice = next_change.is_some() && !self.pods.earlier_prices.is_empty();
        let is_stored = self.is_stored() || has_unsettled_reprice;
        match stored {
            Some(_) if !is_stored => {
                settlement.until = settlement.until.max(self.pods.since);
                settlement.closed.push(self.pods.key.clone());
            }
            Some(stored) if *stored == self.pods => self.pods = Arc::clone(stored),
            _ if is_stored => settlement.open.push(Arc::clone(&self.pods)),
            _ => {}
        }
        next_change
    }

    /// Returns whether the ledger has to have the job, as of the last settlement.
    pub fn is_stored(&self) -> bool {
        !self.pods.allocations.is_empty()
            || self.pods.pending_gpus > Gpus::ZERO
            || self.pods.has_uncounted_claim
            || !self.pods.detached_pods.is_empty()
    }

    /// Brings what is stored about the present pods up to date.
    fn describe_pods(&mut self, context: JobContext<'_>) {
        let now = context.now;
        let present = || self.spans.iter().filter(|(_, it)| it.is_holding(now) || it.is_pending());
        let has_uncounted_claim = present().any(|(_, span)| span.has_uncounted_claim);
        let detached = present().filter(|(_, span)| span.is_detached).map(|(uid, _)| uid.clone());
        let detached = detached.collect();
        let pending =
            if context.is_running() { Gpus::ZERO } else { self.gpus_where(PodSpan::is_pending) };
        let ends_by = self.ends_by(now);
        let pods = self.edit();
        (pods.has_uncounted_claim, pods.detached_pods) = (has_uncounted_claim, detached);
        (pods.pending_gpus, pods.ends_by) = (pending, ends_by);
    }

    /// Returns the uids of the pods that have had a node, and whose end is not settled by `until`.
    fn counted_pods(&self, until: Time) -> Vec<String> {
        let counted = || self.spans.iter().filter(|(_, it)| it.from.is_some() && until < it.to());
        if self.pods.allocations.is_empty() || counted().count() > MAX_COUNTED_PODS {
            return Vec::new();
        }
        counted().map(|(uid, _)| uid.clone()).collect()
    }

    /// Returns when the last pod releases its GPUs, if every pod has ended or is terminating.
    fn ends_by(&self, now: Time) -> Option<Time> {
        let bound = self.spans.values().filter(|span| span.from.is_some());
        match self.assumed_until {
            Some(until) if now < until => self.pods.ends_by,
            _ => bound.map(|span| span.to()).max().filter(|end| *end != Time::NEVER),
        }
    }

    /// Returns the allocations beyond the runs, from the last settled change on.
    fn levels(&self, context: JobContext<'_>) -> Vec<(Time, Vec<Allocation>)> {
        let start = context.final_before.max(self.pods.since);
        let Some(until) = self.assumed_until.filter(|until| start < *until) else {
            return self.found_levels(context, start);
        };
        let mut levels = self.found_levels(context, start);
        levels.retain(|(time, _)| *time < until);
        for (_, level) in &mut levels {
            *level = self.at_least_settled(std::mem::take(level));
        }
        if until != Time::NEVER {
            levels.extend(self.found_levels(context, until));
        }
        levels
    }

    fn found_levels(&self, context: JobContext<'_>, start: Time) -> Vec<(Time, Vec<Allocation>)> {
        let held: Vec<Holding<'_>> = self
            .spans
            .values()
            .filter_map(|span| {
                let (flavor, gpus) = (&*span.flavor, span.gpus);
                Some(Holding { flavor, gpus, from: span.from?, to: span.to() })
            })
            .collect();
        let usage: Vec<UsageInterval> =
            context.runs.iter().flat_map(|known| self.admitted_usage(*known)).collect();
        let admitted: Vec<Holding<'_>> = usage
            .iter()
            .map(|UsageInterval { allocation: it, from, to }| Holding {
                flavor: &it.flavor,
                gpus: it.gpus,
                from: *from,
                to: *to,
            })
            .collect();
        let levels = timeline::excess_over_time(&held, &admitted, start);
        levels.into_iter().map(|(time, level)| (time, self.priced(&level))).collect()
    }

    /// Returns what the run has had, and what it will have if nothing changes.
    fn admitted_usage(&self, known: KnownRun<'_>) -> Vec<UsageInterval> {
        let (run, to) = (known.run, known.ended_at.unwrap_or(Time::NEVER));
        if self.is_charged_elsewhere {
            let gpus = self.gpus_where(|_| true);
            let all = [Allocation { flavor: String::new(), price: None, gpus, class: None }];
            UsageInterval::all(&all, run.allowed_at, to)
        } else if run.began_at.is_none() && known.ended_at.is_none() {
            // The pods of a run can be seen before its start is.
            run.intervals(run.allowed_at, to)
        } else {
            run.usage_until(to)
        }
    }

    fn priced(&self, level: &ByFlavor<'_>) -> Vec<Allocation> {
        let allocation = |(flavor, gpus): (&&str, &Gpus)| Allocation {
            flavor: (*flavor).to_owned(),
            price: self.pods.price_of(flavor),
            gpus: self.shared_gpus.unwrap_or(*gpus),
            class: self.pods.class.clone(),
        };
        let flavors = if self.shared_gpus.is_some() { 1 } else { level.len() };
        level.iter().take(flavors).map(allocation).collect()
    }

    fn at_least_settled(&self, found: Vec<Allocation>) -> Vec<Allocation> {
        let settled = &self.pods.allocations;
        if total_gpus(&found) < total_gpus(settled) { settled.clone() } else { found }
    }

    fn gpus_where(&self, is_wanted: impl Fn(&PodSpan) -> bool) -> Gpus {
        self.spans.values().filter(|span| is_wanted(span)).map(|span| span.gpus).sum()
    }
}

fn replacement_due(span: &PodSpan) -> Option<Time> {
    let termination = span.termination.filter(|_| span.is_being_replaced())?;
    Some(termination.requested_at().plus(REPLACEMENT_TIME))
}

/// Returns whether the pod holds its GPUs, and was terminating when the open run was allowed. A pod
/// that got its node at about that time can be the run's own, and counts as such.
fn is_of_earlier_run(span: &PodSpan, context: JobContext<'_>) -> bool {
    let allowed_at = context.open_runs().map(|run| run.allowed_at).min();
    span.is_holding(context.now)
        && span.from.is_some_and(|from| Some(from.plus(MAX_CLOCK_ERROR)) < allowed_at)
        && span.termination.is_some_and(|it| Some(it.requested_at()) <= allowed_at)
}

/// Splits intervals into the parts outside the window and the parts inside it.
fn split(
    intervals: Vec<UsageInterval>,
    window: Option<Window>,
) -> (Vec<UsageInterval>, Vec<UsageInterval>) {
    let Some(Window { start, end }) = window else { return (intervals, Vec::new()) };
    let (mut outside, mut inside) = (Vec::new(), Vec::new());
    for UsageInterval { allocation, from, to } in intervals {
        let part = |from, to| UsageInterval::all(std::slice::from_ref(&allocation), from, to);
        outside.extend(part(from, to.min(start)));
        inside.extend(part(from.max(start), to.min(end)));
        outside.extend(part(from.max(end), to));
    }
    (outside, inside)
}
