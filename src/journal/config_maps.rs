//! The journal's stores as ConfigMaps in gpugate's namespace.
//!
//! The names, labels and keys here are part of format 1, and must not change.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;

use super::store::{BlobStore, HeadContent, HeadStore, KeyFiles, Versioned};
use crate::cluster::client::{ApiError, NamespacedClient};

pub const HEAD: &str = "gpugate-journal";
pub const PUBLIC_KEYS: &str = "gpugate-public-keys";
/// Every ConfigMap of the journal has this label. Its value is `head`, `keys` or `part`.
const ROLE_LABEL: &str = "gpugate.dev/journal";
const PART_ROLE: &str = "part";
const SIGNED_HEAD_KEY: &str = "head.json";
const IN_USE_KEY: &str = "in-use.json.gz";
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
        self.api::<ConfigMap>().names(&format!("{ROLE_LABEL}={PART_ROLE}")).await
    }
}

pub fn encode_head(head: HeadContent, version: Option<&str>) -> ConfigMap {
    ConfigMap {
        metadata: metadata(HEAD, "head", version),
        data: Some(BTreeMap::from([(SIGNED_HEAD_KEY.to_owned(), head.signed)])),
        binary_data: head.in_use.map(|bytes| binary_data(IN_USE_KEY, bytes)),
        immutable: None,
    }
}

pub fn decode_head(config_map: ConfigMap) -> Versioned<HeadContent> {
    let signed = config_map.data.and_then(|mut data| data.remove(SIGNED_HEAD_KEY));
    let in_use = take_binary(config_map.binary_data, IN_USE_KEY);
    Versioned {
        value: HeadContent { signed: signed.unwrap_or_default(), in_use },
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
        binary_data: Some(binary_data(PART_KEY, bytes.to_vec())),
        immutable: Some(true),
    }
}

/// A part that has lost its key reads as empty, and its blob then fails the digest check.
pub fn decode_part(config_map: ConfigMap) -> Vec<u8> {
    take_binary(config_map.binary_data, PART_KEY).unwrap_or_default()
}

fn metadata(name: &str, role: &str, version: Option<&str>) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some(BTreeMap::from([(ROLE_LABEL.to_owned(), role.to_owned())])),
        resource_version: version.map(str::to_owned),
        ..ObjectMeta::default()
    }
}

fn binary_data(key: &str, bytes: Vec<u8>) -> BTreeMap<String, ByteString> {
    BTreeMap::from([(key.to_owned(), ByteString(bytes))])
}

fn take_binary(data: Option<BTreeMap<String, ByteString>>, key: &str) -> Option<Vec<u8>> {
    Some(data?.remove(key)?.0)
}
