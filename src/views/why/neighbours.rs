//! The work of a job's own namespace that has the cap or the quota which the job waits for, or is first in line.

use std::cmp::Reverse;

use serde::Serialize;
use serde_json::Number;

use super::cause::{Cause, Situation};
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::finding::Code;
use crate::reconcile::annotation::DecisionAnnotation;
use crate::views::job_ref::JobRef;
use crate::views::objects::ParsedWorkload;

const MAX_NEIGHBOURS: usize = 5;

/// The JSON form is part of the output of `why`, and must stay stable.
#[derive(Serialize)]
pub struct Neighbour {
    #[serde(flatten)]
    pub job: JobRef,
    pub gpus: Number,
    /// When Kueue stops it, if it has a time limit.
    pub until: Option<Time>,
    /// Whether it does not run, and is ahead in a `StrictFIFO` queue.
    pub waits: bool,
}

pub fn of(situation: &Situation<'_>, cause: Cause) -> Vec<Neighbour> {
    let found = match cause {
        Cause::StrictOrder => earlier_in_queue(situation),
        _ => running(situation, cause),
    };
    let describe = |other: &ParsedWorkload| {
        let assignments = other.model.admission.as_ref().map_or(&[][..], |it| &it.assignments);
        let job = other.model.as_workload(None, assignments);
        Neighbour {
            job: JobRef::new(&job.namespace, &job.kind, &job.name),
            gpus: job.gpus().number(),
            until: other.deadline(),
            waits: !other.model.is_running(),
        }
    };
    found.into_iter().take(MAX_NEIGHBOURS).map(describe).collect()
}

/// Returns the Workloads of the job's LocalQueue that Kueue tries before it, in that order.
fn earlier_in_queue<'a>(situation: &Situation<'a>) -> Vec<&'a ParsedWorkload> {
    let Some(own) = situation.workload else { return Vec::new() };
    let place = |it: &ParsedWorkload| (Reverse(it.model.priority), it.model.created);
    let is_ahead = |it: &&ParsedWorkload| {
        let is_queued = it.model.is_active && it.model.admission.is_none();
        is_queued && it.model.queue == own.model.queue && place(it) <= place(own)
    };
    let mut found: Vec<_> = situation.context.other_workloads.iter().filter(is_ahead).collect();
    found.sort_by_key(|it| place(it));
    found
}

/// Returns the running Workloads that have what the job waits for. Those that end first come first.
fn running<'a>(situation: &Situation<'a>, cause: Cause) -> Vec<&'a ParsedWorkload> {
    let team_of = |it: &ParsedWorkload| DecisionAnnotation::on(&it.model)?.team;
    let cluster_queue = situation.context.local_queue.as_ref().map(|it| &it.spec.cluster_queue);
    let shares_room = |other: &ParsedWorkload| match (cause, situation.code()) {
        (Cause::QuotaInUse | Cause::PreemptedByKueue, _) => {
            other.model.admission.as_ref().map(|it| &it.cluster_queue) == cluster_queue
        }
        (
            Cause::CapFull
            | Cause::WorkAhead
            | Cause::LingeringPods
            | Cause::ServicesFillCap
            | Cause::Preempted,
            code,
        ) => {
            let is_of_team = team_of(other) == situation.workload.and_then(team_of);
            code == Some(Code::OverNamespaceQuota)
                || (code == Some(Code::OverTeamQuota) && is_of_team)
        }
        _ => false,
    };
    let running = situation.context.other_workloads.iter().filter(|it| it.model.is_running());
    let mut found: Vec<_> =
        running.filter(|it| it.model.gpus() > Gpus::ZERO && shares_room(it)).collect();
    found.sort_by_key(|it| it.deadline().unwrap_or(Time::NEVER));
    found
}
