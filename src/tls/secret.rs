//! Self-managed certificates: one CA in a Secret, under which each replica issues its own.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;

use super::authority::{Authority, is_due};
use super::bundle::Bundle;
use super::{Identity, Pair, TlsError};

use crate::cluster::client::NamespacedClient;
use crate::cluster::now;
use crate::policy::settings::Certificates;

const SECRET: &str = "gpugate-ca";
const CERTIFICATE_FILE: &str = "ca.crt";
const KEY_FILE: &str = "ca.key";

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
        let secrets = self.cluster.api::<Secret>();
        let secret = secrets.get(SECRET).await?;
        let is_good = |stored: &Authority| {
            stored.issue(&[], settings.lifetime, now()).is_ok() && !is_due(&stored.0, now())
        };
        if let Some(stored) = secret.as_ref().and_then(from_secret).filter(is_good) {
            return Ok(stored);
        }
        let fresh = Authority::new(settings.authority_lifetime, now())?;
        let replaces = secret.and_then(|secret| secret.metadata.resource_version);
        secrets.put(&to_secret(&fresh, replaces)).await?;
        tracing::info!("made a new certificate authority");
        Ok(fresh)
    }
}

fn from_secret(secret: &Secret) -> Option<Authority> {
    let file = |name: &str| Some(secret.data.as_ref()?.get(name)?.0.clone());
    Some(Authority(Pair { certificate: file(CERTIFICATE_FILE)?, key: file(KEY_FILE)? }))
}

fn to_secret(Authority(pair): &Authority, resource_version: Option<String>) -> Secret {
    let name = Some(SECRET.to_owned());
    let data = BTreeMap::from([
        (CERTIFICATE_FILE.to_owned(), ByteString(pair.certificate.clone())),
        (KEY_FILE.to_owned(), ByteString(pair.key.clone())),
    ]);
    Secret {
        metadata: ObjectMeta { name, resource_version, ..ObjectMeta::default() },
        data: Some(data),
        ..Secret::default()
    }
}
