//! Keeping our CAs in the `caBundle` of our two registrations.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::bundle::Bundle;
use crate::api::REGISTRATIONS;
use crate::cluster::client::{ApiError, Client};

pub struct Injector {
    client: Client,
    /// What is wanted and what the registrations hold, and since when neither has changed.
    seen: Option<(Bundle, Bundle, Instant)>,
}

impl Injector {
    pub fn new(client: Client) -> Self {
        Self { client, seen: None }
    }

    /// Adds what is wanted at once. Other replicas may still serve under the rest, so that goes
    /// only after `retire` with no change. Returns all that is trusted now.
    pub async fn trust(&mut self, wanted: &Bundle, retire: Duration) -> Result<Bundle, ApiError> {
        let mut found = Vec::new();
        for (resource, name) in REGISTRATIONS {
            found.extend(self.client.get(resource, name).await?.map(|object| (resource, object)));
        }
        let webhooks =
            found.iter().filter_map(|(_, object)| object.get("webhooks")?.as_array()).flatten();
        let all = webhooks.fold(wanted.clone(), |all, webhook| all.with(&Bundle::of(webhook)));
        self.seen.take_if(|(earlier, held, _)| earlier != wanted || *held != all);
        let (.., since) =
            self.seen.get_or_insert_with(|| (wanted.clone(), all.clone(), Instant::now()));
        let bundle = if since.elapsed() >= retire { wanted.clone() } else { all };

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
