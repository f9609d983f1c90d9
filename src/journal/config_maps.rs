//! The journal's stores as ConfigMaps in gpugate's namespace.
//!
//! The names, labels and keys here are part of format 1, and must not change.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;

use super::store::{BlobStore, HeadContent, HeadStore, KeyFiles, PublishedContent, Versioned};
use crate::cluster::client::{ApiError, NamespacedClient};

pub const HEAD: &str = "gpugate-journal";
pub const PUBLIC_KEYS: &str = "gpugate-public-keys";
/// Every ConfigMap of the journal has this label. Its value is `head`, `keys` or `part`.
const ROLE_LABEL: &str = "gpugate.dev/journal";
const PART_ROLE: &str = "part";
const SIGNED_HEAD_KEY: &str = "head.json";
const IN_USE_KEY: &str = "in-use.json.gz";
const REPLACEMENT_LIMITS_KEY: &str = "replacement-limits.json.gz";
const PART_KEY: &str = "gz";

impl HeadStore for NamespacedClient {
    async fn read_head(&self) -> Result<Option<Versioned<HeadContent>>, ApiError> {
        Ok(self.api().get(HEAD).await?.map(decode_head))
    }

    async fn write_head(
        &self,
        head: HeadContent,
        replaces: Option<&str>,
    ) -> Result<String, ApiError> {
        let stored = self.api().put(&encode_head(head, replaces)).await?;
        Ok(stored.metadata.resource_version.unwrap_or_default())
    }

    async fn read_keys(&self) -> Result<Option<Versioned<KeyFiles>>, ApiError> {
        Ok(self.api().get(PUBLIC_KEYS).await?.map(decode_keys))
    }

    async fn write_keys(&self, keys: KeyFiles, replaces: Option<&str>) -> Result<(), ApiError> {
        self.api().put(&encode_keys(keys, replaces)).await?;
        Ok(())
    }
}

impl BlobStore for NamespacedClient {
    async fn read_part(&self, name: &str) -> Result<Option<Vec<u8>>, ApiError> {
        Ok(self.api().get(name).await?.map(decode_part))
    }

    async fn create_part(&self, name: &str, bytes: &[u8]) -> Result<(), ApiError> {
        self.api().create(&encode_part(name, bytes)).await?;
        Ok(())
    }

    async fn delete_part(&self, name: &str) -> Result<(), ApiError> {
        self.api::<ConfigMap>().delete(name).await
    }

    async fn list_parts(&self) -> Result<Vec<String>, ApiError> {
        let parts = self.api::<ConfigMap>().versions(&format!("{ROLE_LABEL}={PART_ROLE}")).await?;
        Ok(parts.into_keys().collect())
    }
}

/// Returns the version of each of the journal's ConfigMaps, by name.
pub async fn versions(cluster: &NamespacedClient) -> Result<BTreeMap<String, String>, ApiError> {
    cluster.api::<ConfigMap>().versions(ROLE_LABEL).await
}

pub fn encode_head(head: HeadContent, version: Option<&str>) -> ConfigMap {
    let PublishedContent { in_use, replacement_limits } = head.published;
    let published =
        [(IN_USE_KEY, in_use), (REPLACEMENT_LIMITS_KEY, replacement_limits)].into_iter();
    let published: BTreeMap<String, ByteString> =
        published.filter_map(|(key, bytes)| Some((key.to_owned(), ByteString(bytes?)))).collect();
    ConfigMap {
        metadata: metadata(HEAD, "head", version),
        data: Some(BTreeMap::from([(SIGNED_HEAD_KEY.to_owned(), head.signed)])),
        binary_data: (!published.is_empty()).then_some(published),
        immutable: None,
    }
}

pub fn decode_head(config_map: ConfigMap) -> Versioned<HeadContent> {
    let signed = config_map.data.and_then(|mut data| data.remove(SIGNED_HEAD_KEY));
    let mut binary = config_map.binary_data.unwrap_or_default();
    let [in_use, replacement_limits] =
        [IN_USE_KEY, REPLACEMENT_LIMITS_KEY].map(|key| Some(binary.remove(key)?.0));
    let published = PublishedContent { in_use, replacement_limits };
    Versioned {
        value: HeadContent { signed: signed.unwrap_or_default(), published },
        version: config_map.metadata.resource_version.unwrap_or_default(),
    }
}

pub fn encode_keys(keys: KeyFiles, version: Option<&str>) -> ConfigMap {
    let metadata = metadata(PUBLIC_KEYS, "keys", version);
    ConfigMap { metadata, data: Some(keys), ..ConfigMap::default() }
}

pub fn decode_keys(config_map: ConfigMap) -> Versioned<KeyFiles> {
    Versioned {
        value: config_map.data.unwrap_or_default(),
        version: config_map.metadata.resource_version.unwrap_or_default(),
    }
}

pub fn encode_part(name: &str, bytes: &[u8]) -> ConfigMap {
    ConfigMap {
        metadata: metadata(name, PART_ROLE, None),
        data: None,
        binary_data: Some(BTreeMap::from([(PART_KEY.to_owned(), ByteString(bytes.to_vec()))])),
        immutable: Some(true),
    }
}

/// A part that has lost its key reads as empty, and its blob then fails the digest check.
pub fn decode_part(config_map: ConfigMap) -> Vec<u8> {
    config_map.binary_data.and_then(|mut data| data.remove(PART_KEY)).unwrap_or_default().0
}

fn metadata(name: &str, role: &str, version: Option<&str>) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some(BTreeMap::from([(ROLE_LABEL.to_owned(), role.to_owned())])),
        resource_version: version.map(str::to_owned),
        ..ObjectMeta::default()
    }
}
