//! A throwaway certificate for servers on loopback.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use rustls::crypto::CryptoProvider;

use crate::process::Scratch;

pub struct Pki {
    /// The folder with `ca.crt`, `tls.crt`, `tls.key` and `tls.pub`.
    pub folder: PathBuf,
    pub ca: String,
}

impl Pki {
    pub fn create(scratch: &Scratch) -> Result<Self> {
        let mut authority = CertificateParams::new([])?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test CA");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        // The second address is that of the Service through which pods reach the API server.
        let addresses = ["127.0.0.1", "10.0.0.1"].map(str::to_owned);
        let leaf = CertificateParams::new(addresses)?.signed_by(&key, &authority)?;
        scratch.write("pki/ca.crt", authority.pem())?;
        scratch.write("pki/tls.crt", leaf.pem())?;
        scratch.write("pki/tls.key", key.serialize_pem())?;
        scratch.write("pki/tls.pub", key.public_key_pem())?;
        Ok(Self { folder: scratch.path("pki"), ca: authority.pem() })
    }

    pub fn file(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }
}

#[expect(deprecated, reason = "ring is the provider that the product builds")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
