//! A set of trusted certificates, as in a `caBundle`.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::admissionregistration::v1::WebhookClientConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::Value;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::evidence::signing::to_pem;
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::time::Time;

/// CA certificates, each in DER.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bundle(pub BTreeSet<Vec<u8>>);

impl Bundle {
    /// Reads the certificates in a PEM file, and skips anything else in it.
    pub fn read(pem: &[u8]) -> Self {
        let all = CertificateDer::pem_slice_iter(pem).map_while(Result::ok);
        Self(all.filter(|der| validity(der).is_some()).map(|der| der.to_vec()).collect())
    }

    /// The `caBundle` of one entry in a webhook configuration's `webhooks`.
    pub fn of(webhook: &Value) -> Self {
        let config = webhook.get("clientConfig").map(WebhookClientConfig::deserialize);
        let pem = config.and_then(|config| config.ok()?.ca_bundle);
        Self::read(&pem.unwrap_or_default().0)
    }

    /// The value for a `caBundle` field: PEM, in base64.
    pub fn encoded(&self) -> String {
        let pem: String = self.0.iter().map(|der| to_pem("CERTIFICATE", der)).collect();
        BASE64_STANDARD.encode(pem)
    }

    pub fn union(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    /// When the last of these certificates expires.
    pub fn expiry(&self) -> Option<Time> {
        self.0.iter().filter_map(|der| Some(validity(der)?.end)).max()
    }
}

/// When a certificate is valid. Returns None if the bytes are not a certificate.
pub fn validity(der: &[u8]) -> Option<Window> {
    let certificate = Certificate::from_der(der).ok()?;
    let validity = certificate.tbs_certificate().validity();
    let time =
        |time: x509_cert::time::Time| Time(0).plus(Seconds(time.to_unix_duration().as_secs()));
    Some(Window { start: time(validity.not_before), end: time(validity.not_after) })
}
