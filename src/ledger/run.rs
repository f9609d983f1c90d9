//! A run, and the usage that it leaves behind.

use std::sync::Arc;

use crate::model::account::{Account, Allocation, total_gpus};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::time::Time;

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
    pub is_service: bool,
    pub is_elastic: bool,
    /// The length of the Workload's earlier runs by Kueue's count, when this one was allowed.
    pub ran_before: Seconds,
    /// When Kueue admitted the Workload.
    pub began_at: Option<Time>,
    /// What the run used before each change of its size.
    pub earlier_usage: Vec<UsageInterval>,
}

/// One allocation, held from one time to another.
#[derive(Clone, Debug, PartialEq)]
pub struct UsageInterval {
    pub allocation: Allocation,
    pub from: Time,
    pub to: Time,
}

/// All that one run used.
#[derive(Clone, Debug, PartialEq)]
pub struct UsageRecord {
    pub account: Arc<Account>,
    /// The job, as `Kind/name`.
    pub owner: String,
    pub intervals: Vec<UsageInterval>,
    /// Whether the run's start or end was not seen, so that its length is an upper bound.
    pub is_estimated: bool,
}

impl Run {
    pub fn gpus(&self) -> Gpus {
        total_gpus(&self.allocations)
    }

    /// Returns the use of the present allocations, from when the run got them until `to`. There is
    /// none before the run has begun, because waiting is free.
    pub fn present_usage(&self, to: Time) -> Vec<UsageInterval> {
        match self.earlier_usage.last().map(|last| last.to).or(self.began_at) {
            Some(from) if from < to => self.intervals(from, to),
            _ => Vec::new(),
        }
    }

    /// Returns the present allocations as if they were held from `from` to `to`.
    pub fn intervals(&self, from: Time, to: Time) -> Vec<UsageInterval> {
        let allocations = self.allocations.iter().cloned();
        allocations.map(|allocation| UsageInterval { allocation, from, to }).collect()
    }

    /// Returns all that the run has used up to `to`.
    pub fn usage_until(&self, to: Time) -> Vec<UsageInterval> {
        self.earlier_usage.iter().cloned().chain(self.present_usage(to)).collect()
    }

    /// Returns the record that the run would leave if it ended at `to`.
    pub fn record_until(&self, to: Time) -> UsageRecord {
        UsageRecord {
            account: Arc::new(self.account.clone()),
            owner: self.owner.clone(),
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
