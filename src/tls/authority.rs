//! A certificate authority of our own, and serving certificates under it.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};

use super::bundle::Bundle;
use super::{Identity, Pair, TlsError};
use crate::evidence::digest;
use crate::model::duration::Seconds;
use crate::model::time::Time;

/// The API server's clock may be behind ours.
const BACKDATE: Seconds = Seconds(3600);

#[derive(Clone, PartialEq)]
pub struct Authority(pub Pair);

impl Authority {
    pub fn new(lifetime: Seconds, now: Time) -> Result<Self, TlsError> {
        let key = KeyPair::generate()?;
        let certificate =
            valid(describe(&key), lifetime, now).self_signed(&key)?.pem().into_bytes();
        Ok(Self(Pair { certificate, key: key.serialize_pem().into_bytes() }))
    }

    /// For these DNS names and addresses.
    pub fn issue(
        &self,
        names: &[String],
        lifetime: Seconds,
        now: Time,
    ) -> Result<Identity, TlsError> {
        self.0.load()?;
        let own = KeyPair::from_pem(&String::from_utf8_lossy(&self.0.key))?;
        let mut leaf = valid(CertificateParams::new(names)?, lifetime, now);
        leaf.distinguished_name.push(DnType::CommonName, "gpugate");
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = leaf.signed_by(&key, &Issuer::new(describe(&own), own))?.pem();
        let pair = Pair { certificate: certificate.into(), key: key.serialize_pem().into() };
        Ok(Identity { pair, authorities: Bundle::read(&self.0.certificate) })
    }
}

/// Whether half the life of a certificate that we issued is over.
pub fn is_due(pair: &Pair, now: Time) -> bool {
    pair.validity()
        .is_none_or(|valid| now.since(valid.start.plus(BACKDATE)) >= valid.end.since(now))
}

/// The name follows from the key, so that two CAs in one bundle never share one.
fn describe(key: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    let id = digest::of_bytes(key.der_bytes());
    params
        .distinguished_name
        .push(DnType::CommonName, format!("gpugate CA {}", digest::short(&id)));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn valid(mut params: CertificateParams, lifetime: Seconds, now: Time) -> CertificateParams {
    let at = |time: Time| std::time::SystemTime::from(time.timestamp()).into();
    (params.not_before, params.not_after) = (at(now.minus(BACKDATE)), at(now.plus(lifetime)));
    params
}
