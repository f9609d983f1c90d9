//! The ConfigMap in which `gpugate archive` records how far it has copied, for the leader.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::client::{ApiError, NamespacedClient};
use crate::model::time::Time;
use crate::policy::settings::Settings;

pub const NAME: &str = "gpugate-archive";
const KEY: &str = "archives.json";
const UNREADABLE: &str = "an unknown archive";
/// How often a write is tried when another run writes at the same time.
const ATTEMPTS: usize = 10;

/// How far one archive has come. The default is an archive that has nothing yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ArchiveProgress {
    /// The number of the last entry that it has.
    pub entry: u64,
    /// When a run last finished.
    pub copied_at: Option<Time>,
    /// The start and the end of the months that take no more charges. A month is closed just
    /// before it is copied.
    pub closed: Option<(Time, Time)>,
    /// The end of the last month that it has.
    pub months_until: Option<Time>,
}

/// By the archive's URL.
pub type Archives = BTreeMap<String, ArchiveProgress>;

pub async fn read(cluster: &NamespacedClient) -> Result<Archives, ApiError> {
    Ok(decode(cluster.api::<ConfigMap>().get(NAME).await?.as_ref()))
}

/// Returns the archives that the retention waits for: the one that the settings name, or else all
/// that have been written to.
pub fn awaited(mut all: Archives, settings: &Settings) -> Archives {
    match settings.archive_url.as_deref().map(key_of) {
        Some(url) => [(url.to_owned(), all.remove(url).unwrap_or_default())].into(),
        None => all,
    }
}

/// Edits the progress of one archive, which is added if it is new.
pub async fn update(
    cluster: &NamespacedClient,
    url: &str,
    edit: impl Fn(&mut ArchiveProgress),
) -> Result<(), ApiError> {
    edit_all(cluster, |archives| edit(archives.entry(key_of(url).to_owned()).or_default())).await
}

/// Records that the archive has nothing of this journal, if the ConfigMap lists it.
pub async fn reset(cluster: &NamespacedClient, url: &str) -> Result<(), ApiError> {
    edit_all(cluster, |archives| archives.get_mut(key_of(url)).into_iter().for_each(clear)).await
}

/// Does the same for each archive that is ahead of the journal's `last` entry, as after a restore.
pub async fn reset_ahead_of(cluster: &NamespacedClient, last: u64) -> Result<(), ApiError> {
    edit_all(cluster, |all| all.values_mut().filter(|it| it.entry > last).for_each(clear)).await
}

/// Takes the archive out of the ConfigMap.
pub async fn remove(cluster: &NamespacedClient, url: &str) -> Result<(), ApiError> {
    edit_all(cluster, |archives| archives.retain(|other, _| other != key_of(url))).await
}

fn clear(progress: &mut ArchiveProgress) {
    *progress = ArchiveProgress { closed: progress.closed, ..ArchiveProgress::default() };
}

async fn edit_all(
    cluster: &NamespacedClient,
    edit: impl Fn(&mut Archives),
) -> Result<(), ApiError> {
    let api = cluster.api::<ConfigMap>();
    let attempt = async || {
        let stored = api.get(NAME).await?;
        let mut before = decode(stored.as_ref());
        before.remove(UNREADABLE);
        let mut archives = before.clone();
        edit(&mut archives);
        if archives == before {
            return Ok(());
        }
        let new = || ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
        let metadata = stored.map_or_else(new, |stored| stored.metadata);
        let data = [(KEY.to_owned(), format!("{:#}", serde_json::json!(archives)))].into();
        api.put(&ConfigMap { metadata, data: Some(data), ..ConfigMap::default() }).await.map(drop)
    };
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if error.has_code(409) => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

/// Returns the URL as the ConfigMap has it.
pub fn key_of(url: &str) -> &str {
    url.trim_end_matches('/')
}

/// A ConfigMap that cannot be read stands for an archive that has nothing, so that nothing expires.
fn decode(stored: Option<&ConfigMap>) -> Archives {
    let Some(stored) = stored else { return Archives::new() };
    let text = stored.data.as_ref().and_then(|data| data.get(KEY));
    text.and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_else(|| [(UNREADABLE.to_owned(), ArchiveProgress::default())].into())
}
