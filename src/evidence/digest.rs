//! SHA-256 digests, written as `sha256:<hex>`.

use ring::digest::{SHA256, digest};
use serde_json::Value;

const PREFIX: &str = "sha256:";
const SHORT_DIGITS: usize = 16;

pub fn of_bytes(bytes: &[u8]) -> String {
    format!("{PREFIX}{}", hex::encode(digest(&SHA256, bytes)))
}

/// The digest of a value's canonical form (RFC 8785), so reformatting a file does not change it.
pub fn of(value: &Value) -> String {
    // This fails only for NaN and infinity, which a `Value` cannot hold.
    of_bytes(&serde_json_canonicalizer::to_vec(value).unwrap_or_default())
}

/// The digest of an object without some of its keys, such as those that hold its own digest and
/// signature.
pub fn without(value: &Value, keys: &[&str]) -> String {
    let mut rest = value.clone();
    if let Some(members) = rest.as_object_mut() {
        members.retain(|key, _| !keys.contains(&key.as_str()));
    }
    of(&rest)
}

/// A digest's first 16 hex digits, for use in a name.
pub fn short(digest: &str) -> &str {
    digest.get(PREFIX.len()..PREFIX.len() + SHORT_DIGITS).unwrap_or(digest)
}
