//! The AdmissionCheck. Every replica runs this, and the one that holds the lease decides.

mod lease;
mod session;
mod status;
pub mod writes;

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::lease::Lease;
use crate::cluster::cache::Cache;
use crate::cluster::watch::Backoff;
use crate::journal::JournalError;
use crate::journal::shelf::ConfigMaps;

/// Runs until `stop`, then hands the lease over.
pub async fn run(home: ConfigMaps, cache: Arc<Cache>, stop: CancellationToken) {
    let Some(snapshot) = stop.run_until_cancelled(cache.listed()).await else { return };
    let mut lease = Lease::new(&home, snapshot.settings.lease_duration);
    let campaign = async {
        loop {
            lease.acquire().await;
            tracing::info!("leading");
            // A leader that has lost the lease is dropped where it stands, not drained.
            tokio::select! {
                biased;
                () = lease.hold() => tracing::warn!("lost the lease"),
                () = lead(&home, &cache) => {}
            }
        }
    };
    stop.run_until_cancelled(campaign).await;
    lease.release().await;
}

/// Never returns.
async fn lead(home: &ConfigMaps, cache: &Cache) {
    let (damage, damage_seen) = watch::channel(None);
    let sessions = async {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = session::run(home, cache, &damage).await;
            tracing::error!(%error, "cannot decide; Workloads wait");
            if let JournalError::Damaged(_) = error {
                damage.send_replace(Some(error.to_string()));
            }
            tokio::time::sleep(backoff.next()).await;
        }
    };
    tokio::join!(sessions, status::keep(&home.client, cache, damage_seen));
}
