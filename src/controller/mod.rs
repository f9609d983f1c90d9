//! The AdmissionCheck. Every replica runs this, and the one that holds the lease decides.

mod announce;
mod budgets;
mod lease;
mod session;
mod status;
pub mod writes;

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::lease::Lease;
use self::status::Outlook;
use crate::cluster::cache::Cache;
use crate::cluster::watch::Backoff;
use crate::journal::JournalError;
use crate::journal::shelf::ConfigMaps;
use crate::telemetry::metrics::METRICS;

/// Runs until `stop`, then hands the lease over.
pub async fn run(home: ConfigMaps, cache: Arc<Cache>, stop: CancellationToken) {
    let Some(snapshot) = stop.run_until_cancelled(cache.listed()).await else { return };
    let mut lease = Lease::new(&home, snapshot.settings.lease_duration);
    let campaign = async {
        loop {
            lease.acquire().await;
            tracing::info!("leading");
            METRICS.leader.set(1);
            // A leader that has lost the lease is dropped where it stands, not drained.
            tokio::select! {
                biased;
                () = lease.hold() => tracing::warn!("lost the lease"),
                () = lead(&home, &cache) => {}
            }
            METRICS.step_down();
        }
    };
    stop.run_until_cancelled(campaign).await;
    METRICS.step_down();
    lease.release().await;
}

/// Never returns.
async fn lead(home: &ConfigMaps, cache: &Cache) {
    let (outlook, outlook_seen) = watch::channel(Outlook::default());
    let sessions = async {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = session::run(home, cache, &outlook).await;
            tracing::error!(%error, "cannot decide; Workloads wait");
            METRICS.journal_failures.inc();
            METRICS.deciding.set(0);
            if let JournalError::Damaged(_) = error {
                outlook.send_modify(|outlook| outlook.damage = Some(error.to_string()));
            }
            tokio::time::sleep(backoff.next()).await;
        }
    };
    tokio::join!(sessions, status::keep(&home.client, cache, outlook_seen));
}
