//! The signing key, which is kept in a Secret, and the list of every public key that has signed.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use ring::rand::{SystemRandom, generate};

use super::error::JournalError;
use super::store::{HeadStore, KeyFiles};
use crate::cluster::client::NamespacedClient;
use crate::evidence::signing::Signer;
use crate::evidence::stored::PublicKey;

const SECRET: &str = "gpugate-signing-key";
const FILE: &str = "key.pem";

/// Reads the signing key from its Secret. If there is no Secret, this creates one with a new key, so
/// an administrator rotates the key by deleting the Secret.
pub async fn signer(cluster: &NamespacedClient) -> Result<Signer, JournalError> {
    let secrets = cluster.api::<Secret>();
    let secret = match secrets.get(SECRET).await? {
        Some(secret) => secret,
        None => secrets.create(&new_secret()?).await?,
    };
    let pem = secret.data.as_ref().and_then(|data| data.get(FILE));
    pem.and_then(|pem| Signer::from_pem(&pem.0)).ok_or_else(|| {
        JournalError::Damaged(format!(
            "Secret {SECRET} has no Ed25519 key under {FILE}; delete it to have a new one made"
        ))
    })
}

fn new_secret() -> Result<Secret, JournalError> {
    let seed = generate(&SystemRandom::new())
        .map_err(|_| JournalError::Damaged("there is no source of randomness".into()))?;
    let pem = Signer::pem_from(&seed.expose());
    Ok(Secret {
        metadata: ObjectMeta { name: Some(SECRET.to_owned()), ..ObjectMeta::default() },
        data: Some(BTreeMap::from([(FILE.to_owned(), ByteString(pem.into_bytes()))])),
        ..Secret::default()
    })
}

/// The public keys whose signatures are accepted.
pub async fn trusted(store: &impl HeadStore) -> Result<Vec<PublicKey>, JournalError> {
    Ok(store.read_keys().await?.map(|files| parse(&files.value)).unwrap_or_default())
}

/// Adds a key to the trusted keys, and returns them all. Call this before the key signs anything.
pub async fn publish(
    store: &impl HeadStore,
    key: &PublicKey,
) -> Result<Vec<PublicKey>, JournalError> {
    let stored = store.read_keys().await?;
    let mut keys = stored.as_ref().map(|files| parse(&files.value)).unwrap_or_default();
    if !keys.contains(key) {
        keys.push(key.clone());
        let files = keys.iter().map(|key| (format!("{}.pem", key.id()), key.pem())).collect();
        store.write_keys(files, stored.as_ref().map(|files| files.version.as_str())).await?;
    }
    Ok(keys)
}

fn parse(files: &KeyFiles) -> Vec<PublicKey> {
    files.values().flat_map(|pem| PublicKey::all_in(pem.as_bytes())).collect()
}
