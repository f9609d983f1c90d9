//! Blobs and the head as ConfigMaps.

use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::JournalError;
use crate::api::CONFIG_MAPS;
pub use crate::cluster::client::version_of;
use crate::cluster::client::{ApiError, NamespacedClient};
use crate::evidence::digest;
use crate::evidence::head::Blob;

pub const HEAD: &str = "gpugate-journal";
const LABEL: &str = "gpugate.dev/journal";
/// A ConfigMap holds 1 MiB.
const PART: usize = 1_000_000;

/// The ConfigMaps of one namespace. Tests put a faulty one in memory here.
pub trait Store: Sync {
    fn get(&self, name: &str) -> impl Future<Output = Result<Option<Value>, ApiError>> + Send;
    /// Creates it or, if it has a resourceVersion, replaces that version.
    fn put(&self, object: Value) -> impl Future<Output = Result<Value, ApiError>> + Send;
    fn remove(&self, name: &str) -> impl Future<Output = Result<(), ApiError>> + Send;
    /// The names of all blob parts.
    fn parts(&self) -> impl Future<Output = Result<Vec<String>, ApiError>> + Send;
}

impl Store for NamespacedClient {
    async fn get(&self, name: &str) -> Result<Option<Value>, ApiError> {
        self.client.get(CONFIG_MAPS, &format!("{}/{name}", self.namespace)).await
    }

    async fn put(&self, mut object: Value) -> Result<Value, ApiError> {
        json_patch::merge(&mut object, &json!({"metadata": {"namespace": self.namespace}}));
        self.client.put(CONFIG_MAPS, &object).await
    }

    async fn remove(&self, name: &str) -> Result<(), ApiError> {
        self.client.delete(CONFIG_MAPS, &format!("{}/{name}", self.namespace)).await
    }

    async fn parts(&self) -> Result<Vec<String>, ApiError> {
        self.client.names(CONFIG_MAPS, &self.namespace, &format!("{LABEL}=part")).await
    }
}

pub fn config_map(name: &str, role: &str, version: Option<&str>, content: &Value) -> Value {
    let mut object = json!({"apiVersion": "v1", "kind": "ConfigMap"});
    let metadata = json!({"name": name, "labels": {LABEL: role}, "resourceVersion": version});
    json_patch::merge(&mut object, &json!({"metadata": metadata}));
    json_patch::merge(&mut object, content);
    object
}

pub fn binary(object: &Value, key: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(object.get("binaryData")?.get(key)?.as_str()?).ok()
}

pub fn part_names(blob: &Blob) -> impl Iterator<Item = String> {
    (0..blob.bytes.div_ceil(PART)).map(|index| format!("{}-{index}", blob.name))
}

/// The term in which a part was written.
pub fn term_of(part: &str) -> Option<u64> {
    part.split('-').nth(2)?.parse().ok()
}

/// The name holds the digest, so finding it taken means that these very bytes are there: an earlier
/// try landed, and only its answer was lost. A 409 alone does not show that, since a create that
/// loses a race for a ResourceQuota gets one too.
pub async fn store(
    store: &impl Store,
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
    for (name, part) in part_names(&blob).zip(compressed.chunks(PART)) {
        let content =
            json!({"immutable": true, "binaryData": {"gz": BASE64_STANDARD.encode(part)}});
        match store.put(config_map(&name, "part", None, &content)).await {
            Err(error) if error.has_code(409) && store.get(&name).await?.is_some() => {}
            other => drop(other?),
        }
    }
    Ok(blob)
}

/// The blob's bytes, still compressed.
pub async fn fetch(store: &impl Store, blob: &Blob) -> Result<Vec<u8>, JournalError> {
    let mut bytes = Vec::new();
    for name in part_names(blob) {
        let part = store
            .get(&name)
            .await?
            .ok_or_else(|| JournalError::Damaged(format!("ConfigMap {name} is missing")))?;
        bytes.extend(binary(&part, "gz").unwrap_or_default());
    }
    if digest::of_bytes(&bytes) != blob.digest {
        return Err(JournalError::Damaged(format!("ConfigMap {}-0 has been changed", blob.name)));
    }
    Ok(bytes)
}

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    // Writing to memory cannot fail.
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap_or_default()
}

pub fn expand(compressed: &[u8]) -> Result<Vec<u8>, JournalError> {
    let mut bytes = Vec::new();
    let read = MultiGzDecoder::new(compressed).read_to_end(&mut bytes);
    read.map(|_| bytes)
        .map_err(|error| JournalError::Damaged(format!("a part cannot be decompressed: {error}")))
}

pub fn expand_all(all: &[Vec<u8>]) -> Result<Vec<u8>, JournalError> {
    Ok(all.iter().map(|compressed| expand(compressed)).collect::<Result<Vec<_>, _>>()?.concat())
}

/// As compressed JSON.
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>, JournalError> {
    serde_json::to_vec(value)
        .map(|json| compress(&json))
        .map_err(|error| JournalError::Damaged(format!("a part cannot be written: {error}")))
}

pub fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, JournalError> {
    serde_json::from_slice(json)
        .map_err(|error| JournalError::Damaged(format!("a part cannot be read: {error}")))
}
