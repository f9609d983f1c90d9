//! Making a certificate authority, and a serving certificate under it.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

use super::{Pair, TlsError};

const LIFETIME: Duration = Duration::from_secs(365 * 86_400);
/// The API server's clock may be behind ours.
const BACKDATE: Duration = Duration::from_secs(3600);

/// A pair for these DNS names and addresses, and the PEM of the new CA that signed it.
pub fn fresh(names: Vec<String>) -> Result<(Pair, String), TlsError> {
    let mut authority = params(Vec::new(), "gpugate CA")?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut leaf = params(names, "gpugate")?;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let certificate = leaf.signed_by(&key, &authority)?.pem().into_bytes();
    Ok((Pair { certificate, key: key.serialize_pem().into_bytes() }, authority.pem()))
}

fn params(names: Vec<String>, common_name: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - BACKDATE).into();
    params.not_after = (SystemTime::now() + LIFETIME).into();
    Ok(params)
}
