//! An independent count of GPU use, from the pods and Workloads that the API server shows. It shares
//! no code with gpugate, and its results are compared with the caps and with `gpugate usage`.
//!
//! A job uses, in each second, the larger of the GPUs that Kueue has admitted for it and the GPUs
//! that its pods hold. Times are whole seconds, as Kubernetes stores them.

mod disruptions;
mod history;
mod recorder;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use serde_json::Value;

pub use self::disruptions::Disruptions;
use self::disruptions::RECORDING_DELAY;
pub use self::recorder::Recorder;
use crate::ValueExt;

/// By how many seconds the charge for a pod may differ from the pod's own times.
const SECONDS_PER_POD: u64 = 2;

/// A time in which a pod held GPUs, or a Workload was admitted for them.
#[derive(Clone, Debug, Default)]
struct Span {
    /// As `usage` names it: `NAMESPACE/KIND/NAME`.
    job: String,
    /// The pod or Workload itself, in the same form.
    object: String,
    team: String,
    is_pod: bool,
    gpus: u64,
    start: i64,
    /// The earliest and the latest second at which it can have ended. None while it lasts.
    end: Option<RangeInclusive<i64>>,
    /// When its deletion was asked for.
    deleted: Option<i64>,
    /// When its times could last be read from the API server, if they no longer can.
    gone: Option<i64>,
}

/// All the use in one namespace, up to a moment.
pub struct Count {
    namespace: String,
    spans: Vec<Span>,
    now: i64,
    disruptions: Disruptions,
}

/// One span's GPUs, over the seconds that a check takes it to have lasted.
struct Holding<'a> {
    span: &'a Span,
    seconds: Range<i64>,
}

/// What `usage` has for one job.
#[derive(Default)]
struct Charge {
    gpu_hours: f64,
    /// The part of it that is marked as estimated.
    estimated_gpu_hours: f64,
}

impl Count {
    /// Makes the checks allow for these faults.
    pub fn despite(self, disruptions: Disruptions) -> Self {
        Self { disruptions, ..self }
    }

    /// A job that still uses GPUs.
    pub fn running_job(&self) -> Option<&str> {
        self.spans.iter().find(|span| span.end.is_none()).map(|span| span.job.as_str())
    }

    /// The jobs that have used GPUs.
    pub fn jobs(&self) -> BTreeSet<&str> {
        self.spans.iter().map(|span| span.job.as_str()).collect()
    }

    /// The GPU-seconds that a job's pods held beyond what was admitted.
    pub fn unadmitted_use(&self, job: &str) -> u64 {
        let mut holdings = self.holdings(|span| span.job == job, |span| self.earliest_end(span));
        let used = gpu_seconds(&holdings);
        holdings.retain(|holding| !holding.span.is_pod);
        used - gpu_seconds(&holdings)
    }

    /// The GPU-seconds that a job's pods held.
    pub fn use_by_pods(&self, job: &str) -> u64 {
        gpu_seconds(&self.holdings(|it| it.job == job && it.is_pod, |it| self.earliest_end(it)))
    }

    /// The GPU-seconds for which a job was admitted.
    pub fn admitted_use(&self, job: &str) -> u64 {
        gpu_seconds(&self.holdings(|it| it.job == job && !it.is_pod, |it| self.earliest_end(it)))
    }

    /// The most GPUs that pods have held at once.
    pub fn most_held_by_pods(&self) -> u64 {
        let holdings = self.holdings(|span| span.is_pod, |span| self.earliest_end(span));
        let total_at =
            |it: &Holding<'_>| use_by_job(&holdings, it.seconds.start).into_values().sum();
        holdings.iter().map(total_at).max().unwrap_or(0)
    }

    /// A violation for each team that has had more GPUs than this at once.
    pub fn check_caps(&self, cap: u64) -> Vec<String> {
        let end = |span: &Span| self.earliest_end(span);
        // Without a policy, the webhook has no cap to hold a replacement pod to.
        let had_no_cap = |span: &Span| {
            span.is_pod && self.disruptions.without_policy.iter().any(|it| it.contains(&span.start))
        };
        let teams: BTreeSet<&str> = self.spans.iter().map(|span| span.team.as_str()).collect();
        let check = |team: &str| {
            let holdings = self.holdings(|span| span.team == team && !had_no_cap(span), end);
            let moments = holdings.iter().map(|holding| holding.seconds.start);
            let (second, jobs) = moments
                .map(|second| (second, use_by_job(&holdings, second)))
                .max_by_key(|(_, jobs)| jobs.values().sum::<u64>())?;
            let (gpus, time) =
                (jobs.values().sum::<u64>(), jiff::Timestamp::from_second(second).ok()?);
            (gpus > cap)
                .then(|| format!("cap exceeded: team {team} had {gpus} GPUs at {time}: {jobs:?}"))
        };
        teams.into_iter().filter_map(check).collect()
    }

    /// Compares the JSON of `usage --by=workload` with each job's use, once every job has ended.
    pub fn check_charges(&self, usage: &Value) -> Vec<String> {
        let (mut charges, mut violations) = (BTreeMap::<&str, Charge>::new(), Vec::new());
        for row in usage.items("/rows") {
            let job = self.job_charged_as(row.text("/workload"));
            match row.text("/gpuHours").parse::<f64>() {
                _ if job.split_once('/').is_some_and(|(of, _)| of != self.namespace) => {}
                Ok(hours) => {
                    let charge = charges.entry(job).or_default();
                    charge.gpu_hours += hours;
                    charge.estimated_gpu_hours +=
                        row.text("/estimatedGPUHours").parse().unwrap_or(0.0);
                }
                Err(_) => violations.push(format!("unreadable charge: {row}")),
            }
        }
        for job in self.jobs() {
            let Charge { gpu_hours, estimated_gpu_hours } = charges.remove(job).unwrap_or_default();
            let [charged, estimated] =
                [gpu_hours, estimated_gpu_hours].map(|hours| (hours * 3600.0).round() as u64);
            let right = self.right_charge(job);
            let most = right.end() + estimated.min(self.largest_overestimate(job));
            let least = right.start().saturating_sub(self.largest_loss(job, usage));
            if !(least..=most).contains(&charged) {
                let holdings =
                    self.holdings(|span| span.job == job, |span| self.earliest_end(span));
                let used = gpu_seconds(&holdings);
                let spans: Vec<&Span> = holdings.iter().map(|holding| holding.span).collect();
                let rows = usage.items("/rows").iter().filter(|row| row.text("/workload") == job);
                let rows: Value = rows.cloned().collect();
                violations.push(format!(
                    "wrong charge: {job} used {used} GPU-seconds, and was charged {charged}. \
                     The count has {spans:?}, and usage has {rows}"
                ));
            }
        }
        violations
            .extend(charges.keys().map(|job| format!("charge for a job that never ran: {job}")));
        violations
    }

    /// The job that `usage` calls by this name. A service's pod goes by its own name if its Deployment
    /// was gone when gpugate judged it: after an outage, or before the garbage collector had come.
    fn job_charged_as<'a>(&'a self, name: &'a str) -> &'a str {
        const GARBAGE_COLLECTION_DELAY: i64 = 20;
        let began_in_outage =
            |span: &Span| self.disruptions.outages.iter().any(|it| it.contains(&span.start));
        let began_as_service_went = |span: &Span| {
            let mut pods = self.spans.iter().filter(|it| it.is_pod && it.job == span.job);
            let latest = span.start + GARBAGE_COLLECTION_DELAY;
            pods.all(|pod| pod.deleted.or(pod.gone).is_some_and(|at| at <= latest))
        };
        let mut own = self.spans.iter().filter(|span| span.object == name);
        own.find(|span| began_in_outage(span) || began_as_service_went(span))
            .filter(|span| span.job.contains("/Deployment/"))
            .map_or(name, |span| &span.job)
    }

    /// The GPU-seconds that a job may be charged.
    pub fn right_charge(&self, job: &str) -> RangeInclusive<u64> {
        let is_own = |span: &Span| span.job == job;
        let own = || self.spans.iter().filter(|span| is_own(span));
        let is_plain =
            self.unadmitted_use(job) == 0 && own().all(|span| span.deleted.or(span.gone).is_none());
        let least = gpu_seconds(&self.holdings(is_own, |span| self.earliest_end_in_outage(span)));
        let most = gpu_seconds(&self.holdings(is_own, |span| self.latest_end_in_outage(span)));

        // A job whose pods stayed within its admission is charged by the Workload's own times, exactly.
        let gpus =
            |is_pod| own().filter(|span| span.is_pod == is_pod).map(|span| span.gpus).sum::<u64>();
        let tolerance = if is_plain {
            0
        } else {
            (most / 100).max(SECONDS_PER_POD * gpus(true).max(gpus(false)))
        };
        least.saturating_sub(tolerance)..=most + tolerance
    }

    /// The GPU-seconds that an estimate may add to [`Self::right_charge`]. If the API server forgets a
    /// deletion, gpugate charges the object until it is back, and one outage can run into the next.
    fn largest_overestimate(&self, job: &str) -> u64 {
        let is_own = |span: &Span| span.job == job;
        let until_back = |span: &Span| {
            let back = span.gone.and_then(|gone| self.disruptions.back_after(gone));
            back.into_iter().fold(self.latest_end(span), i64::max)
        };
        gpu_seconds(&self.holdings(is_own, until_back))
            - gpu_seconds(&self.holdings(is_own, |span| self.latest_end_in_outage(span)))
    }

    /// The GPU-seconds that [`Self::right_charge`] may lack. If the leader dies before it has recorded a pod's use,
    /// and the API server forgets the pod, that use is lost. `usage` must then list the time as not seen.
    fn largest_loss(&self, job: &str, usage: &Value) -> u64 {
        let is_own = |span: &Span| span.job == job;
        let unseen_since = |span: &Span| {
            let outage = self.outages_of(span).next().filter(|_| span.is_pod)?;
            usage.items("/unseen").iter().find_map(|unseen| {
                let (from, to) =
                    (unseen.time("/from")?.as_second(), unseen.time("/to")?.as_second());
                let from = from.max(outage.start() - RECORDING_DELAY);
                (from..=to).contains(&span.gone?).then_some(from)
            })
        };
        let until_unseen = |span: &Span| {
            unseen_since(span).into_iter().fold(self.earliest_end_in_outage(span), i64::min)
        };
        gpu_seconds(&self.holdings(is_own, |span| self.earliest_end_in_outage(span)))
            - gpu_seconds(&self.holdings(is_own, until_unseen))
    }

    /// The outages in which the span's object went away. It may have ended at any moment of them, for
    /// all that gpugate can tell.
    fn outages_of(&self, span: &Span) -> impl Iterator<Item = &RangeInclusive<i64>> {
        let (gone, outages) = (span.gone, self.disruptions.outages.iter());
        outages.filter(move |outage| gone.is_some_and(|at| outage.contains(&at)))
    }

    fn earliest_end_in_outage(&self, span: &Span) -> i64 {
        self.outages_of(span).map(|outage| *outage.start()).fold(self.earliest_end(span), i64::min)
    }

    fn latest_end_in_outage(&self, span: &Span) -> i64 {
        self.outages_of(span).map(|outage| *outage.end()).fold(self.latest_end(span), i64::max)
    }

    fn earliest_end(&self, span: &Span) -> i64 {
        span.end.as_ref().map_or(self.now + 1, |end| *end.start())
    }

    fn latest_end(&self, span: &Span) -> i64 {
        span.end.as_ref().map_or(self.now + 1, |end| *end.end())
    }

    fn holdings(
        &self,
        is_wanted: impl Fn(&Span) -> bool,
        end: impl Fn(&Span) -> i64,
    ) -> Vec<Holding<'_>> {
        let spans = self.spans.iter().filter(|span| is_wanted(span));
        spans.map(|span| Holding { span, seconds: span.start..end(span) }).collect()
    }
}

/// The GPUs that each job uses in this second.
fn use_by_job<'a>(holdings: &[Holding<'a>], second: i64) -> BTreeMap<&'a str, u64> {
    let mut jobs = BTreeMap::<&str, (u64, u64)>::new();
    for Holding { span, .. } in holdings.iter().filter(|holding| holding.seconds.contains(&second))
    {
        let (admitted, held) = jobs.entry(&span.job).or_default();
        *(if span.is_pod { held } else { admitted }) += span.gpus;
    }
    jobs.into_iter().map(|(job, (admitted, held))| (job, admitted.max(held))).collect()
}

fn gpu_seconds(holdings: &[Holding<'_>]) -> u64 {
    let seconds: BTreeSet<i64> =
        holdings.iter().flat_map(|holding| holding.seconds.clone()).collect();
    seconds.into_iter().flat_map(|second| use_by_job(holdings, second).into_values()).sum()
}
