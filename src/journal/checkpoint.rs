//! What compaction leaves: the book as it stood, and where the older evidence and usage are.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::JournalError;
use super::store::{self, Store};
use super::usage::Block;
use crate::evidence::head::{Blob, Head};
use crate::ledger::book::Book;
use crate::ledger::run::Row;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::settings::Retention;

const DAY: u64 = 86_400;
/// Each compaction rewrites the newest archive and usage block, until it is this large or old.
/// Both expire whole, so their span is also how much longer than promised something can stay.
const ARCHIVE_BYTES: usize = 512 << 10;
const ARCHIVE_SPAN: Seconds = Seconds(7 * DAY);
const BLOCK_ROWS: usize = 20_000;
const BLOCK_SPAN: Seconds = Seconds(31 * DAY);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub time: Time,
    pub book: Book,
    /// The policies in the newest archive. Each archive holds all that its decisions need, so that
    /// the older ones can expire.
    pub policies: BTreeSet<String>,
    pub archives: Vec<BlobRef>,
    pub usage: Vec<BlobRef>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BlobRef {
    pub blob: Blob,
    /// How many entries or rows.
    pub count: u64,
    /// The time that they cover.
    pub from: Time,
    pub to: Time,
    pub opened: Time,
    pub is_full: bool,
}

impl Checkpoint {
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.archives.iter().chain(&self.usage).map(|shelved| &shelved.blob)
    }

    /// Adds entries, as JSON Lines, to the newest archive.
    pub async fn archive(
        &mut self,
        store: &impl Store,
        head: &Head,
        lines: &[u8],
    ) -> Result<(), JournalError> {
        if lines.is_empty() {
            return Ok(());
        }
        let open = self.archives.pop_if(|archive| !archive.is_full);
        let mut bytes = match &open {
            Some(open) => store::fetch(store, &open.blob).await?,
            None => Vec::new(),
        };
        // Gzip streams can be joined.
        bytes.extend(store::compress(lines));
        let (earlier, opened) = open.map_or((0, self.time), |open| (open.count, open.opened));
        let is_full = bytes.len() >= ARCHIVE_BYTES || self.time.since(opened) >= ARCHIVE_SPAN;
        let count = earlier + lines.iter().filter(|byte| **byte == b'\n').count() as u64;
        let blob = store::store(store, "evidence", head.term, &bytes).await?;
        self.archives.push(BlobRef { blob, count, from: opened, to: self.time, opened, is_full });
        Ok(())
    }

    pub async fn file_rows(
        &mut self,
        store: &impl Store,
        head: &Head,
        rows: &[Row],
    ) -> Result<(), JournalError> {
        if rows.is_empty() {
            return Ok(());
        }
        let open = self.usage.pop_if(|block| !block.is_full);
        let mut block: Block = match &open {
            Some(open) => store::decode(&store::expand(&store::fetch(store, &open.blob).await?)?)?,
            None => Block::default(),
        };
        block.extend(rows);
        let ((from, to), opened) = (block.span(), open.map_or(self.time, |open| open.opened));
        let is_full = block.len() >= BLOCK_ROWS || self.time.since(opened) >= BLOCK_SPAN;
        let blob = store::store(store, "usage", head.term, &store::encode(&block)?).await?;
        self.usage.push(BlobRef { blob, count: block.len() as u64, from, to, opened, is_full });
        Ok(())
    }

    /// Drops what is past its time or size, and returns how many entries that was.
    pub fn expire(&mut self, retention: &Retention) -> u64 {
        self.usage.retain(|block| self.time.since(block.to) <= retention.usage);
        let mut bytes: usize = self.archives.iter().map(|archive| archive.blob.bytes).sum();
        let expired = self.archives.iter().take_while(|archive| {
            let goes = bytes > usize::from(retention.evidence_mib) << 20
                || self.time.since(archive.to) > retention.evidence;
            bytes -= archive.blob.bytes;
            goes
        });
        let expired = expired.count();
        let entries = self.archives.drain(..expired).map(|archive| archive.count).sum();
        if self.archives.last().is_none_or(|archive| archive.is_full) {
            self.policies.clear();
        }
        entries
    }
}
