//! Verifying that an export is complete, in order and signed, and listing the keys that signed it.

use std::path::Path;

use anyhow::{Context, ensure};
use serde::Serialize;

use super::export::JournalExport;
use crate::archive::{Archive, ArchiveError, ArchiveSummary, Bucket};
use crate::cluster::client::NamespacedClient;
use crate::evidence::stored::PublicKey;
use crate::evidence::verify::{Breach, Summary, Verifier};
use crate::journal::{JournalError, keys};
use crate::manifest;
use crate::views::installation;

/// The JSON form is the output of `evidence verify -o json`, and must stay stable.
#[derive(Serialize)]
pub struct Verification {
    pub intact: bool,
    #[serde(flatten)]
    pub result: VerificationResult,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum VerificationResult {
    Intact {
        signed: bool,
        /// Whether the keys came from the caller or the cluster, and not from the export itself.
        keys_trusted: bool,
        #[serde(flatten)]
        summary: Summary,
        #[serde(skip_serializing_if = "Option::is_none")]
        archive: Option<ArchiveSummary>,
    },
    Damaged {
        /// The line at fault. It is None for an archive, and for a journal that could not be exported.
        line: Option<usize>,
        problem: String,
    },
}

/// Verifies an export. It takes the result of opening one, because a journal that is too damaged to
/// export is a verdict too.
///
/// Only the keys in `key_file` are accepted, if it is given. `required_hash` must be in the chain.
pub fn verify(
    export: anyhow::Result<JournalExport>,
    key_file: Option<&Path>,
    required_hash: Option<String>,
) -> anyhow::Result<Verification> {
    let pinned_keys = key_file.map(read_keys).transpose()?;
    let verified = export.and_then(|export| {
        let trusted_keys = pinned_keys.or(export.trusted_keys.clone());
        let keys_trusted = trusted_keys.is_some();
        let mut verifier = Verifier::new(trusted_keys, required_hash);
        export.for_each_value(|line, value| Ok(verifier.take(line, &value)?))?;
        let summary = verifier.finish()?;
        let signed = !summary.keys.is_empty();
        Ok(VerificationResult::Intact { signed, keys_trusted, summary, archive: None })
    });
    let error = match verified {
        Ok(result) => return Ok(Verification { intact: true, result }),
        Err(error) => error,
    };
    let line = error.downcast_ref::<Breach>().map(|breach| breach.line);
    if line.is_none() && !matches!(error.downcast_ref(), Some(JournalError::Damaged(_))) {
        return Err(error);
    }
    Ok(Verification {
        intact: false,
        result: VerificationResult::Damaged { line, problem: error.to_string() },
    })
}

/// As [`verify`], for the cluster's journal and the stored usage, which an export leaves out.
pub async fn verify_cluster(
    cluster: &NamespacedClient,
    key_file: Option<&Path>,
    required_hash: Option<String>,
) -> anyhow::Result<Verification> {
    let export = async {
        installation::read_journal(cluster, async |journal| journal.check_usage(cluster).await)
            .await?;
        JournalExport::from_cluster(cluster).await
    };
    verify(export.await, key_file, required_hash)
}

/// As [`verify`], for every piece of an archive.
pub async fn verify_archive(
    bucket: Bucket,
    key_file: Option<&Path>,
    required_hash: Option<String>,
) -> anyhow::Result<Verification> {
    let keys = key_file.map(read_keys).transpose()?;
    let keys_trusted = keys.is_some();
    let verified = async { Archive::open(bucket).await?.verify(keys, required_hash).await };
    let result = match verified.await {
        Ok((summary, archive)) => VerificationResult::Intact {
            signed: true,
            keys_trusted,
            summary,
            archive: Some(archive),
        },
        Err(error @ ArchiveError::Damaged { .. }) => {
            VerificationResult::Damaged { line: None, problem: error.to_string() }
        }
        Err(error) => return Err(error.into()),
    };
    Ok(Verification { intact: matches!(result, VerificationResult::Intact { .. }), result })
}

fn read_keys(path: &Path) -> anyhow::Result<Vec<PublicKey>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let keys = PublicKey::all_in(manifest::decode(&bytes).unwrap_or_default().as_bytes());
    ensure!(!keys.is_empty(), "{} holds no Ed25519 public key in PEM form", path.display());
    Ok(keys)
}

/// Every public key that has signed the cluster's journal.
#[derive(Serialize)]
pub struct SigningKeys {
    pub keys: Vec<PublishedKey>,
}

#[derive(Serialize)]
pub struct PublishedKey {
    pub id: String,
    pub pem: String,
}

impl SigningKeys {
    pub async fn read(cluster: &NamespacedClient) -> anyhow::Result<Self> {
        let keys = keys::trusted(cluster).await?;
        ensure!(!keys.is_empty(), cluster.has_no_journal());
        Ok(Self::of(&keys))
    }

    pub fn of(keys: &[PublicKey]) -> Self {
        Self {
            keys: keys.iter().map(|key| PublishedKey { id: key.id(), pem: key.pem() }).collect(),
        }
    }
}
