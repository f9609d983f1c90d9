//! Reading a gpugate installation with the caller's own rights.
//!
//! Each function takes a client for the namespace that gpugate runs in.

use std::path::Path;

use anyhow::Context;

use crate::cluster::client::NamespacedClient;
use crate::cluster::reader::{self, ClusterReader};
use crate::journal::JournalError;
use crate::journal::reader::Journal;
use crate::manifest::load;

/// How many times the journal is read again before a missing part counts as damage.
const JOURNAL_RETRIES: usize = 4;

/// Starts a read of the cluster. It uses the settings in the file `config`, or else the server's
/// if the caller may read them, or else the defaults.
pub async fn reader(
    cluster: &NamespacedClient,
    config: Option<&Path>,
) -> anyhow::Result<ClusterReader> {
    let settings = match config {
        Some(_) => load::settings(config)?,
        None => reader::settings(&cluster.client, &cluster.namespace).await?.unwrap_or_default(),
    };
    Ok(ClusterReader::new(cluster.client.clone(), settings.into()))
}

/// Opens the journal and calls `read` on it. A missing part may just have been compacted away, so
/// it counts as damage only if it stays missing from the newest head.
pub async fn read_journal<T>(
    cluster: &NamespacedClient,
    read: impl AsyncFn(&Journal) -> Result<T, JournalError>,
) -> anyhow::Result<T> {
    let attempt = async || match Journal::open(cluster).await? {
        Some(journal) => read(&journal).await.map(Some),
        None => Ok(None),
    };
    let mut outcome = attempt().await;
    for _ in 0..JOURNAL_RETRIES {
        if matches!(outcome, Err(JournalError::Damaged(_))) {
            outcome = attempt().await;
        }
    }
    match outcome {
        Err(JournalError::Api(error)) if error.has_code(403) => Err(JournalError::Api(error))
            .context(format!(
                "the journal needs the Role gpugate-auditor in {}",
                cluster.namespace
            )),
        outcome => outcome?.with_context(|| cluster.has_no_journal()),
    }
}
