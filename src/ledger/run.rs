//! One stay of a Workload on GPUs, from its ALLOW to its end. A preempted job has several.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::assess::{Account, Share};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// The decision that allowed it.
    pub decision: String,
    /// The Kueue Workload's uid and name.
    pub uid: String,
    pub workload: String,
    /// The job's uid, and its `Kind/name`.
    pub owner_uid: String,
    pub owner: String,
    pub account: Account,
    /// What it has now.
    pub shares: Vec<Share>,
    pub allowed: Time,
    /// How long it expects to run. None for a service, and for a job that does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_time: Option<Seconds>,
    /// Whether it is stopped at that time: by Kueue or, for a pod group, by the leader.
    pub is_bound: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_service: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_elastic: bool,
    /// Kueue's count of the Workload's earlier runs, when this one was allowed.
    pub ran_before: Seconds,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began: Option<Time>,
    /// What it had before each change of size.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub past: Vec<Stretch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    #[serde(flatten)]
    pub share: Share,
    pub from: Time,
    pub to: Time,
}

impl Run {
    pub fn gpus(&self) -> Gpus {
        self.shares.iter().map(|share| share.gpus).sum()
    }

    /// Its present shares, from when it got them until `to`. None before it has begun: waiting is free.
    pub fn present(&self, to: Time) -> impl Iterator<Item = Stretch> {
        let from = self.past.last().map(|last| last.to).or(self.began).filter(|from| *from < to);
        from.into_iter().flat_map(move |from| {
            self.shares.iter().map(move |share| Stretch { share: share.clone(), from, to })
        })
    }

    /// What it has used up to `to`.
    pub fn stretches(&self, to: Time) -> Vec<Stretch> {
        self.past.iter().cloned().chain(self.present(to)).collect()
    }

    pub fn row(&self, to: Time, is_estimated: bool) -> Row {
        let (account, owner) = (Arc::new(self.account.clone()), self.owner.clone());
        Row { account, owner, stretches: self.stretches(to), is_estimated }
    }

    /// `now`, or when Kueue stopped it at the latest.
    pub fn latest_end(&self, now: Time) -> Time {
        let limit = self.run_time.filter(|_| self.is_bound);
        limit.map_or(now, |limit| now.min(self.began.unwrap_or(self.allowed).plus(limit)))
    }
}

/// What one run used.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub account: Arc<Account>,
    pub owner: String,
    pub stretches: Vec<Stretch>,
    /// Whether its start or end was not seen, and so is a bound rather than a reading.
    pub is_estimated: bool,
}
