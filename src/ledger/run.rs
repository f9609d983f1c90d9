//! A run, and the usage that it leaves behind.

use std::sync::Arc;

use super::unknown::UnknownKeys;
use crate::model::account::{Account, Allocation, capped_gpus, total_gpus};
use crate::model::amount::Amount;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::priority::ClassTerms;
use crate::model::time::Time;
use crate::policy::settings::Settings;

/// One stay of a Workload on GPUs, from its ALLOW to its end. A preempted job has several runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// The id of the decision that allowed the run.
    pub decision_id: String,
    /// The Kueue Workload's uid.
    pub uid: String,
    /// The Kueue Workload's name.
    pub workload: String,
    /// The job's uid.
    pub owner_uid: String,
    /// The job, as `Kind/name`.
    pub owner: String,
    pub account: Account,
    /// The GPUs that the run has now.
    pub allocations: Vec<Allocation>,
    pub allowed_at: Time,
    /// How long it expects to run. None for a service, and for a job that does not say.
    pub run_time: Option<Seconds>,
    /// Whether it is stopped at its run time: by Kueue or, for a pod group, by the leader.
    pub is_time_limited: bool,
    /// How long its pods may keep their GPUs after it has ended.
    pub shutdown_time: Seconds,
    /// A grace period that is too short to be part of `shutdown_time`.
    pub short_grace_period: Seconds,
    pub is_service: bool,
    /// For a service, the rate of all its replicas without a rollout's surge, with this one.
    pub steady_rate: Option<Amount>,
    pub is_elastic: bool,
    /// The length of the Workload's earlier runs by Kueue's count, when this one was allowed.
    pub ran_before: Seconds,
    /// When Kueue admitted the Workload.
    pub began_at: Option<Time>,
    /// The time up to which the Workload's use had been charged already, when this run was opened.
    pub charged_from: Option<Time>,
    /// What the run used before each change of its size.
    pub earlier_usage: Vec<UsageInterval>,
    pub unknown_keys: UnknownKeys,
}

/// How GPUs came to be in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// The AdmissionCheck allowed them.
    #[default]
    Queued,
    /// Pods of an allowed job hold them beyond what its Workload has admitted.
    Lingering,
    /// Pods that never passed the check hold them.
    Unqueued,
    /// As `Unqueued`, under an exception that lets the pods skip the queue.
    Excepted,
}

impl Source {
    /// Returns the value that `usage --by source` shows.
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Lingering => "lingering",
            Self::Unqueued | Self::Excepted => "unqueued",
        }
    }

    /// Returns whether such use fills caps and budgets.
    pub fn fills_limits(self, settings: &Settings) -> bool {
        match self {
            Self::Queued | Self::Lingering => true,
            Self::Unqueued => settings.count_unqueued,
            Self::Excepted => false,
        }
    }
}

/// One allocation, held from one time to another.
#[derive(Clone, Debug, PartialEq)]
pub struct UsageInterval {
    pub allocation: Allocation,
    pub from: Time,
    pub to: Time,
}

impl UsageInterval {
    /// Returns an interval for each allocation, or none if `to` is not after `from`.
    pub fn all(allocations: &[Allocation], from: Time, to: Time) -> Vec<Self> {
        let held = if from < to { allocations } else { &[] };
        held.iter().map(|allocation| Self { allocation: allocation.clone(), from, to }).collect()
    }
}

/// All that one run used, or what a job's pods held for a while beyond its runs.
#[derive(Clone, Debug, PartialEq)]
pub struct UsageRecord {
    pub account: Arc<Account>,
    /// The job, as `Kind/name`.
    pub owner: String,
    pub source: Source,
    pub intervals: Vec<UsageInterval>,
    /// Whether the run's start or end was not seen, so that its length is an upper bound.
    pub is_estimated: bool,
}

impl Run {
    /// Returns the Workload's `namespace/name`.
    pub fn workload_key(&self) -> String {
        format!("{}/{}", self.account.consumer.namespace, self.workload)
    }

    pub fn gpus(&self) -> Gpus {
        total_gpus(&self.allocations)
    }

    /// Returns the GPUs that count against caps, which a best-effort run's do not.
    pub fn capped_gpus(&self) -> Gpus {
        capped_gpus(&self.allocations)
    }

    /// Returns the terms of the priority class that the run is metered under now.
    pub fn class(&self) -> Option<&ClassTerms> {
        self.allocations.first()?.class.as_ref()
    }

    /// Returns the GPU time and the cost of one second at the present size.
    pub fn rate(&self) -> Amount {
        self.allocations.iter().map(Allocation::rate).sum()
    }

    /// Returns the use of the present allocations, from when the run got them until `to`. There is
    /// none before the run has begun, because waiting is free.
    pub fn present_usage(&self, to: Time) -> Vec<UsageInterval> {
        match self.earlier_usage.last().map(|last| last.to).or(self.began_at) {
            Some(from) => self.intervals(from.max(self.charged_from.unwrap_or(from)), to),
            None => Vec::new(),
        }
    }

    /// Returns the present allocations as if they were held from `from` to `to`.
    pub fn intervals(&self, from: Time, to: Time) -> Vec<UsageInterval> {
        UsageInterval::all(&self.allocations, from, to)
    }

    /// Returns all that the run has used up to `to`. A resize can be later than that, if the leader
    /// had yet to see the run's end.
    pub fn usage_until(&self, to: Time) -> Vec<UsageInterval> {
        let earlier = self.earlier_usage.iter().filter(|interval| interval.from < to);
        let cut = |it: &UsageInterval| UsageInterval { to: it.to.min(to), ..it.clone() };
        earlier.map(cut).chain(self.present_usage(to)).collect()
    }

    /// Returns the record that the run would leave if it ended at `to`.
    pub fn record_until(&self, to: Time) -> UsageRecord {
        UsageRecord {
            account: Arc::new(self.account.clone()),
            owner: self.owner.clone(),
            source: Source::Queued,
            intervals: self.usage_until(to),
            is_estimated: false,
        }
    }

    /// Returns when a run with a time limit is stopped. Until it has begun, the time is counted from
    /// its ALLOW.
    pub fn deadline(&self) -> Option<Time> {
        let start = self.began_at.unwrap_or(self.allowed_at);
        if self.is_time_limited { self.run_time.map(|limit| start.plus(limit)) } else { None }
    }

    /// Returns the latest time up to which the run can have lasted: `now`, or its deadline.
    pub fn latest_end(&self, now: Time) -> Time {
        self.deadline().map_or(now, |deadline| now.min(deadline))
    }
}
