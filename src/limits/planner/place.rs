//! What the planner gives a waiting job: a place on its limits, and a forecast of its start.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::limits::holdings::RunLength;
use crate::limits::limit::LimitId;
use crate::model::amount::Amount;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::caps::CapId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobName {
    pub namespace: String,
    /// As `Kind/name`.
    pub name: String,
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in namespace {}", self.name, self.namespace)
    }
}

/// The room that one job keeps from later work.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub job: JobName,
    pub start: Start,
    /// The limits on which more room could bring its start forward.
    pub waits_for: Vec<LimitId>,
    pub(super) length: RunLength,
    pub(super) caps: Vec<(CapId, Gpus)>,
    /// What it would use of each budget, by the start of each span.
    pub(super) budgets: Vec<(String, Vec<(Time, Amount)>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    /// It is on its way to Kueue's quota, or waits only for the jobs that it has had stopped.
    Now,
    At(Time),
    /// It waits for work that gives no run time, so it keeps its room from the earliest moment on.
    Unknown {
        not_before: Option<Time>,
    },
    /// It is past the backfill depth. Nothing passes it on the limits whose depth it is past.
    Unplanned,
}

impl Start {
    pub fn time(self) -> Option<Time> {
        match self {
            Self::At(time) => Some(time),
            _ => None,
        }
    }

    pub(super) fn earliest(self, now: Time) -> Time {
        match self {
            Self::At(time) | Self::Unknown { not_before: Some(time) } => time.max(now),
            _ => now,
        }
    }
}

impl Place {
    pub(super) fn unplanned(job: JobName, waits_for: Vec<LimitId>) -> Self {
        let (start, length) = (Start::Unplanned, RunLength::Unknown);
        Self { job, start, waits_for, length, caps: Vec::new(), budgets: Vec::new() }
    }

    /// Returns the limits on which it is a place.
    pub fn limits(&self) -> Vec<LimitId> {
        if self.start == Start::Unplanned {
            return self.waits_for.clone();
        }
        let caps = self.caps.iter().map(|(cap, _)| LimitId::Cap(cap.clone()));
        caps.chain(self.budgets.iter().map(|(name, _)| LimitId::Budget(name.clone()))).collect()
    }

    /// Returns when the job would release its GPUs, if its start and its run time are known.
    pub fn expected_end(&self, now: Time) -> Option<Time> {
        let is_planned = matches!(self.start, Start::Now | Start::At(_));
        self.length.expected_end(self.start.earliest(now)).filter(|_| is_planned)
    }

    pub(super) fn is_open_ended(&self) -> bool {
        matches!(self.start, Start::Unknown { .. })
            || matches!(self.length, RunLength::Unknown | RunLength::Endless)
    }

    pub(super) fn gpus_under(&self, cap: &CapId) -> Gpus {
        self.caps.iter().find(|(id, _)| id == cap).map_or(Gpus::ZERO, |(_, gpus)| *gpus)
    }

    pub(super) fn use_of(&self, budget: &str) -> impl Iterator<Item = (Time, Amount)> {
        self.budgets
            .iter()
            .filter(move |(name, _)| name == budget)
            .flat_map(|(_, spans)| spans)
            .copied()
    }
}

/// When a held job is expected to start.
#[derive(Clone, Debug, PartialEq)]
pub struct Forecast {
    pub start: Result<Time, NoStart>,
    /// The limit that decides it.
    pub limit: Option<LimitId>,
    /// The first job that goes before it on that limit.
    pub after: Option<JobName>,
}

/// Why a held job has no planned start. The names are API, in the Workload's annotation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoStart {
    UnknownRunTime,
    PastBackfillDepth,
    /// It starts when the jobs that were stopped for it have released their GPUs.
    AwaitsPreemption,
    ServicesFillCap,
    NoBudgetPeriod,
    /// It is larger than the limit, or has no price.
    NeverFits,
    QueueStopped,
    QueueInactive,
    QueueTooSmall,
    /// Its queue would have no room for it even if all the work under its cap had ended.
    QueueFull,
    /// A newer version has given a reason that this one does not know.
    #[serde(other)]
    Other,
}

/// Earlier work that an allowed job starts before.
#[derive(Clone, Debug, PartialEq)]
pub struct Passed {
    /// The limit that the two share, in words.
    pub limit: String,
    pub job: JobName,
    pub planned_start: Option<Time>,
}
