//! Self-managed certificates: one CA in a Secret, from which each replica issues its own certificate.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;

use super::authority::{Authority, needs_renewal};
use super::bundle::Bundle;
use super::error::TlsError;
use super::identity::{CertKeyPair, Identity};

use crate::cluster::client::NamespacedClient;
use crate::cluster::now;
use crate::policy::settings::Certificates;

const SECRET: &str = "gpugate-ca";
const CERTIFICATE_FILE: &str = "ca.crt";
const KEY_FILE: &str = "ca.key";

/// Issues this replica's certificate from the shared CA.
pub struct SecretIssuer {
    pub cluster: NamespacedClient,
    /// The DNS names and IP addresses that the certificate is for.
    pub names: Vec<String>,
}

impl SecretIssuer {
    /// The certificate to serve. That is `last` while it needs no renewal and its CA is still the one
    /// in the Secret. Otherwise this issues a new one.
    pub(super) async fn current(
        &self,
        last: Option<&Identity>,
        settings: &Certificates,
    ) -> Result<Identity, TlsError> {
        let authority = match self.authority(settings).await {
            // Another replica wrote a new CA first, so read that one.
            Err(TlsError::Api(error)) if error.has_code(409) => self.authority(settings).await,
            other => other,
        }?;
        let authorities = Bundle::read(&authority.0.certificate);
        match last
            .filter(|last| last.authorities == authorities && !needs_renewal(&last.pair, now()))
        {
            Some(last) => Ok(last.clone()),
            None => authority.issue(&self.names, settings.lifetime, now()),
        }
    }

    /// Reads the CA from the Secret. If it is missing, unusable or due for renewal, writes a new one.
    async fn authority(&self, settings: &Certificates) -> Result<Authority, TlsError> {
        let secrets = self.cluster.api::<Secret>();
        let secret = secrets.get(SECRET).await?;
        let is_usable = |stored: &Authority| {
            stored.issue(&[], settings.lifetime, now()).is_ok() && !needs_renewal(&stored.0, now())
        };
        if let Some(stored) = secret.as_ref().and_then(from_secret).filter(is_usable) {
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
    Some(Authority(CertKeyPair { certificate: file(CERTIFICATE_FILE)?, key: file(KEY_FILE)? }))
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
