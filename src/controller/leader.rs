//! The loop of every replica: win the lease, lead until it is lost, and try again.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::lease::LeaderElector;
use super::session::{self, Term};
use super::status::{self, LeaderStatus};
use crate::cluster::backoff::Backoff;
use crate::cluster::cache::Cache;
use crate::cluster::client::NamespacedClient;
use crate::cluster::progress::MeteringProgress;
use crate::telemetry::metrics::METRICS;

/// Runs until `stop` is cancelled, then releases the lease. Pods in `excluded_namespaces` are not metered.
pub async fn run(
    cluster: NamespacedClient,
    cache: Arc<Cache>,
    excluded_namespaces: Vec<String>,
    stop: CancellationToken,
) {
    let Some(snapshot) = stop.run_until_cancelled(cache.listed()).await else { return };
    let progress = watch::Sender::new(None);
    let mut elector =
        LeaderElector::new(&cluster, snapshot.settings.lease_duration, progress.subscribe());
    let campaign = async {
        loop {
            elector.acquire().await;
            tracing::info!("leading");
            METRICS.leader.set(1);
            // When the lease is lost, work in progress is cancelled at once rather than finished.
            tokio::select! {
                biased;
                () = elector.hold() => tracing::warn!("lost the lease"),
                () = lead(&cluster, &cache, &excluded_namespaces, &progress) => {}
            }
            progress.send_replace(None);
            METRICS.step_down();
        }
    };
    stop.run_until_cancelled(campaign).await;
    METRICS.step_down();
    elector.release().await;
}

/// Decides on Workloads and writes statuses. If the journal fails, a new term starts. Never returns.
async fn lead(
    cluster: &NamespacedClient,
    cache: &Cache,
    excluded_namespaces: &[String],
    progress: &watch::Sender<Option<MeteringProgress>>,
) {
    let (sender, receiver) = watch::channel(LeaderStatus::default());
    let term = Term { cluster, cache, excluded_namespaces, leader_status: &sender, progress };
    let sessions = async {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = session::run(term).await;
            tracing::error!(%error, "cannot decide; Workloads wait");
            METRICS.journal_failures.inc();
            METRICS.deciding.set(0);
            METRICS.metering_pods.set(0);
            if let Some(reason) = error.lasting_reason() {
                sender
                    .send_modify(|status| status.journal_error = Some((reason, error.to_string())));
            }
            tokio::time::sleep(backoff.next()).await;
        }
    };
    tokio::join!(sessions, status::run(&cluster.client, cache, receiver));
}
