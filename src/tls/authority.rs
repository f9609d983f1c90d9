//! gpugate's own certificate authority, and the serving certificates that it issues.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};

use super::bundle::Bundle;
use super::error::TlsError;
use super::identity::{CertKeyPair, Identity};
use crate::evidence::digest;
use crate::model::duration::Seconds;
use crate::model::time::Time;

/// Certificates are valid from this long ago, because the API server's clock may be behind ours.
const BACKDATE: Seconds = Seconds(3600);

/// A self-signed CA certificate and its key.
#[derive(Clone, PartialEq)]
pub struct Authority(pub CertKeyPair);

impl Authority {
    pub fn new(lifetime: Seconds, now: Time) -> Result<Self, TlsError> {
        let key = KeyPair::generate()?;
        let certificate =
            with_validity(ca_params(&key), lifetime, now).self_signed(&key)?.pem().into_bytes();
        Ok(Self(CertKeyPair { certificate, key: key.serialize_pem().into_bytes() }))
    }

    /// Issues a serving certificate for these DNS names and IP addresses.
    pub fn issue(
        &self,
        names: &[String],
        lifetime: Seconds,
        now: Time,
    ) -> Result<Identity, TlsError> {
        // Fail now if the CA's key does not belong to its certificate.
        self.0.load()?;
        let ca_key = KeyPair::from_pem(&String::from_utf8_lossy(&self.0.key))?;
        let mut leaf = with_validity(CertificateParams::new(names)?, lifetime, now);
        leaf.distinguished_name.push(DnType::CommonName, "gpugate");
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = leaf.signed_by(&key, &Issuer::new(ca_params(&ca_key), ca_key))?.pem();
        let pair = CertKeyPair { certificate: certificate.into(), key: key.serialize_pem().into() };
        Ok(Identity { pair, authorities: Bundle::read(&self.0.certificate) })
    }
}

/// Whether a certificate that we issued should be renewed, which is after half of its lifetime.
pub fn needs_renewal(pair: &CertKeyPair, now: Time) -> bool {
    pair.validity()
        .is_none_or(|valid| now.since(valid.start.plus(BACKDATE)) >= valid.end.since(now))
}

/// The parameters of a CA with this key. Its name is derived from the key, so two CAs in one bundle
/// never have the same name.
fn ca_params(key: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    let id = digest::of_bytes(key.der_bytes());
    params
        .distinguished_name
        .push(DnType::CommonName, format!("gpugate CA {}", digest::short(&id)));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn with_validity(mut params: CertificateParams, lifetime: Seconds, now: Time) -> CertificateParams {
    let at = |time: Time| std::time::SystemTime::from(time.timestamp()).into();
    (params.not_before, params.not_after) = (at(now.minus(BACKDATE)), at(now.plus(lifetime)));
    params
}
