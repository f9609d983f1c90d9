//! The encodings of the journal's blobs: gzip and JSON.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::JournalError;

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    // Writing to memory cannot fail.
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap_or_default()
}

/// Decompresses one gzip stream, or several that are concatenated.
pub fn decompress(compressed: &[u8]) -> Result<Vec<u8>, JournalError> {
    let mut bytes = Vec::new();
    match MultiGzDecoder::new(compressed).read_to_end(&mut bytes) {
        Ok(_) => Ok(bytes),
        Err(error) => Err(JournalError::Damaged(format!("a part cannot be decompressed: {error}"))),
    }
}

pub fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, JournalError> {
    serde_json::from_slice(json)
        .map_err(|error| JournalError::Damaged(format!("a part cannot be read: {error}")))
}

/// Encodes a value as compressed JSON.
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>, JournalError> {
    serde_json::to_vec(value)
        .map(|json| compress(&json))
        .map_err(|error| JournalError::Damaged(format!("a part cannot be written: {error}")))
}

/// Decodes a value from compressed JSON.
pub fn decode<T: DeserializeOwned>(compressed: &[u8]) -> Result<T, JournalError> {
    from_json(&decompress(compressed)?)
}
