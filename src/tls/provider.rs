//! The cryptography behind every TLS connection.

use rustls::crypto::CryptoProvider;

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the alternative is a second, far larger C library to build"
)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
