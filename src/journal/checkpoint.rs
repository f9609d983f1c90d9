//! Compaction: moving entries and usage from the tail into a checkpoint's blocks.

use super::error::JournalError;
use super::store::BlobStore;
use super::{blobs, codec};
use crate::evidence::stored::{Blob, BlobRef, Checkpoint, Head, UsageBlock};
use crate::ledger::adjustments::Adjustments;
use crate::ledger::run::UsageRecord;
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::settings::Retention;

const DAY: u64 = 86_400;
/// Each compaction rewrites the newest evidence block and usage block, until it is this large or old.
/// Each expires as a whole, so data can outlive its retention by up to this span.
const EVIDENCE_BYTES: usize = 512 << 10;
const EVIDENCE_SPAN: Seconds = Seconds(7 * DAY);
pub(super) const USAGE_RECORDS: usize = 20_000;
const USAGE_SPAN: Seconds = Seconds(31 * DAY);

/// What has to stay in the journal, whatever the retention says.
#[derive(Clone, Copy, Debug)]
pub struct StillNeeded {
    /// The start of the usage that a budget counts, or that is not in the archive yet.
    pub usage_from: Time,
    /// The number of the first entry that is not in the archive yet.
    pub entries_from: u64,
}

impl StillNeeded {
    pub const NOTHING: Self = Self { usage_from: Time::NEVER, entries_from: u64::MAX };
}

impl Checkpoint {
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.evidence.iter().chain(&self.usage).map(|reference| &reference.blob)
    }

    /// Adds entries, as JSON Lines, to the newest evidence block.
    pub async fn add_evidence(
        &mut self,
        store: &impl BlobStore,
        head: &Head,
        lines: &[u8],
    ) -> Result<(), JournalError> {
        if lines.is_empty() {
            return Ok(());
        }
        let open = self.evidence.pop_if(|block| !block.is_full);
        let mut bytes = match &open {
            Some(open) => blobs::read(store, &open.blob).await?,
            None => Vec::new(),
        };
        // Concatenated gzip streams are valid gzip, so the old entries need no recompression.
        bytes.extend(codec::compress(lines));
        let (earlier, opened) = open.map_or((0, self.time), |open| (open.count, open.opened));
        let is_full = bytes.len() >= EVIDENCE_BYTES || self.time.since(opened) >= EVIDENCE_SPAN;
        let count = earlier + lines.iter().filter(|byte| **byte == b'\n').count() as u64;
        let blob = blobs::write(store, "evidence", head.term, &bytes).await?;
        self.evidence.push(BlobRef { blob, count, from: opened, to: self.time, opened, is_full });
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
        let is_full = block.len() >= USAGE_RECORDS || self.time.since(opened) >= USAGE_SPAN;
        let blob = blobs::write(store, "usage", head.term, &codec::encode(&block)?).await?;
        self.usage.push(BlobRef { blob, count: block.len() as u64, from, to, opened, is_full });
        Ok(())
    }

    /// Drops the blocks that are past their retention and not needed, oldest
    /// first. `first` is the number of the oldest entry. Returns the number of entries dropped.
    pub fn expire(
        &mut self,
        retention: &Retention,
        needed: StillNeeded,
        first: u64,
        adjustments: &Adjustments,
    ) -> u64 {
        self.expire_usage(self.time.minus(retention.usage).min(needed.usage_from), adjustments);
        let (expired, _) = self.past_retention(retention, first, needed.entries_from);
        let expired = expired.len();
        let entries = self.evidence.drain(..expired).map(|block| block.count).sum();
        if self.evidence.last().is_none_or(|block| block.is_full) {
            self.policies.clear();
        }
        entries
    }

    /// Drops the usage from before `oldest`, except what a later adjustment corrects.
    fn expire_usage(&mut self, oldest: Time, adjustments: &Adjustments) {
        let oldest = adjustments.use_reported_in(Window { start: oldest, end: Time::NEVER }).start;
        let expired = self.usage.extract_if(.., |block| block.to < oldest).map(|block| block.to);
        let Some(until) = expired.max() else { return };
        // A report shows an adjustment later than the use, and can no longer work out its amount.
        let incomplete = adjustments.iter().filter(|it| !it.is_charge() && it.window.start < until);
        let until = incomplete.map(|it| it.applied_at.plus(Seconds(1))).fold(until, Time::max);
        self.usage_expired_until = self.usage_expired_until.max(Some(until));
    }

    /// Returns the evidence blocks that the retention would drop, oldest first: those that are not
    /// needed, and then those that are. `first` is the number of the oldest entry.
    pub(super) fn past_retention(
        &self,
        retention: &Retention,
        first: u64,
        needed_from: u64,
    ) -> (&[BlobRef], &[BlobRef]) {
        let mut bytes: usize = self.evidence.iter().map(|block| block.blob.bytes).sum();
        let max_bytes = usize::from(retention.evidence_mib) << 20;
        let is_past = |block: &&BlobRef| {
            let is_too_much = bytes > max_bytes;
            bytes -= block.blob.bytes;
            is_too_much || self.time.since(block.to) > retention.evidence
        };
        let (past, _) = self.evidence.split_at(self.evidence.iter().take_while(is_past).count());
        let mut next = first;
        let is_copied = |block: &&BlobRef| {
            next += block.count;
            next <= needed_from
        };
        past.split_at(past.iter().take_while(is_copied).count())
    }
}
