//! One stay of a Workload on GPUs, from its ALLOW to its end. A preempted job has several.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::labels::Labels;
use crate::model::time::Time;
use crate::policy::assess::Share;
use crate::policy::caps::Holder;

/// Who pays. A run keeps the account that it started with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    #[serde(flatten)]
    pub holder: Holder,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
}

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
    /// Whether Kueue stops it at that time.
    pub is_bound: bool,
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
    pub fn row(&self, to: Time, is_estimated: bool) -> Row {
        let stretches = self.past.iter().cloned().chain(self.present(to)).collect();
        Row {
            account: Arc::new(self.account.clone()),
            owner: self.owner.clone(),
            stretches,
            is_estimated,
        }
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
