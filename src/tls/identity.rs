//! A serving certificate with its key and its CAs.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::bundle::{self, Bundle};
use super::error::TlsError;
use super::provider::provider;
use crate::model::calendar::Window;
use crate::model::time::Time;

/// A certificate chain and its key, in PEM.
#[derive(Clone, PartialEq)]
pub struct CertKeyPair {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// The certificate that one replica serves, and the CAs that a caller must trust to accept it.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub pair: CertKeyPair,
    pub authorities: Bundle,
}

impl Identity {
    /// When the certificate or the last of its CAs expires, whichever comes first.
    pub fn expiry(&self) -> Time {
        let own = self.pair.validity().map_or(Time::NEVER, |valid| valid.end);
        own.min(self.authorities.expiry().unwrap_or(Time::NEVER))
    }
}

impl CertKeyPair {
    pub fn validity(&self) -> Option<Window> {
        bundle::validity(&CertificateDer::from_pem_slice(&self.certificate).ok()?)
    }

    /// Parses the pair for rustls. Fails if the key does not belong to the certificate.
    pub fn load(&self) -> Result<CertifiedKey, TlsError> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.certificate).collect();
        let chain = chain
            .ok()
            .filter(|chain| !chain.is_empty())
            .ok_or(TlsError::NoCertificate("tls.crt"))?;
        let key = PrivateKeyDer::from_pem_slice(&self.key).map_err(|_| TlsError::NoKey)?;
        Ok(CertifiedKey::from_der(chain, key, &provider())?)
    }
}
