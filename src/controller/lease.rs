//! Leader election. It only saves wasted work: safety rests on the journal's head.
//!
//! This is written here because the lease crates for kube renew without a resourceVersion, so a
//! leader that was paused could overwrite its successor's claim. Every write here names the version
//! that it read.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::ObjectMeta;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::cluster::client::{ApiError, NamespacedClient};
use crate::cluster::progress::{ANNOTATION, LEASE as NAME, MeteringProgress};
use crate::cluster::typed::TypedApi;
use crate::model::duration::Seconds;

/// The holder of a Lease that has been released.
const NOBODY: &str = "";
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// One replica's side of the election.
pub struct LeaderElector {
    leases: TypedApi<Lease>,
    identity: String,
    duration: Duration,
    observed: Option<Observation>,
    /// How far this replica has metered pods. Each renewal passes it on to the next leader.
    progress: watch::Receiver<Option<MeteringProgress>>,
}

/// A version of another replica's Lease, and when we first saw it. Expiry is measured from that
/// moment on our own clock, so the hosts' clocks need not agree.
struct Observation {
    version: Option<String>,
    since: Instant,
}

enum Claim {
    Ours,
    HeldByAnother,
}

impl LeaderElector {
    pub fn new(
        cluster: &NamespacedClient,
        duration: Seconds,
        progress: watch::Receiver<Option<MeteringProgress>>,
    ) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.to_owned());
        Self {
            leases: cluster.api(),
            identity: format!("{host}_{:08x}", fastrand::u32(..)),
            duration: Duration::from_secs(duration.0.clamp(1, 3600)),
            observed: None,
            progress,
        }
    }

    /// Returns once this replica holds the lease.
    pub async fn acquire(&mut self) {
        loop {
            match self.claim().await {
                Ok(Claim::Ours) => return,
                Ok(Claim::HeldByAnother) => {}
                // Another replica claimed it first.
                Err(error) if error.has_code(409) => {}
                Err(error) => tracing::warn!(%error, "cannot take the lease"),
            }
            sleep(self.retry_period()).await;
        }
    }

    /// Keeps renewing the lease. Returns once another replica holds it, or could soon take it.
    pub async fn hold(&mut self) {
        let mut renewed = Instant::now();
        loop {
            sleep(self.retry_period()).await;
            let started = Instant::now();
            let deadline = renewed + self.duration * 3 / 4;
            match timeout_at(deadline, self.claim()).await {
                Ok(Ok(Claim::Ours)) => renewed = started,
                Ok(Err(error)) if started < deadline => {
                    tracing::warn!(%error, "cannot renew the lease")
                }
                _ => return,
            }
        }
    }

    /// Gives the lease up, so that the next leader need not wait. If this fails, the lease expires.
    pub async fn release(&mut self) {
        let release = async {
            if let Some(lease) = self.leases.get(NAME).await?
                && holder(&lease) == self.identity
            {
                self.write(NOBODY, lease.metadata).await?;
            }
            Ok::<(), ApiError>(())
        };
        let _ = timeout(RELEASE_TIMEOUT, release).await;
    }

    fn retry_period(&self) -> Duration {
        self.duration / 8
    }

    /// Takes or renews the lease, unless another replica holds it and it has not expired.
    async fn claim(&mut self) -> Result<Claim, ApiError> {
        let current = self.leases.get(NAME).await?;
        if let Some(lease) = &current
            && ![&self.identity, NOBODY].contains(&holder(lease))
            && !self.has_expired(lease)
        {
            return Ok(Claim::HeldByAnother);
        }
        self.write(&self.identity, current.unwrap_or_default().metadata).await?;
        Ok(Claim::Ours)
    }

    /// Whether we have seen this same version of the Lease for its whole duration.
    fn has_expired(&mut self, lease: &Lease) -> bool {
        let version = &lease.metadata.resource_version;
        self.observed.take_if(|observed| observed.version != *version);
        let observed = self
            .observed
            .get_or_insert_with(|| Observation { version: version.clone(), since: Instant::now() });
        let seconds =
            lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
        observed.since.elapsed() >= seconds.map_or(self.duration, Duration::from_secs)
    }

    async fn write(&self, holder: &str, current: ObjectMeta) -> Result<(), ApiError> {
        let ObjectMeta { resource_version, mut annotations, .. } = current;
        if let Some(progress) = &*self.progress.borrow() {
            let text = serde_json::json!(progress).to_string();
            annotations.get_or_insert_default().insert(ANNOTATION.to_owned(), text);
        }
        let name = Some(NAME.to_owned());
        let metadata = ObjectMeta { name, resource_version, annotations, ..ObjectMeta::default() };
        let spec = LeaseSpec {
            holder_identity: Some(holder.to_owned()),
            lease_duration_seconds: self.duration.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(crate::cluster::timestamp())),
            ..LeaseSpec::default()
        };
        self.leases.put(&Lease { metadata, spec: Some(spec) }).await?;
        Ok(())
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or(NOBODY)
}
