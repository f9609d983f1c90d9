//! What runs under a cap or a budget until when, and what is planned after it.

use super::filter::ViewFilter;
use super::job_ref::JobRef;
use super::listing::{Listing, Unavailable, non_empty};
use super::local_reconciler::LocalReconciler;
use super::overview::Overview;
use super::progress::{JobState, Severity};
use super::workload_summary::WorkloadSummary;
use crate::api::WORKLOADS;
use crate::limits::holdings::RunLength;
use crate::limits::limit::LimitId;
use crate::limits::planner::JobName;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::reconcile::planned_start::PlannedStart;
use crate::reconcile::schedule::{Phase, ScheduledJob};

/// The most jobs that hold GPUs, and the most that wait.
const MAX_ROWS: usize = 50;
const SHORTEST_AXIS: Seconds = Seconds(600);

pub struct Timeline {
    pub from: Time,
    pub to: Time,
    pub rows: Listing<TimelineRow>,
    /// How many jobs there is no room for here.
    pub omitted: usize,
    /// How many the namespace filter hides.
    pub in_other_namespaces: usize,
}

pub struct TimelineRow {
    /// None for pods that the leader counts and has not yet recorded.
    pub job: Option<JobRef>,
    pub gpus: Gpus,
    pub state: &'static str,
    pub severity: Severity,
    pub start: Option<Time>,
    pub end: Option<Time>,
    /// Why it has no start or no end, or that its end is only an estimate.
    pub note: Option<String>,
    /// The job that it comes after.
    pub after: Option<JobRef>,
    /// Where it starts and ends, as fractions of the axis.
    pub bar: Option<(f64, f64)>,
}

impl Timeline {
    pub fn of(limit: &LimitId, local: &LocalReconciler, filter: &ViewFilter) -> Self {
        let mut jobs = local.outlook().schedule(limit);
        let all = jobs.len();
        jobs.retain(|it| filter.namespace.as_ref().is_none_or(|name| *name == it.job.namespace));
        let in_other_namespaces = all - jobs.len();
        let place = filter.namespace.as_ref().map(|name| format!(" in namespace {name}"));
        let if_empty = format!("Nothing{} runs or waits under it.", place.unwrap_or_default());
        Self { in_other_namespaces, ..Self::of_jobs(jobs, local.read_at, &if_empty) }
    }

    /// Returns what a tenant can know: the namespace's own work, with the plans that its Workloads carry.
    pub fn of_namespace(overview: &Overview) -> Result<Self, Unavailable> {
        let scheduled = |it: &WorkloadSummary| {
            let plan = it.decision.as_ref().and_then(|last| last.plan.clone());
            let (phase, start) = match (it.running_since, it.stages.admission.state) {
                (Some(since), _) => {
                    let length = it
                        .deadline
                        .map_or(RunLength::Unknown, |end| RunLength::Enforced(end.since(since)));
                    (Phase::Running(length), Some(since))
                }
                (None, JobState::Held) => {
                    (Phase::Held(plan.clone()), plan.and_then(|plan| plan.start))
                }
                _ => return None,
            };
            let job = JobName {
                namespace: it.job.namespace.clone(),
                name: format!("{}/{}", it.job.kind, it.job.name),
            };
            (it.gpus > Gpus::ZERO).then_some(ScheduledJob {
                job,
                gpus: it.gpus,
                phase,
                start,
                end: it.deadline,
            })
        };
        let mut jobs: Vec<ScheduledJob> =
            overview.workloads.iter().rev().filter_map(scheduled).collect();
        jobs.sort_by_key(|it| match it.phase {
            Phase::Held(_) => (true, it.start.unwrap_or(Time::NEVER)),
            _ => (false, it.end.unwrap_or(Time::NEVER)),
        });
        let if_empty = format!("Nothing runs or is held in {}.", overview.scope());
        overview.if_visible(WORKLOADS, Self::of_jobs(jobs, overview.read_at, &if_empty))
    }

    fn of_jobs(jobs: Vec<ScheduledJob>, now: Time, if_empty: &str) -> Self {
        let all = jobs.len();
        let (held, running): (Vec<_>, Vec<_>) =
            jobs.into_iter().partition(|it| matches!(it.phase, Phase::Held(_)));
        let shown: Vec<_> =
            running.into_iter().take(MAX_ROWS).chain(held.into_iter().take(MAX_ROWS)).collect();
        let last = shown.iter().filter_map(|it| it.end.or(it.start)).max().unwrap_or(now);
        // The axis goes a little past the last time, so that work with no known end looks longer.
        let length = Seconds((last.since(now).0.saturating_mul(11) / 10).max(SHORTEST_AXIS.0));
        let fraction = |time: Time| time.since(now).0 as f64 / length.0 as f64;
        let row = |job: ScheduledJob| TimelineRow {
            bar: job.start.map(|start| (fraction(start), job.end.map_or(1.0, fraction))),
            ..TimelineRow::of(job)
        };
        Self {
            from: now,
            to: now.plus(length),
            omitted: all - shown.len(),
            in_other_namespaces: 0,
            rows: non_empty(shown.into_iter().map(row).collect(), if_empty),
        }
    }
}

impl TimelineRow {
    fn of(ScheduledJob { job, gpus, phase, start, end }: ScheduledJob) -> Self {
        let (state, severity) = match &phase {
            Phase::Running(_) => ("Admitted", Severity::Good),
            Phase::Lingering => ("Held by pods", Severity::Waiting),
            Phase::Starting => ("Starting", Severity::Good),
            Phase::Held(_) if start.is_some() => ("Planned", Severity::Held),
            Phase::Held(_) => ("Held", Severity::Held),
        };
        let note = match &phase {
            Phase::Running(RunLength::Endless) => Some("It is a service.".to_owned()),
            Phase::Running(RunLength::Estimated(_)) if end.is_some() => {
                Some("The end is its owner's estimate.".to_owned())
            }
            Phase::Running(RunLength::Estimated(_)) => {
                Some("It has outrun its estimate.".to_owned())
            }
            Phase::Held(Some(plan)) => plan.why_there_is_no_start(),
            Phase::Held(None) => Some("More than a limit holds it.".to_owned()),
            _ => None,
        };
        let after = match phase {
            Phase::Held(Some(PlannedStart { after: Some(job), .. })) => Some(JobRef::from(&job)),
            _ => None,
        };
        let job = (!job.name.is_empty()).then(|| JobRef::from(&job));
        Self { job, gpus, state, severity, start, end, note, after, bar: None }
    }
}
