//! A held job's planned start, as its owner and the views read it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::limits::planner::{Forecast, JobName, NoStart};
use crate::model::prose::{quoted, sentence};
use crate::model::time::Time;

/// The leader's present plans, by the Workload's `namespace/name`.
pub type PlannedStarts = BTreeMap<String, PlannedStart>;

/// The JSON form is API, in the Workload's annotation and in the output of `why`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedStart {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<Time>,
    /// Why there is no `start`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<NoStart>,
    /// The limit that decides it, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    /// Whether held work goes before it on that limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_work_ahead: bool,
    /// The first of that work, if the reader may know of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<JobName>,
    /// A policy whose `preemptWithinCaps` is off, and would let it start now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub could_preempt_under: Option<String>,
    /// When this was worked out.
    pub as_of: Time,
}

impl PlannedStart {
    pub fn of(forecast: Forecast, now: Time) -> Self {
        Self {
            start: forecast.start.ok(),
            reason: forecast.start.err(),
            limit: forecast.limit.map(|limit| limit.to_string()),
            has_work_ahead: forecast.after.is_some(),
            after: forecast.after,
            could_preempt_under: None,
            as_of: now,
        }
    }

    /// Returns the plan without the name of any job of another namespace.
    pub fn for_namespace(mut self, namespace: &str) -> Self {
        self.after.take_if(|job| job.namespace != namespace);
        self
    }

    /// Returns whether the two say the same, whenever they were worked out.
    pub fn are_alike(one: Option<&Self>, other: Option<&Self>) -> bool {
        match (one, other) {
            (Some(one), Some(other)) => *one == Self { as_of: one.as_of, ..other.clone() },
            _ => one.is_none() && other.is_none(),
        }
    }

    /// Returns the reason as a sentence, if there is no start.
    pub fn why_there_is_no_start(&self) -> Option<String> {
        self.reason.map(|reason| sentence(&self.why_there_is_none(reason)))
    }

    fn why_there_is_none(&self, reason: NoStart) -> String {
        let limit = self.limit.as_deref().unwrap_or("its limit");
        let keeps_nobody = |cause: String| format!("{cause}, so it keeps nobody waiting");
        match reason {
            NoStart::UnknownRunTime => format!("work under {limit} has no known end"),
            NoStart::PastBackfillDepth => {
                format!("it is past the backfill depth of {limit}, and starts in strict order")
            }
            NoStart::AwaitsPreemption => {
                "it starts when the jobs that were stopped for it have released their GPUs"
                    .to_owned()
            }
            NoStart::ServicesFillCap => {
                keeps_nobody(format!("services leave it no room under {limit}"))
            }
            NoStart::NoBudgetPeriod => keeps_nobody(format!("no reset of {limit} gives it room")),
            NoStart::NeverFits => keeps_nobody(format!("it can never fit {limit}")),
            NoStart::QueueStopped => keeps_nobody("its queue is stopped".to_owned()),
            NoStart::QueueInactive => keeps_nobody("its queue admits nothing from here".to_owned()),
            NoStart::QueueTooSmall => keeps_nobody("its queue is too small for it".to_owned()),
            NoStart::QueueFull => keeps_nobody("other work fills its queue".to_owned()),
            NoStart::Other => "a newer gpugate knows why".to_owned(),
        }
    }
}

impl fmt::Display for PlannedStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "As of {}, ", self.as_of)?;
        match (self.start, self.reason) {
            (Some(start), _) => write!(f, "its planned start is {start}.")?,
            (None, reason) => write!(
                f,
                "it has no planned start: {}.",
                self.why_there_is_none(reason.unwrap_or(NoStart::Other))
            )?,
        }
        match (&self.after, &self.limit) {
            (Some(job), _) => write!(f, " It comes after {job}.")?,
            (None, Some(limit)) if self.has_work_ahead => {
                write!(f, " It comes after earlier work under {limit}.")?
            }
            _ => {}
        }
        if let Some(policy) = &self.could_preempt_under {
            write!(
                f,
                " Jobs of lower priority fill its cap. It would stop them if GPU policy {} had preemptWithinCaps.",
                quoted(policy)
            )?;
        }
        Ok(())
    }
}
