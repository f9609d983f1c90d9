//! The TLS server's configuration, and the certificate that it presents.

use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use rustls::RootCertStore;
use rustls::server::{ClientHello, ResolvesServerCert, ServerConfig, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use super::bundle::Bundle;
use super::error::TlsError;
use super::provider::provider;

/// The certificate for new handshakes. Replacing it does not disturb open connections.
#[derive(Debug, Default)]
pub struct CertResolver(ArcSwapOption<CertifiedKey>);

impl CertResolver {
    pub(super) fn set(&self, certificate: CertifiedKey) {
        self.0.store(Some(Arc::new(certificate)));
    }

    /// Whether there is a certificate to serve.
    pub fn is_ready(&self) -> bool {
        self.0.load().is_some()
    }

    /// Builds the TLS acceptor. With `client_ca`, it accepts only callers whose certificate was issued
    /// by a CA in that file.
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

impl ResolvesServerCert for CertResolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.load_full()
    }
}
