//! A set of trusted certificates, as in a `caBundle`.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::evidence::signing::to_pem;
use crate::model::calendar::Window;
use crate::model::time::Time;

/// Each in DER.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bundle(pub BTreeSet<Vec<u8>>);

impl Bundle {
    /// Whatever is no certificate is left out.
    pub fn read(pem: &[u8]) -> Self {
        let all = CertificateDer::pem_slice_iter(pem).map_while(Result::ok);
        Self(all.filter(|der| validity(der).is_some()).map(|der| der.to_vec()).collect())
    }

    /// What the API server trusts when it calls this webhook.
    pub fn of(webhook: &Value) -> Self {
        let encoded = webhook.pointer("/clientConfig/caBundle").and_then(Value::as_str);
        Self::read(&encoded.and_then(|text| BASE64_STANDARD.decode(text).ok()).unwrap_or_default())
    }

    pub fn encoded(&self) -> String {
        let pem: String = self.0.iter().map(|der| to_pem("CERTIFICATE", der)).collect();
        BASE64_STANDARD.encode(pem)
    }

    pub fn with(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    /// When the last of them expires.
    pub fn expiry(&self) -> Option<Time> {
        self.0.iter().filter_map(|der| Some(validity(der)?.end)).max()
    }
}

pub fn validity(der: &[u8]) -> Option<Window> {
    let certificate = Certificate::from_der(der).ok()?;
    let validity = certificate.tbs_certificate().validity();
    let time = |time: x509_cert::time::Time| {
        Time(0).plus(crate::model::duration::Seconds(time.to_unix_duration().as_secs()))
    };
    Some(Window { start: time(validity.not_before), end: time(validity.not_after) })
}
