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

use self::lease::LeaderElector;
use self::status::LeaderStatus;
use crate::cluster::backoff::Backoff;
use crate::cluster::cache::Cache;
use crate::cluster::client::NamespacedClient;
use crate::journal::JournalError;
use crate::telemetry::metrics::METRICS;

/// Runs until `stop`, then hands the lease over.
pub async fn run(cluster: NamespacedClient, cache: Arc<Cache>, stop: CancellationToken) {
    let Some(snapshot) = stop.run_until_cancelled(cache.listed()).await else { return };
    let mut lease = LeaderElector::new(&cluster, snapshot.settings.lease_duration);
    let campaign = async {
        loop {
            lease.acquire().await;
            tracing::info!("leading");
            METRICS.leader.set(1);
            // A leader that has lost the lease is dropped where it stands, not drained.
            tokio::select! {
                biased;
                () = lease.hold() => tracing::warn!("lost the lease"),
                () = lead(&cluster, &cache) => {}
            }
            METRICS.step_down();
        }
    };
    stop.run_until_cancelled(campaign).await;
    METRICS.step_down();
    lease.release().await;
}

/// Never returns.
async fn lead(cluster: &NamespacedClient, cache: &Cache) {
    let (leader_status, leader_status_seen) = watch::channel(LeaderStatus::default());
    let sessions = async {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = session::run(cluster, cache, &leader_status).await;
            tracing::error!(%error, "cannot decide; Workloads wait");
            METRICS.journal_failures.inc();
            METRICS.deciding.set(0);
            if let JournalError::Damaged(_) = error {
                leader_status
                    .send_modify(|leader_status| leader_status.damage = Some(error.to_string()));
            }
            tokio::time::sleep(backoff.next()).await;
        }
    };
    tokio::join!(sessions, status::keep(&cluster.client, cache, leader_status_seen));
}
