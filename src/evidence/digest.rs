//! SHA-256, written `sha256:<hex>`.

use ring::digest::{SHA256, digest};
use serde_json::Value;

pub fn of_bytes(bytes: &[u8]) -> String {
    let hex = digest(&SHA256, bytes)
        .as_ref()
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .collect::<Vec<u8>>();
    "sha256:"
        .chars()
        .chain(hex.into_iter().filter_map(|digit| char::from_digit(digit.into(), 16)))
        .collect()
}

/// Over the RFC 8785 form, so that reformatting a file changes nothing.
pub fn of(value: &Value) -> String {
    // Only a number that is not finite has no such form, and a `Value` holds none.
    of_bytes(&serde_json_canonicalizer::to_vec(value).unwrap_or_default())
}

/// Of an object without the keys that hold this very digest or sign it.
pub fn without(value: &Value, keys: &[&str]) -> String {
    let mut rest = value.clone();
    if let Some(members) = rest.as_object_mut() {
        members.retain(|key, _| !keys.contains(&key.as_str()));
    }
    of(&rest)
}

/// The first hex digits, for a name.
pub fn short(digest: &str) -> &str {
    digest.get("sha256:".len().."sha256:".len() + 16).unwrap_or(digest)
}
