//! How far the leader has metered pods, kept in an annotation of its Lease.
//!
//! The journal is written only when use changes. The Lease is renewed anyway, so it can say for free
//! that nothing else happened up to a moment ago. The progress only narrows what a new leader has to
//! assume, and the journal is right without it.

use std::collections::VecDeque;

use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};

use super::client::{ApiError, NamespacedClient};
use crate::model::time::Time;

pub const LEASE: &str = "gpugate";
pub const ANNOTATION: &str = "gpugate.dev/pods-metered";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MeteringProgress {
    /// All use by pods up to this time is in the journal.
    pub until: Time,
    /// So is every pod that was deleted up to this version.
    pub resource_version: String,
    /// The journal's last entry at that moment.
    pub entry: u64,
}

impl MeteringProgress {
    pub async fn read(cluster: &NamespacedClient) -> Result<Option<Self>, ApiError> {
        let lease = cluster.api::<Lease>().get(LEASE).await?;
        let text = lease.and_then(|lease| lease.metadata.annotations?.remove(ANNOTATION));
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
    }
}

/// The versions that the watch of pods has reached lately, with when the meter had each.
#[derive(Default)]
pub struct RecentVersions(VecDeque<(Time, String)>);

impl RecentVersions {
    pub fn push(&mut self, version: String, now: Time) {
        self.0.push_back((now, version));
    }

    /// Returns the progress of a meter that has settled all up to `until`.
    pub fn progress(&mut self, until: Time, entry: u64) -> Option<MeteringProgress> {
        while self.0.get(1).is_some_and(|(time, _)| *time <= until) {
            self.0.pop_front();
        }
        let (_, version) = self.0.front().filter(|(time, _)| *time <= until)?;
        Some(MeteringProgress { until, resource_version: version.clone(), entry })
    }
}
