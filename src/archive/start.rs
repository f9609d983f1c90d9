//! The archive's first piece: the ledger and all retained usage, as of one signed head.
//!
//! Older entries may have expired before the first run, so the entries alone could not give a report.
//! The piece is JSON Lines: the head, and then each part that the head names, in base64.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::json;

use super::error::ArchiveError;
use super::piece::Piece;
use super::receipt::open_head;
use crate::cluster::client::ApiError;
use crate::evidence::stored::PublicKey;
use crate::journal::reader::Journal;
use crate::journal::store::BlobStore;
use crate::journal::{JournalError, blobs};

pub struct Start {
    pub journal: Journal,
    /// The key that has signed the journal's head.
    pub key: PublicKey,
    pub parts: Parts,
}

/// The parts of blobs, in memory.
#[derive(Default)]
pub struct Parts(Mutex<HashMap<String, Vec<u8>>>);

#[derive(Deserialize)]
struct PartLine<'a> {
    part: String,
    gz: &'a str,
}

impl Start {
    pub async fn encode(
        journal: &Journal,
        store: &impl BlobStore,
    ) -> Result<Vec<u8>, JournalError> {
        let size: usize = journal.ledger_blobs().map(|blob| blob.bytes / 3 * 4 + 1024).sum();
        let mut piece = String::with_capacity(size + (64 << 10));
        piece += &format!("{}\n", journal.signed_head);
        for blob in journal.ledger_blobs() {
            for (part, bytes) in blobs::parts(blob, &blobs::read(store, blob).await?) {
                piece +=
                    &format!("{}\n", json!({"part": part, "gz": BASE64_STANDARD.encode(bytes)}));
            }
        }
        Ok(piece.into_bytes())
    }

    /// Reads the piece, and checks every part against the head's signature.
    pub async fn decode(piece: Vec<u8>) -> Result<Self, ArchiveError> {
        let changed = |cause: &dyn std::fmt::Display| ArchiveError::changed(Piece::Start, cause);
        let mut lines = piece.split_inclusive(|byte| *byte == b'\n');
        let signed = serde_json::from_slice(lines.next().unwrap_or_default());
        let signed = signed.map_err(|error| changed(&error))?;
        let (head, key) = open_head(&signed, &Piece::Start)?;
        let parts = Parts::default();
        for line in lines {
            let PartLine { part, gz } = serde_json::from_slice(line).map_err(|it| changed(&it))?;
            parts.lock().insert(part, BASE64_STANDARD.decode(gz).map_err(|it| changed(&it))?);
        }
        drop(piece);
        let load = async {
            let journal = Journal::load(&parts, head, signed, Vec::new()).await?;
            for blob in journal.ledger_blobs() {
                blobs::read(&parts, blob).await?;
            }
            Ok(journal)
        };
        match load.await {
            Ok(journal) => Ok(Self { journal, key, parts }),
            Err(JournalError::Damaged(cause)) => Err(changed(&format_args!("its copy of {cause}"))),
            Err(error) => Err(error.into()),
        }
    }
}

impl Parts {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl BlobStore for Parts {
    async fn read_part(&self, name: &str) -> Result<Option<Vec<u8>>, ApiError> {
        Ok(self.lock().get(name).cloned())
    }

    async fn create_part(&self, name: &str, bytes: &[u8]) -> Result<(), ApiError> {
        self.lock().insert(name.to_owned(), bytes.to_vec());
        Ok(())
    }

    async fn delete_part(&self, name: &str) -> Result<(), ApiError> {
        self.lock().remove(name);
        Ok(())
    }

    async fn list_parts(&self) -> Result<Vec<String>, ApiError> {
        Ok(self.lock().keys().cloned().collect())
    }
}
