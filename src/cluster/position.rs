//! How far the leader has metered pods, kept in an annotation of its Lease.
//!
//! The journal is written only when use changes. The Lease is renewed anyway, so it can say for free
//! that nothing else happened up to a moment ago. The position only narrows what a new leader has to
//! assume, and the journal is right without it.

use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};

use super::client::{ApiError, NamespacedClient};
use crate::model::time::Time;

pub const LEASE: &str = "gpugate";
pub const ANNOTATION: &str = "gpugate.dev/pods-metered";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    /// All use by pods up to this time is in the journal.
    pub until: Time,
    /// So is every pod that was deleted up to this version.
    pub resource_version: String,
    /// The journal's last entry at that moment.
    pub entry: u64,
}

impl Position {
    pub async fn read(cluster: &NamespacedClient) -> Result<Option<Self>, ApiError> {
        let lease = cluster.api::<Lease>().get(LEASE).await?;
        let text = lease.and_then(|lease| lease.metadata.annotations?.remove(ANNOTATION));
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
    }
}
