//! Blobs: compressed bytes that are named by their digest, and split into parts that fit the store.

use futures::{StreamExt, TryStreamExt, stream};

use super::error::JournalError;
use super::store::BlobStore;
use crate::cluster::client::ApiError;
use crate::evidence::digest;
use crate::evidence::stored::Blob;

/// A ConfigMap holds 1 MiB. Readers work out a blob's parts from this size, so it is part of format 1.
const PART_BYTES: usize = 1_000_000;
const CONCURRENT_READS: usize = 8;

pub fn part_names(blob: &Blob) -> impl Iterator<Item = String> {
    (0..blob.bytes.div_ceil(PART_BYTES)).map(|index| format!("{}-{index}", blob.name))
}

/// Cuts a blob's bytes into its parts, each with its name.
pub fn parts<'a>(blob: &Blob, compressed: &'a [u8]) -> impl Iterator<Item = (String, &'a [u8])> {
    part_names(blob).zip(compressed.chunks(PART_BYTES))
}

/// The term in which a part was written, read from its name.
pub fn term_of(part: &str) -> Option<u64> {
    part.split('-').nth(2)?.parse().ok()
}

/// Stores the bytes as the blob `gpugate-<kind>-<term>-<digest>`. It is safe to repeat.
pub async fn write(
    store: &impl BlobStore,
    kind: &str,
    term: u64,
    compressed: &[u8],
) -> Result<Blob, ApiError> {
    let digest = digest::of_bytes(compressed);
    let blob = Blob {
        name: format!("gpugate-{kind}-{term}-{}", digest::short(&digest)),
        digest,
        bytes: compressed.len(),
    };
    for (name, part) in parts(&blob, compressed) {
        let Err(error) = store.create_part(&name, part).await else { continue };
        // The name holds the digest, so a part of this name has these same bytes: an earlier attempt
        // succeeded and its reply was lost. A 409 alone does not prove that the part exists, because
        // a create that loses a race for a ResourceQuota also gets one.
        let is_stored = error.has_code(409) && store.read_part(&name).await?.is_some();
        if !is_stored {
            return Err(error);
        }
    }
    Ok(blob)
}

/// Reads a blob and checks its digest. The bytes are still compressed.
pub async fn read(store: &impl BlobStore, blob: &Blob) -> Result<Vec<u8>, JournalError> {
    let mut bytes = Vec::new();
    for name in part_names(blob) {
        match store.read_part(&name).await? {
            Some(part) => bytes.extend(part),
            None => return Err(JournalError::Damaged(format!("ConfigMap {name} is missing"))),
        }
    }
    if digest::of_bytes(&bytes) != blob.digest {
        return Err(JournalError::Damaged(format!("ConfigMap {}-0 has been changed", blob.name)));
    }
    Ok(bytes)
}

/// Reads several blobs at once, and returns them in the order given.
pub async fn read_all(
    store: &impl BlobStore,
    blobs: Vec<Blob>,
) -> Result<Vec<Vec<u8>>, JournalError> {
    stream::iter(blobs)
        .map(|blob| async move { read(store, &blob).await })
        .buffered(CONCURRENT_READS)
        .try_collect()
        .await
}
