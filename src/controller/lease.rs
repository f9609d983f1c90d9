//! Choosing the replica that decides. It only saves wasted work: safety rests on the journal's head.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::api::LEASES;
use crate::cluster::client::{ApiError, Client, NamespacedClient, version_of};
use crate::model::duration::Seconds;

const NAME: &str = "gpugate";

pub struct Lease {
    client: Client,
    namespace: String,
    identity: String,
    duration: Duration,
    /// The Lease as last seen, and since when it has looked so. Expiry is judged by our own clock
    /// alone, so the hosts' clocks need not agree.
    seen: Option<(Value, Instant)>,
}

impl Lease {
    pub fn new(cluster: &NamespacedClient, duration: Seconds) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.to_owned());
        Self {
            client: cluster.client.clone(),
            namespace: cluster.namespace.clone(),
            identity: format!("{host}_{:08x}", fastrand::u32(..)),
            duration: Duration::from_secs(duration.0.clamp(1, 3600)),
            seen: None,
        }
    }

    pub async fn acquire(&mut self) {
        loop {
            match self.claim().await {
                Ok(true) => return,
                Err(error) if !error.has_code(409) => {
                    tracing::warn!(%error, "cannot take the lease")
                }
                _ => {}
            }
            sleep(self.duration / 8).await;
        }
    }

    /// Renews it, and returns once it may be another's.
    pub async fn hold(&mut self) {
        let mut renewed = Instant::now();
        loop {
            sleep(self.duration / 8).await;
            let (started, deadline) = (Instant::now(), renewed + self.duration * 3 / 4);
            match timeout_at(deadline, self.claim()).await {
                Ok(Ok(true)) => renewed = started,
                Ok(Err(error)) if started < deadline => {
                    tracing::warn!(%error, "cannot renew the lease")
                }
                _ => return,
            }
        }
    }

    /// So that the next leader need not wait for it to expire.
    pub async fn release(&mut self) {
        let release = async {
            let lease =
                self.read().await.ok().flatten().filter(|lease| holder(lease) == self.identity)?;
            self.write("", version_of(&lease)).await.ok()
        };
        let _ = timeout(Duration::from_secs(2), release).await;
    }

    async fn claim(&mut self) -> Result<bool, ApiError> {
        let current = self.read().await?;
        if let Some(lease) =
            current.as_ref().filter(|lease| ![&*self.identity, ""].contains(&holder(lease)))
        {
            self.seen.take_if(|(seen, _)| version_of(seen) != version_of(lease));
            let (_, since) = self.seen.get_or_insert_with(|| (lease.clone(), Instant::now()));
            let theirs = lease.pointer("/spec/leaseDurationSeconds").and_then(Value::as_u64);
            if since.elapsed() < theirs.map_or(self.duration, Duration::from_secs) {
                return Ok(false);
            }
        }
        self.write(&self.identity, current.as_ref().and_then(version_of)).await.map(|_| true)
    }

    async fn read(&self) -> Result<Option<Value>, ApiError> {
        self.client.get(LEASES, &format!("{}/{NAME}", self.namespace)).await
    }

    async fn write(&self, holder: &str, version: Option<&str>) -> Result<Value, ApiError> {
        let lease = json!({
            "apiVersion": LEASES.api_version,
            "kind": LEASES.kind,
            "metadata": {"name": NAME, "namespace": self.namespace, "resourceVersion": version},
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": self.duration.as_secs(),
                "renewTime": format!("{:.6}", jiff::Timestamp::now()),
            },
        });
        self.client.put(LEASES, &lease).await
    }
}

fn holder(lease: &Value) -> &str {
    lease.pointer("/spec/holderIdentity").and_then(Value::as_str).unwrap_or_default()
}
