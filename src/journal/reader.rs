//! Reading the journal, with every byte checked against the signed head.

use serde_json::Value;

use super::checkpoint::USAGE_RECORDS;
use super::config_maps::{HEAD, PUBLIC_KEYS};
use super::error::JournalError;
use super::store::{BlobStore, HeadStore, PublishedContent, Store};
use super::{blobs, codec, keys};
use crate::evidence::head::HeadError;
use crate::evidence::stored::{
    Blob, BlobRef, Checkpoint, EntrySummary, GpusInUse, Head, PublicKey, ReplacementLimits,
    StoredAs, UsageBlock,
};
use crate::ledger::event::LedgerEvent;
use crate::ledger::report::UsageReport;
use crate::ledger::run::{Source, UsageRecord};
use crate::ledger::state::LedgerState;
use crate::limits::published;
use crate::model::account::{Account, Consumer};
use crate::model::calendar::Window;
use crate::model::gpus::Gpus;
use crate::model::prose::quoted;
use crate::model::time::Time;
use crate::policy::settings::Retention;

/// The journal as of one head.
pub struct Journal {
    pub head: Head,
    /// The head as it is stored, with its signature.
    pub signed_head: Value,
    /// The public keys whose signatures are accepted.
    pub trusted: Vec<PublicKey>,
    pub ledger: LedgerState,
    pub(super) checkpoint: Checkpoint,
    /// The entries since the checkpoint, as JSON Lines.
    pub(super) tail: Vec<u8>,
    /// The usage of the runs that those entries ended.
    pub(super) tail_usage: Vec<UsageRecord>,
}

/// A head whose signature has been checked.
pub(super) struct VerifiedHead {
    pub head: Head,
    pub signed: Value,
    pub published: PublishedContent,
    /// The version in the store, which the next write must name.
    pub version: String,
}

/// Reads the head and checks that a trusted key signed it. Returns None for a new journal.
pub(super) async fn read_head(
    store: &impl Store,
    trusted: &[PublicKey],
) -> Result<Option<VerifiedHead>, JournalError> {
    let Some(stored) = store.read_head().await? else {
        return match store.list_parts().await?.len() {
            0 => Ok(None),
            // Starting a new journal here would forget every charge.
            parts => Err(JournalError::Damaged(format!(
                "its head, ConfigMap {HEAD}, is missing, though {parts} parts remain"
            ))),
        };
    };
    let signed: Value = codec::from_json(stored.value.signed.as_bytes())?;
    let (head, key) = Head::open(&signed).map_err(|cause| match cause {
        HeadError::TooNew(_) => JournalError::TooNew(format!("its head {cause}")),
        _ => JournalError::Damaged(format!("its head {cause}")),
    })?;
    // The key may have been rotated since the caller read the list.
    if !trusted.contains(&key) && !keys::trusted(store).await?.contains(&key) {
        return Err(JournalError::Damaged(format!(
            "its head is signed by key {}, which ConfigMap {PUBLIC_KEYS} does not list",
            key.id()
        )));
    }
    Ok(Some(VerifiedHead {
        head,
        signed,
        published: stored.value.published,
        version: stored.version,
    }))
}

/// The GPUs in use under caps. The leader keeps them beside the head, so that a replica that has not
/// loaded the ledger can judge a scale-up.
pub async fn in_use(store: &impl HeadStore) -> Result<Vec<(Consumer, Gpus)>, JournalError> {
    match store.read_head().await?.and_then(|head| head.value.published.in_use) {
        Some(compressed) => Ok(StoredAs::from_stored(codec::decode::<GpusInUse>(&compressed)?)),
        None => Ok(Vec::new()),
    }
}

/// The jobs whose replacement pods would pass a cap, which the leader also keeps beside the head.
pub async fn replacement_limits(
    store: &impl HeadStore,
) -> Result<published::ReplacementLimits, JournalError> {
    match store.read_head().await?.and_then(|head| head.value.published.replacement_limits) {
        Some(compressed) => {
            Ok(StoredAs::from_stored(codec::decode::<ReplacementLimits>(&compressed)?))
        }
        None => Ok(published::ReplacementLimits::default()),
    }
}

impl Journal {
    /// Reads the current journal. Returns None if no leader has written one yet.
    pub async fn open(store: &impl Store) -> Result<Option<Self>, JournalError> {
        let trusted = keys::trusted(store).await?;
        match read_head(store, &trusted).await? {
            Some(VerifiedHead { head, signed, .. }) => {
                Self::load(store, head, signed, keys::trusted(store).await?).await.map(Some)
            }
            None => Ok(None),
        }
    }

    /// Rebuilds the ledger's state from the head's checkpoint and the segments after it.
    pub async fn load(
        store: &impl BlobStore,
        head: Head,
        signed_head: Value,
        trusted: Vec<PublicKey>,
    ) -> Result<Self, JournalError> {
        let mut checkpoint: Checkpoint = match &head.checkpoint {
            Some(blob) => codec::decode(&blobs::read(store, blob).await?)?,
            None => Checkpoint::default(),
        };
        let mut ledger = LedgerState::from_stored(std::mem::take(&mut checkpoint.ledger));
        let mut tail = Vec::new();
        for segment in blobs::read_all(store, head.segments.clone()).await? {
            tail.extend(codec::decompress(&segment)?);
        }
        let tail_usage = apply_entries(&mut ledger, &mut checkpoint, &tail)?;
        Ok(Self { head, signed_head, trusted, ledger, checkpoint, tail, tail_usage })
    }

    /// Returns every entry that has not expired, then the head, as batches of JSON Lines. Each batch
    /// is decompressed only when the iterator reaches it.
    pub async fn export<S: BlobStore>(
        &self,
        store: &S,
    ) -> Result<impl Iterator<Item = Result<Vec<u8>, JournalError>> + use<S>, JournalError> {
        let blocks = blobs::read_all(
            store,
            self.checkpoint.evidence.iter().map(|block| block.blob.clone()).collect(),
        )
        .await?;
        let rest = [&self.tail, self.signed_head.to_string().as_bytes(), b"\n"].concat();
        Ok(blocks.into_iter().map(|block| codec::decompress(&block)).chain([Ok(rest)]))
    }

    /// Calls `take` with the usage of each ended run. Blocks that lie wholly outside `from..to` are
    /// skipped, but the other blocks can still hold runs outside it.
    pub async fn usage(
        &self,
        store: &impl BlobStore,
        from: Time,
        to: Time,
        mut take: impl FnMut(UsageRecord),
    ) -> Result<(), JournalError> {
        let blocks = self.usage_blocks(Window { start: from, end: to });
        for compressed in
            blobs::read_all(store, blocks.map(|block| block.blob.clone()).collect()).await?
        {
            for record in codec::decode::<UsageBlock>(&compressed)?.records() {
                take(record);
            }
        }
        for record in &self.tail_usage {
            take(record.clone());
        }
        Ok(())
    }

    /// Adds to the report all use, ended or not, and all charges, that pass `keep`. It is given
    /// the account, the job and the source. A charge has no job, and counts as queued use does.
    pub async fn report(
        &self,
        store: &impl BlobStore,
        report: &mut UsageReport,
        keep: impl Fn(&Account, &str, Source) -> bool,
        now: Time,
    ) -> Result<(), JournalError> {
        let adjustments = &self.ledger.adjustments;
        let is_kept = |record: &UsageRecord| keep(&record.account, &record.owner, record.source);
        let Window { start, end } = report.use_needed(adjustments);
        self.usage(store, start, end, |record| {
            if is_kept(&record) {
                report.add_ended(&record, adjustments);
            }
        })
        .await?;
        for record in self.ledger.open_use(now).filter(is_kept) {
            report.add_open(&record, adjustments);
        }
        for charge in adjustments.charges().filter(|it| keep(it.account, "", Source::Queued)) {
            report.add_charge(&charge);
        }
        Ok(())
    }

    /// Returns how many ended records [`Self::usage`] reads for the window.
    pub fn usage_rows(&self, window: Window) -> u64 {
        self.usage_blocks(window).map(|block| block.count).sum::<u64>()
            + self.tail_usage.len() as u64
    }

    fn usage_blocks(&self, window: Window) -> impl Iterator<Item = &BlobRef> {
        let blocks = self.checkpoint.usage.iter();
        blocks.filter(move |block| block.to > window.start && block.from < window.end)
    }

    /// Returns when the earliest use or charge that is retained began.
    pub fn first_use(&self, now: Time) -> Option<Time> {
        let start = |record: &UsageRecord| record.intervals.iter().map(|it| it.from).min();
        let packed = self.checkpoint.usage.iter().map(|block| block.from);
        packed
            .chain(self.tail_usage.iter().filter_map(start))
            .chain(self.ledger.open_use(now).filter_map(|record| start(&record)))
            .chain(self.ledger.adjustments.charges().map(|charge| charge.at))
            .min()
    }

    /// Returns each blob of older entries, with the number of its last entry.
    pub fn evidence_blobs(&self) -> impl Iterator<Item = (&Blob, u64)> {
        self.checkpoint.evidence.iter().scan(self.head.first, |next, block| {
            *next += block.count;
            Some((&block.blob, next.saturating_sub(1)))
        })
    }

    /// Returns the time of the last entry, or of the checkpoint if that is later.
    pub fn last_written(&self) -> Time {
        let last = self.tail.split_inclusive(|byte| *byte == b'\n').next_back();
        let entry = last.and_then(|line| codec::from_json::<Value>(line).ok());
        let time = entry.and_then(|entry| Time::parse(entry.get("time")?.as_str()?));
        time.unwrap_or(self.checkpoint.time)
    }

    /// Returns the entries after those blobs, as JSON Lines.
    pub fn tail(&self) -> &[u8] {
        &self.tail
    }

    /// Returns the blobs from which the ledger and all usage can be read. Those that a leader may
    /// replace soon come first.
    pub fn ledger_blobs(&self) -> impl Iterator<Item = &Blob> {
        let usage = self.checkpoint.usage.iter().rev().map(|block| &block.blob);
        self.head.segments.iter().chain(&self.head.checkpoint).chain(usage)
    }

    /// Applies entries that come after the head, as a reader of an archive has them. Their usage is
    /// packed into the store as it grows.
    pub async fn continue_with(
        &mut self,
        store: &impl BlobStore,
        lines: &[u8],
    ) -> Result<(), JournalError> {
        self.tail_usage.extend(apply_entries(&mut self.ledger, &mut self.checkpoint, lines)?);
        if self.tail_usage.len() >= USAGE_RECORDS {
            let records = std::mem::take(&mut self.tail_usage);
            self.checkpoint.add_usage(store, &self.head, &records).await?;
            let latest = self.checkpoint.usage.last().map(|block| block.to);
            self.ledger.forget_old(latest.unwrap_or_default());
        }
        Ok(())
    }

    /// The end of the latest usage that has expired, if any has.
    pub fn usage_expired_until(&self) -> Option<Time> {
        self.checkpoint.usage_expired_until
    }

    /// The stored size of the evidence that is past its retention, and stays because the entries from
    /// `needed_from` on have not been archived.
    pub fn overdue_bytes(&self, retention: &Retention, needed_from: u64) -> usize {
        let (_, kept) = self.checkpoint.past_retention(retention, self.head.first, needed_from);
        kept.iter().map(|block| block.blob.bytes).sum()
    }

    /// The stored size of all blobs.
    pub fn bytes(&self) -> usize {
        self.blobs().map(|blob| blob.bytes).sum()
    }

    /// The names of the ConfigMaps that hold those blobs.
    pub fn part_names(&self) -> impl Iterator<Item = String> {
        self.blobs().flat_map(blobs::part_names)
    }

    /// Reads the blobs of usage, which an export leaves out, and checks their digests.
    pub async fn check_usage(&self, store: &impl BlobStore) -> Result<(), JournalError> {
        for block in &self.checkpoint.usage {
            blobs::read(store, &block.blob).await?;
        }
        Ok(())
    }

    /// Every blob that the head names, directly or through the checkpoint.
    pub(super) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.head.checkpoint.iter().chain(&self.head.segments).chain(self.checkpoint.blobs())
    }
}

/// Applies the entries' events to the ledger, and returns the usage that they complete.
fn apply_entries(
    ledger: &mut LedgerState,
    checkpoint: &mut Checkpoint,
    lines: &[u8],
) -> Result<Vec<UsageRecord>, JournalError> {
    let mut usage = Vec::new();
    for line in lines.split_inclusive(|byte| *byte == b'\n') {
        let EntrySummary { seq, event, digest } = codec::from_json(line)?;
        checkpoint.policies.extend(digest);
        if let Some(name) = event {
            // Skipping an event would change a balance. The head has signed it, so it is no damage.
            let event = serde_json::from_slice(line).map_err(|error| {
                    JournalError::TooNew(format!(
                        "entry {seq} has the ledger event {}, which this gpugate cannot read ({error}); upgrade it",
                        quoted(&name)
                    ))
                })?;
            usage.extend(ledger.apply(&LedgerEvent::from_stored(event)));
        }
    }
    Ok(usage)
}
