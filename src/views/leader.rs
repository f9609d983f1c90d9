//! Whether a replica of gpugate is deciding, as far as the caller can see.

use k8s_openapi::api::coordination::v1::Lease;
use serde::Serialize;

use crate::cluster::client::{ApiError, NamespacedClient};
use crate::cluster::now;
use crate::cluster::progress::LEASE;
use crate::model::duration::Seconds;
use crate::model::time::Time;

/// How long after a leader has given up its lease another replica should have taken it.
const HANDOVER_TIME: Seconds = Seconds(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Leader {
    /// The replica with this name holds the lease.
    Present(String),
    /// No replica has held the lease since this time.
    AbsentSince(Time),
    /// The caller may not read the lease, or the namespace has none.
    #[default]
    Unknown,
}

impl Leader {
    pub async fn read(cluster: &NamespacedClient) -> Result<Self, ApiError> {
        Ok(cluster.api::<Lease>().get(LEASE).await?.and_then(Self::of).unwrap_or_default())
    }

    /// Takes a refusal or a failure for not knowing.
    pub async fn read_if_allowed(cluster: &NamespacedClient) -> Self {
        Self::read(cluster).await.unwrap_or_default()
    }

    fn of(lease: Lease) -> Option<Self> {
        let spec = lease.spec?;
        let (renewed, holder) = (Time::from(spec.renew_time?.0), spec.holder_identity?);
        // The lease is given twice its duration, because this machine's clock is not the leader's.
        let duration = Seconds(u64::try_from(spec.lease_duration_seconds?).ok()? * 2);
        Some(match now().since(renewed) {
            age if holder.is_empty() && age <= HANDOVER_TIME => Self::Unknown,
            age if holder.is_empty() || age > duration => Self::AbsentSince(renewed),
            _ => Self::Present(holder),
        })
    }

    pub fn absent_since(&self) -> Option<Time> {
        match self {
            Self::AbsentSince(time) => Some(*time),
            Self::Present(_) | Self::Unknown => None,
        }
    }
}
