//! The signing key in its Secret, and every public key that has signed in a ConfigMap.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};

use super::JournalError;
use super::store::{self, Store};
use crate::api::SECRETS;
use crate::cluster::client::NamespacedClient;
use crate::evidence::signing::{PublicKey, Signer};

pub const SECRET: &str = "gpugate-signing-key";
pub const PUBLIC: &str = "gpugate-public-keys";
const FILE: &str = "key.pem";

/// The key in the Secret. Where there is no Secret, a new key: deleting it is how to rotate.
pub async fn signer(cluster: &NamespacedClient) -> Result<Signer, JournalError> {
    let secret =
        match cluster.client.get(SECRETS, &format!("{}/{SECRET}", cluster.namespace)).await? {
            Some(secret) => secret,
            None => {
                let seed = generate(&SystemRandom::new()).map_err(|_| {
                    JournalError::Damaged("there is no source of randomness".into())
                })?;
                let secret = json!({
                    "apiVersion": "v1",
                    "kind": "Secret",
                    "metadata": {"name": SECRET, "namespace": cluster.namespace},
                    "data": {FILE: BASE64_STANDARD.encode(Signer::pem_from(&seed.expose()))},
                });
                cluster.client.create(SECRETS, &secret).await?
            }
        };
    let pem =
        secret.get("data").and_then(|data| BASE64_STANDARD.decode(data.get(FILE)?.as_str()?).ok());
    let unusable = || {
        JournalError::Damaged(format!(
            "Secret {SECRET} has no Ed25519 key under {FILE}; delete it to have a new one made"
        ))
    };
    pem.as_deref().and_then(Signer::from_pem).ok_or_else(unusable)
}

pub async fn trusted(store: &impl Store) -> Result<Vec<PublicKey>, JournalError> {
    Ok(listed(store.get(PUBLIC).await?.as_ref()))
}

/// Lists the key, before it signs anything. Returns all the keys.
pub async fn publish(store: &impl Store, key: &PublicKey) -> Result<Vec<PublicKey>, JournalError> {
    let stored = store.get(PUBLIC).await?;
    let mut keys = listed(stored.as_ref());
    if !keys.contains(key) {
        keys.push(key.clone());
        let data: Value = keys.iter().map(|key| (format!("{}.pem", key.id()), key.pem())).collect();
        store
            .put(store::config_map(
                PUBLIC,
                "keys",
                stored.as_ref().and_then(store::version_of),
                &json!({"data": data}),
            ))
            .await?;
    }
    Ok(keys)
}

fn listed(config_map: Option<&Value>) -> Vec<PublicKey> {
    let files = config_map.and_then(|object| object.get("data")?.as_object()).into_iter().flatten();
    files
        .filter_map(|(_, pem)| pem.as_str())
        .flat_map(|pem| PublicKey::all_in(pem.as_bytes()))
        .collect()
}
