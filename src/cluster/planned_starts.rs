//! The ConfigMap in which the leader publishes its planned starts, for `why` and the console.
//!
//! It is no part of the journal. No decision reads it, and it needs no backup.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use tokio::sync::watch;

use super::backoff::Backoff;
use super::client::{ApiError, NamespacedClient};
use crate::reconcile::planned_start::PlannedStarts;

const NAME: &str = "gpugate-planned-starts";
const KEY: &str = "plans.json";

/// Returns the published plans. There are none if the caller may not read them.
pub async fn read(cluster: &NamespacedClient) -> PlannedStarts {
    let stored = cluster.api::<ConfigMap>().get(NAME).await.ok().flatten();
    let text = stored.and_then(|stored| stored.data?.remove(KEY)).unwrap_or_default();
    serde_json::from_str(&text).unwrap_or_default()
}

/// Writes each new value, and tries again until that works. Returns when the sender is dropped.
pub async fn publish(cluster: NamespacedClient, mut plans: watch::Receiver<Option<PlannedStarts>>) {
    let mut backoff = Backoff::default();
    while plans.changed().await.is_ok() {
        let latest = plans.borrow_and_update().clone().unwrap_or_default();
        if let Err(error) = write(&cluster, &latest).await {
            tracing::warn!(%error, "cannot publish the planned starts; trying again");
            tokio::time::sleep(backoff.next()).await;
            plans.mark_changed();
        }
    }
}

async fn write(cluster: &NamespacedClient, plans: &PlannedStarts) -> Result<(), ApiError> {
    let api = cluster.api::<ConfigMap>();
    let stored = api.get(NAME).await?;
    if plans.is_empty() {
        return if stored.is_some() { api.delete(NAME).await } else { Ok(()) };
    }
    let new = || ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
    let metadata = stored.map_or_else(new, |stored| stored.metadata);
    let data = [(KEY.to_owned(), serde_json::json!(plans).to_string())].into();
    api.put(&ConfigMap { metadata, data: Some(data), ..ConfigMap::default() }).await.map(drop)
}
