//! The jobs whose pods hold GPUs now beyond what Kueue has admitted, according to the journal.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Number;

use super::installation;
use super::job_ref::JobRef;
use crate::cluster::client::NamespacedClient;
use crate::ledger::pod_use::PodUse;
use crate::ledger::state::LedgerState;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::settings::Settings;

/// The JSON form is part of the output of `audit` and `why`, and must stay stable.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldByPods {
    pub team: Option<String>,
    #[serde(flatten)]
    pub job: JobRef,
    /// `lingering` or `unqueued`.
    pub source: &'static str,
    pub gpus: Number,
    /// The GPUs of its pods that have no node yet.
    #[serde(rename = "pendingGPUs")]
    pub pending_gpus: Number,
    /// When its last grace period ends, if all of its pods are terminating.
    pub until: Option<Time>,
    /// Whether the GPUs fill caps and budgets.
    pub fills_limits: bool,
    /// Whether a pod also has a claim whose GPUs cannot be counted.
    pub has_uncounted_claim: bool,
}

impl HeldByPods {
    /// Returns None if the journal's leader has never metered pods.
    pub async fn read(
        cluster: &NamespacedClient,
        settings: &Settings,
        now: Time,
    ) -> anyhow::Result<Option<Vec<Self>>> {
        installation::read_journal(cluster, async |journal| {
            Ok(Self::all(&journal.ledger, settings, now))
        })
        .await
    }

    /// Returns them by namespace and job, or None if pods have never been metered.
    pub fn all(ledger: &LedgerState, settings: &Settings, now: Time) -> Option<Vec<Self>> {
        let is_holding = |pods: &&PodUse| {
            pods.gpus_at(now) + pods.pending_gpus > Gpus::ZERO || pods.has_uncounted_claim
        };
        let mut all: Vec<&PodUse> =
            ledger.pods.as_ref()?.open.values().map(Arc::as_ref).filter(is_holding).collect();
        all.sort_by_key(|pods| (&pods.account.consumer.namespace, &pods.owner));
        let describe = |pods: &PodUse| Self {
            team: pods.account.consumer.team.clone(),
            job: JobRef::parse(&format!("{}/{}", pods.account.consumer.namespace, pods.owner)),
            source: pods.source.name(),
            gpus: pods.gpus_at(now).number(),
            pending_gpus: pods.pending_gpus.number(),
            until: pods.ends_by,
            fills_limits: pods.fills_limits(settings),
            has_uncounted_claim: pods.has_uncounted_claim,
        };
        Some(all.into_iter().map(describe).collect())
    }

    /// Returns what a reader has to know beside the job, its source and its GPUs.
    pub fn notes(&self) -> Vec<String> {
        let mut notes =
            Vec::from_iter(self.until.map(|time| format!("until {time} at the latest")));
        if self.pending_gpus != Gpus::ZERO.number() {
            notes.push(format!("{} more wait for a node", self.pending_gpus));
        }
        if self.has_uncounted_claim {
            notes.push("a claim of theirs cannot be counted".to_owned());
        }
        if !self.fills_limits {
            notes.push("outside caps and budgets".to_owned());
        }
        notes
    }
}
