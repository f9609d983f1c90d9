//! A store in memory for the tests, which can fail at any write.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use super::config_maps::{self, HEAD, PUBLIC_KEYS};
use super::store::{BlobStore, HeadContent, HeadStore, KeyFiles, Versioned};
use crate::cluster::client::ApiError;

/// Clones share their contents, as two replicas share an API server.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    head: Option<Versioned<HeadContent>>,
    keys: Option<Versioned<KeyFiles>>,
    parts: BTreeMap<String, Vec<u8>>,
    /// How many writes have been attempted.
    pub writes: usize,
    pub crash: Option<Crash>,
    /// After a crash every write fails, until the test clears this to play a restart.
    pub is_down: bool,
    /// Makes the next part that is created get a 409, with nothing stored.
    pub refuses_next_part: bool,
}

/// The write at which the process dies, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    Before(usize),
    /// The write is stored, but its reply is lost.
    After(usize),
}

impl MemoryStore {
    /// A store that holds a backup of a journal's ConfigMaps.
    pub fn restore(backup: Vec<ConfigMap>) -> Self {
        let mut state = State::default();
        for config_map in backup {
            match config_map.name_any().as_str() {
                HEAD => state.head = Some(config_maps::decode_head(config_map)),
                PUBLIC_KEYS => state.keys = Some(config_maps::decode_keys(config_map)),
                part => {
                    state.parts.insert(part.to_owned(), config_maps::decode_part(config_map));
                }
            }
        }
        Self(Arc::new(Mutex::new(state)))
    }

    /// The ConfigMaps that a cluster would hold for this journal.
    pub fn backup(&self) -> Vec<ConfigMap> {
        let state = self.state();
        let head = state.head.clone().map(|head| config_maps::encode_head(head.value, None));
        let keys = state.keys.clone().map(|keys| config_maps::encode_keys(keys.value, None));
        let parts = state.parts.iter().map(|(name, bytes)| config_maps::encode_part(name, bytes));
        parts.chain(head).chain(keys).collect()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn write<T>(
        &self,
        change: impl FnOnce(&mut State) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let mut state = self.state();
        state.writes += 1;
        state.is_down |= state.crash == Some(Crash::Before(state.writes));
        if !state.is_down {
            let reply = change(&mut state);
            state.is_down = state.crash == Some(Crash::After(state.writes));
            if !state.is_down {
                return reply;
            }
        }
        Err(ApiError::Transport("killed".to_owned()))
    }
}

fn conflict() -> ApiError {
    ApiError::Status { code: 409, message: "conflict".to_owned() }
}

/// Stores the value if the record is at the version `replaces`, and returns its new version.
fn compare_and_swap<T>(
    record: &mut Option<Versioned<T>>,
    value: T,
    replaces: Option<&str>,
    write_number: usize,
) -> Result<String, ApiError> {
    if record.as_ref().map(|stored| stored.version.as_str()) != replaces {
        return Err(conflict());
    }
    let version = write_number.to_string();
    *record = Some(Versioned { value, version: version.clone() });
    Ok(version)
}

impl HeadStore for MemoryStore {
    async fn read_head(&self) -> Result<Option<Versioned<HeadContent>>, ApiError> {
        Ok(self.state().head.clone())
    }

    async fn write_head(
        &self,
        head: HeadContent,
        replaces: Option<&str>,
    ) -> Result<String, ApiError> {
        self.write(|state| compare_and_swap(&mut state.head, head, replaces, state.writes))
    }

    async fn read_keys(&self) -> Result<Option<Versioned<KeyFiles>>, ApiError> {
        Ok(self.state().keys.clone())
    }

    async fn write_keys(&self, keys: KeyFiles, replaces: Option<&str>) -> Result<(), ApiError> {
        self.write(|state| compare_and_swap(&mut state.keys, keys, replaces, state.writes))?;
        Ok(())
    }
}

impl BlobStore for MemoryStore {
    async fn read_part(&self, name: &str) -> Result<Option<Vec<u8>>, ApiError> {
        Ok(self.state().parts.get(name).cloned())
    }

    async fn create_part(&self, name: &str, bytes: &[u8]) -> Result<(), ApiError> {
        self.write(|state| {
            if std::mem::take(&mut state.refuses_next_part) || state.parts.contains_key(name) {
                return Err(conflict());
            }
            state.parts.insert(name.to_owned(), bytes.to_vec());
            Ok(())
        })
    }

    async fn delete_part(&self, name: &str) -> Result<(), ApiError> {
        self.write(|state| {
            state.parts.remove(name);
            Ok(())
        })
    }

    async fn list_parts(&self) -> Result<Vec<String>, ApiError> {
        Ok(self.state().parts.keys().cloned().collect())
    }
}
