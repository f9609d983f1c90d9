//! The serving certificate, which can be replaced while connections are open.

mod authority;
pub mod bundle;
pub mod folder;
pub mod inject;
pub mod rotator;
pub mod secret;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert, ServerConfig, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use self::bundle::Bundle;
use crate::cluster::client::ApiError;
use crate::model::calendar::Window;
use crate::model::time::Time;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("{0} holds no certificate in PEM form")]
    NoCertificate(&'static str),
    #[error("tls.crt expired at {0}")]
    Expired(Time),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("tls.key holds no private key in PEM form")]
    NoKey,
    #[error("tls.crt and tls.key cannot be served together: {0}")]
    Unusable(#[from] rustls::Error),
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the alternative is a second, far larger C library to build"
)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A certificate chain and its key, in PEM.
#[derive(Clone, PartialEq)]
pub struct Pair {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// What one replica serves, and whom a caller must trust for it.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pair: Pair,
    authorities: Bundle,
}

impl Identity {
    fn expiry(&self) -> Time {
        let own = self.pair.validity().map_or(Time::NEVER, |valid| valid.end);
        own.min(self.authorities.expiry().unwrap_or(Time::NEVER))
    }
}

impl Pair {
    fn validity(&self) -> Option<Window> {
        bundle::validity(&CertificateDer::from_pem_slice(&self.certificate).ok()?)
    }

    fn load(&self) -> Result<CertifiedKey, TlsError> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.certificate).collect();
        let chain = chain
            .ok()
            .filter(|chain| !chain.is_empty())
            .ok_or(TlsError::NoCertificate("tls.crt"))?;
        let key = PrivateKeyDer::from_pem_slice(&self.key).map_err(|_| TlsError::NoKey)?;
        Ok(CertifiedKey::from_der(chain, key, &provider())?)
    }
}

#[derive(Debug, Default)]
pub struct Serving(ArcSwapOption<CertifiedKey>);

impl Serving {
    pub fn is_ready(&self) -> bool {
        self.0.load().is_some()
    }

    /// With `client_ca`, only callers with a certificate under a CA in that file get through.
    pub fn acceptor(self: &Arc<Self>, client_ca: Option<&Path>) -> Result<TlsAcceptor, TlsError> {
        let builder = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?;
        let builder = match client_ca {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let pem = std::fs::read(path)
                    .map_err(|cause| TlsError::File { path: path.to_owned(), cause })?;
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(Bundle::read(&pem).0.into_iter().map(Into::into));
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider().into());
                builder.with_client_cert_verifier(
                    verifier.build().map_err(|_| TlsError::NoCertificate("--client-ca"))?,
                )
            }
        };
        let mut config = builder.with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.load_full()
    }
}
