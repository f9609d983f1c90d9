//! Compaction: moving entries and usage from the tail into a checkpoint's archives and blocks.

use super::error::JournalError;
use super::store::BlobStore;
use super::{blobs, codec};
use crate::evidence::stored::{Blob, BlobRef, Checkpoint, Head, UsageBlock};
use crate::ledger::run::UsageRecord;
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::settings::Retention;

const DAY: u64 = 86_400;
/// Each compaction rewrites the newest archive and usage block, until it is this large or old.
/// Each expires as a whole, so data can outlive its retention by up to this span.
const ARCHIVE_BYTES: usize = 512 << 10;
const ARCHIVE_SPAN: Seconds = Seconds(7 * DAY);
const BLOCK_RECORDS: usize = 20_000;
const BLOCK_SPAN: Seconds = Seconds(31 * DAY);

impl Checkpoint {
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.archives.iter().chain(&self.usage).map(|reference| &reference.blob)
    }

    /// Adds entries, as JSON Lines, to the newest archive.
    pub async fn archive(
        &mut self,
        store: &impl BlobStore,
        head: &Head,
        lines: &[u8],
    ) -> Result<(), JournalError> {
        if lines.is_empty() {
            return Ok(());
        }
        let open = self.archives.pop_if(|archive| !archive.is_full);
        let mut bytes = match &open {
            Some(open) => blobs::read(store, &open.blob).await?,
            None => Vec::new(),
        };
        // Concatenated gzip streams are valid gzip, so the old entries need no recompression.
        bytes.extend(codec::compress(lines));
        let (earlier, opened) = open.map_or((0, self.time), |open| (open.count, open.opened));
        let is_full = bytes.len() >= ARCHIVE_BYTES || self.time.since(opened) >= ARCHIVE_SPAN;
        let count = earlier + lines.iter().filter(|byte| **byte == b'\n').count() as u64;
        let blob = blobs::write(store, "evidence", head.term, &bytes).await?;
        self.archives.push(BlobRef { blob, count, from: opened, to: self.time, opened, is_full });
        Ok(())
    }

    /// Adds the records of ended runs to the newest usage block.
    pub async fn add_usage(
        &mut self,
        store: &impl BlobStore,
        head: &Head,
        records: &[UsageRecord],
    ) -> Result<(), JournalError> {
        if records.is_empty() {
            return Ok(());
        }
        let open = self.usage.pop_if(|block| !block.is_full);
        let mut block: UsageBlock = match &open {
            Some(open) => codec::decode(&blobs::read(store, &open.blob).await?)?,
            None => UsageBlock::default(),
        };
        block.extend(records);
        let Window { start: from, end: to } = block.span();
        let opened = open.map_or(self.time, |open| open.opened);
        let is_full = block.len() >= BLOCK_RECORDS || self.time.since(opened) >= BLOCK_SPAN;
        let blob = blobs::write(store, "usage", head.term, &codec::encode(&block)?).await?;
        self.usage.push(BlobRef { blob, count: block.len() as u64, from, to, opened, is_full });
        Ok(())
    }

    /// Drops the archives and usage blocks that are past their retention, oldest first. Usage from
    /// `needed_from` on stays, since dropping it would refill a budget. Returns the number of journal
    /// entries dropped.
    pub fn expire(&mut self, retention: &Retention, needed_from: Time) -> u64 {
        let oldest = self.time.minus(retention.usage).min(needed_from);
        let expired = self.usage.extract_if(.., |block| block.to < oldest).map(|block| block.to);
        self.usage_expired_until = self.usage_expired_until.max(expired.max());
        let mut bytes: usize = self.archives.iter().map(|archive| archive.blob.bytes).sum();
        let max_bytes = usize::from(retention.evidence_mib) << 20;
        let mut expired = 0;
        for archive in &self.archives {
            if bytes <= max_bytes && self.time.since(archive.to) <= retention.evidence {
                break;
            }
            bytes -= archive.blob.bytes;
            expired += 1;
        }
        let entries = self.archives.drain(..expired).map(|archive| archive.count).sum();
        if self.archives.last().is_none_or(|archive| archive.is_full) {
            self.policies.clear();
        }
        entries
    }
}
