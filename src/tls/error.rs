//! The ways in which reading, issuing or serving a certificate fails.

use std::path::PathBuf;

use crate::cluster::client::ApiError;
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
