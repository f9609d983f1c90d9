//! Ed25519 keys and signatures.

use base64::prelude::{BASE64_STANDARD, Engine};
use pem::{EncodeConfig, LineEnding, Pem};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};

use super::digest;
use super::stored::{PublicKey, Signature};

/// The DER that comes before the 32 bytes of a private and of a public key (RFC 8410).
const PRIVATE_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// A private key that signs journal entries and heads.
pub struct Signer(Ed25519KeyPair);

impl Signer {
    /// Returns the private key for this seed, in the PKCS #8 PEM form that OpenSSL writes.
    pub fn pem_from(seed: &[u8; 32]) -> String {
        to_pem("PRIVATE KEY", &[PRIVATE_PREFIX, seed].concat())
    }

    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        let der = PrivatePkcs8KeyDer::from_pem_slice(pem).ok()?;
        Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok().map(Self)
    }

    pub fn public_key(&self) -> PublicKey {
        PublicKey(BASE64_STANDARD.encode(self.0.public_key()))
    }

    /// Signs the digest's text, `sha256:` included.
    pub fn sign(&self, digest: &str) -> Signature {
        Signature {
            key: self.public_key(),
            value: BASE64_STANDARD.encode(self.0.sign(digest.as_bytes())),
        }
    }
}

impl PublicKey {
    /// Every Ed25519 public key in a PEM file. Anything else in the file is skipped.
    pub fn all_in(pem: &[u8]) -> Vec<Self> {
        let keys = SubjectPublicKeyInfoDer::pem_slice_iter(pem).flatten();
        keys.filter_map(|der| Some(Self(BASE64_STANDARD.encode(der.strip_prefix(PUBLIC_PREFIX)?))))
            .collect()
    }

    pub fn pem(&self) -> String {
        to_pem("PUBLIC KEY", &[PUBLIC_PREFIX, &self.bytes()].concat())
    }

    /// A short name for the key, taken from its digest.
    pub fn id(&self) -> String {
        digest::short(&digest::of_bytes(&self.bytes())).to_owned()
    }

    fn bytes(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.0).unwrap_or_default()
    }
}

impl Signature {
    /// Whether this is a valid signature of the digest by its key. Whether that key is trusted is
    /// for the caller to check.
    pub fn covers(&self, digest: &str) -> bool {
        let value = BASE64_STANDARD.decode(&self.value).unwrap_or_default();
        UnparsedPublicKey::new(&ED25519, self.key.bytes()).verify(digest.as_bytes(), &value).is_ok()
    }
}

/// Encodes one PEM block, with Unix line endings as OpenSSL writes them.
pub fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

#[cfg(test)]
mod tests {
    use super::Signer;

    /// The expected text is what `openssl pkey` prints for the same seed.
    #[test]
    fn a_public_key_is_written_as_openssl_writes_it() {
        let signer = Signer::from_pem(Signer::pem_from(&[7; 32]).as_bytes()).unwrap();
        assert_eq!(
            signer.public_key().pem(),
            "-----BEGIN PUBLIC KEY-----\n\
             MCowBQYDK2VwAyEA6kpsY+KcUgq+9VB7Ey7F+ZVHdq6+vnuSQh7qaRRG0iw=\n\
             -----END PUBLIC KEY-----\n"
        );
    }
}
