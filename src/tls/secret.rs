//! Self-managed certificates: one CA in a Secret, under which each replica issues its own.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::authority::{Authority, is_due};
use super::bundle::Bundle;
use super::{Identity, Pair, TlsError};
use crate::api::SECRETS;
use crate::cluster::client::{NamespacedClient, version_of};
use crate::cluster::now;
use crate::policy::settings::Certificates;

const SECRET: &str = "gpugate-ca";

pub struct Issuer {
    pub cluster: NamespacedClient,
    pub names: Vec<String>,
}

impl Issuer {
    /// `last` for as long as it is fresh and the Secret's CA signed it.
    pub async fn current(
        &self,
        last: Option<&Identity>,
        settings: &Certificates,
    ) -> Result<Identity, TlsError> {
        let authority = match self.authority(settings).await {
            // Another replica has just written its own, and that is the one.
            Err(TlsError::Api(error)) if error.has_code(409) => self.authority(settings).await,
            other => other,
        }?;
        let signer = Bundle::read(&authority.0.certificate);
        match last.filter(|last| last.authorities == signer && !is_due(&last.pair, now())) {
            Some(last) => Ok(last.clone()),
            None => authority.issue(&self.names, settings.lifetime, now()),
        }
    }

    /// The one in the Secret, which is replaced if it is missing, unusable or due.
    async fn authority(&self, settings: &Certificates) -> Result<Authority, TlsError> {
        let NamespacedClient { client, namespace } = &self.cluster;
        let secret = client.get(SECRETS, &format!("{namespace}/{SECRET}")).await?;
        let is_good = |stored: &Authority| {
            stored.issue(&[], settings.lifetime, now()).is_ok() && !is_due(&stored.0, now())
        };
        if let Some(stored) = secret.as_ref().and_then(stored).filter(is_good) {
            return Ok(stored);
        }
        let fresh = Authority::new(settings.authority_lifetime, now())?;
        let [certificate, key] =
            [&fresh.0.certificate, &fresh.0.key].map(|pem| BASE64_STANDARD.encode(pem));
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {"name": SECRET, "namespace": namespace, "resourceVersion": secret.as_ref().and_then(version_of)},
            "data": {"ca.crt": certificate, "ca.key": key},
        });
        client.put(SECRETS, &secret).await?;
        tracing::info!("made a new certificate authority");
        Ok(fresh)
    }
}

fn stored(secret: &Value) -> Option<Authority> {
    let file = |name: &str| BASE64_STANDARD.decode(secret.get("data")?.get(name)?.as_str()?).ok();
    Some(Authority(Pair { certificate: file("ca.crt")?, key: file("ca.key")? }))
}
