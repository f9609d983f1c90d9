//! Keeping gpugate's CAs in the `caBundle` of its two webhook configurations.
//!
//! The configurations are edited as plain JSON. gpugate may update them but not patch them, and an
//! update from a typed object would remove any field that is newer than the type.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::bundle::Bundle;
use crate::api::REGISTRATIONS;
use crate::cluster::client::{ApiError, Client};

/// Writes the `caBundle`, and times how long an old CA has been unneeded.
pub struct CaInjector {
    client: Client,
    stable: Option<StableState>,
}

/// The CAs that are wanted and those that are trusted, and since when neither set has changed.
struct StableState {
    wanted: Bundle,
    trusted: Bundle,
    since: Instant,
}

impl CaInjector {
    pub fn new(client: Client) -> Self {
        Self { client, stable: None }
    }

    /// Adds the wanted CAs to every webhook, and returns all CAs that are now trusted. Other replicas
    /// may still serve certificates from the other CAs, so those are removed only once nothing has
    /// changed for `retire_after`.
    pub async fn trust(
        &mut self,
        wanted: &Bundle,
        retire_after: Duration,
    ) -> Result<Bundle, ApiError> {
        let mut found = Vec::new();
        for (resource, name) in REGISTRATIONS {
            if let Some(configuration) = self.client.get(resource, name).await? {
                found.push((resource, configuration));
            }
        }
        let webhooks =
            found.iter().filter_map(|(_, object)| object.get("webhooks")?.as_array()).flatten();
        let trusted = webhooks.fold(wanted.clone(), |all, webhook| all.union(&Bundle::of(webhook)));
        self.stable.take_if(|stable| stable.wanted != *wanted || stable.trusted != trusted);
        let stable = self.stable.get_or_insert_with(|| StableState {
            wanted: wanted.clone(),
            trusted: trusted.clone(),
            since: Instant::now(),
        });
        let bundle = if stable.since.elapsed() >= retire_after { wanted.clone() } else { trusted };

        let patch = json!({"clientConfig": {"caBundle": bundle.encoded()}});
        for (resource, before) in found {
            let mut object = before.clone();
            for webhook in
                object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten()
            {
                json_patch::merge(webhook, &patch);
            }
            if object != before {
                self.client.replace(resource, object).await?;
                tracing::info!(
                    kind = resource.kind,
                    authorities = bundle.0.len(),
                    "wrote the caBundle"
                );
            }
        }
        Ok(bundle)
    }
}
