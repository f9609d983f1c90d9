//! Adding to an archive. After any error the writer must be dropped, and a new one reads the bucket again.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::bucket::{Bucket, Listing};
use super::entries::{self, Entries, Position};
use super::error::ArchiveError;
use super::piece::Piece;
use super::receipt::{MonthSettings, Receipt};
use super::start::Start;
use crate::evidence::digest;
use crate::evidence::stored::PublicKey;
use crate::journal::reader::Journal;
use crate::journal::store::BlobStore;
use crate::journal::{JournalError, blobs, codec};
use crate::ledger::adjustments::Adjustment;
use crate::model::calendar::Zone;
use crate::model::time::Time;

pub struct ArchiveWriter<'a> {
    bucket: &'a Bucket,
    /// The next receipt, as far as it is known.
    receipt: Receipt,
    /// None while the archive is empty.
    position: Option<Position>,
    /// A key that has signed a head in the archive.
    signer: Option<PublicKey>,
    /// The number of entries that this writer has added.
    pub entries_added: u64,
}

impl<'a> ArchiveWriter<'a> {
    /// Finds the archive's end, and takes over what a run that was cut off has left. The cluster's
    /// journal must be opened after this, so that the archive cannot be ahead of it.
    pub async fn open(bucket: &'a Bucket, settings: &MonthSettings) -> Result<Self, ArchiveError> {
        let listing = bucket.list().await?;
        let Listing { pieces, others } = &listing;
        let receipt = Receipt { month_settings: settings.clone(), ..Receipt::default() };
        let mut writer = Self { bucket, receipt, position: None, signer: None, entries_added: 0 };
        match (listing.last_receipt(), others.first()) {
            (_, Some(other)) if pieces.is_empty() => {
                let url = &bucket.url;
                let problem =
                    format!("{url} holds {other}, and is no archive; name an empty folder");
                return Err(ArchiveError::Unusable(problem));
            }
            _ if pieces.is_empty() => return Ok(writer),
            _ if !pieces.contains(&Piece::Start) => {
                return Err(ArchiveError::missing(Piece::Start));
            }
            (Some(last), _) => writer.continue_after(Receipt::read(bucket, last).await?)?,
            (None, _) => writer.continue_after_start().await?,
        }
        writer.take_over(pieces).await?;
        Ok(writer)
    }

    fn continue_after(&mut self, mut last: Receipt) -> Result<(), ArchiveError> {
        let (head, key) = last.open_head()?;
        let month_settings = self.receipt.month_settings.clone();
        if last.month_settings.time_zone != month_settings.time_zone
            && !(last.months.is_empty() && last.announced.is_empty())
        {
            let (url, stored) = (&self.bucket.url, &last.month_settings.time_zone);
            return Err(ArchiveError::Unusable(format!(
                "the months in {url} are in the zone {stored}; leave out --time-zone, or name a new URL"
            )));
        }
        self.position = Some(Position { next: head.tip.last + 1, hash: Some(head.tip.hash) });
        self.signer = Some(key);
        last.stored.clear();
        self.receipt = Receipt { month_settings, ..last };
        Ok(())
    }

    async fn continue_after_start(&mut self) -> Result<(), ArchiveError> {
        let piece = self.bucket.read(&Piece::Start).await?;
        let digest = digest::of_bytes(&piece);
        let Start { journal, key, .. } = Start::decode(piece).await?;
        self.note_start(digest, journal.head.first);
        self.signer = Some(key);
        Ok(())
    }

    fn note_start(&mut self, digest: String, first: u64) {
        self.receipt.stored.insert(Piece::Start.to_string(), digest);
        self.receipt.first = first;
        self.position = Some(Position { next: first, hash: None });
    }

    /// Adds the pieces that no receipt lists to the next one.
    async fn take_over(&mut self, pieces: &BTreeSet<Piece>) -> Result<(), ArchiveError> {
        for piece in pieces {
            match (piece, &mut self.position) {
                (Piece::Entries(first), Some(position)) if *first == position.next => {
                    let Entries { digest, .. } = Entries::read(self.bucket, position, None).await?;
                    self.receipt.stored.insert(piece.to_string(), digest);
                }
                (Piece::Month(month), _) if !self.receipt.months.contains(month) => {
                    let digest = self.receipt.check_announced(self.bucket, month).await?;
                    self.note_month(month, digest);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn note_month(&mut self, month: &str, digest: String) {
        self.receipt.stored.insert(Piece::Month(month.to_owned()).to_string(), digest);
        self.receipt.announced.remove(month);
        self.receipt.months.insert(month.to_owned());
    }

    /// Returns whether no run has come as far as a receipt.
    pub fn is_new(&self) -> bool {
        self.receipt.number == 0
    }

    pub fn has_month(&self, month: &str) -> bool {
        self.receipt.months.contains(month)
    }

    pub fn last_month(&self) -> Option<&str> {
        self.receipt.months.last().map(String::as_str)
    }

    /// Returns the names of the charges that were applied after the file of their month was made. The
    /// leader takes such a charge only if it no longer knows of the archive.
    pub fn missed_charges(&self, journal: &Journal, zone: &Zone) -> Vec<String> {
        let is_missed = |(index, adjustment): &(usize, &Arc<Adjustment>)| {
            let included =
                self.receipt.adjustments_before.get(&zone.month(adjustment.reported_at()));
            adjustment.is_charge() && included.is_some_and(|count| index >= count)
        };
        let all = journal.ledger.adjustments.iter().enumerate();
        all.filter(is_missed).map(|(_, adjustment)| adjustment.name.clone()).collect()
    }

    /// Writes the first piece, unless the archive has it and is of this cluster.
    pub async fn begin(
        &mut self,
        journal: &Journal,
        store: &impl BlobStore,
    ) -> Result<(), ArchiveError> {
        if self.signer.as_ref().is_some_and(|key| !journal.trusted.contains(key)) {
            return Err(self.other_journal("is signed by a key that this cluster has never had"));
        }
        if self.position.is_none() {
            let piece = Start::encode(journal, store).await?;
            let digest = digest::of_bytes(&piece);
            self.bucket.create(&Piece::Start, piece).await?;
            self.note_start(digest, journal.head.first);
        }
        Ok(())
    }

    /// Copies the entries that the archive lacks. The journal has all use up to `metered_until`.
    pub async fn copy(
        &mut self,
        journal: &Journal,
        store: &impl BlobStore,
        metered_until: Time,
    ) -> Result<(), ArchiveError> {
        self.begin(journal, store).await?;
        if self.next_entry() < journal.head.first {
            let (from, to) = (self.next_entry(), journal.head.first - 1);
            return Err(
                self.other_journal(&format!("lacks entries {from} to {to}, which have expired"))
            );
        }
        for (blob, last) in journal.evidence_blobs() {
            if self.next_entry() <= last {
                let compressed = blobs::read(store, blob).await?;
                self.add_entries(&codec::decompress(&compressed)?, Some(compressed)).await?;
            }
        }
        if self.next_entry() <= journal.head.tip.last {
            self.add_entries(journal.tail(), None).await?;
        }
        let hash = self.position.as_ref().and_then(|position| position.hash.as_ref());
        if self.next_entry() != journal.head.tip.last + 1
            || hash.is_some_and(|hash| *hash != journal.head.tip.hash)
        {
            return Err(self.has_other_entries());
        }
        (self.receipt.head, self.receipt.keys) =
            (journal.signed_head.clone(), journal.trusted.clone());
        self.receipt.metered_until = self.receipt.metered_until.max(metered_until);
        Ok(())
    }

    fn next_entry(&self) -> u64 {
        self.position.as_ref().map_or(1, |position| position.next)
    }

    /// Stores those of the entries that are new. `compressed` is all of them, if that is at hand.
    async fn add_entries(
        &mut self,
        all: &[u8],
        compressed: Option<Vec<u8>>,
    ) -> Result<(), ArchiveError> {
        let unreadable = || JournalError::Damaged("an entry cannot be read".to_owned());
        let (oldest, _) = entries::ends_of(all).ok_or_else(unreadable)?;
        let lines = entries::skip(all, self.next_entry().saturating_sub(oldest.seq));
        let (first, last) = entries::ends_of(lines).ok_or_else(unreadable)?;
        if !self.position.as_ref().is_some_and(|position| position.is_followed_by(&first)) {
            return Err(self.has_other_entries());
        }
        let whole = compressed.filter(|_| lines.len() == all.len());
        let bytes = whole.unwrap_or_else(|| codec::compress(lines));
        let (piece, digest) = (Piece::Entries(first.seq), digest::of_bytes(&bytes));
        self.bucket.create(&piece, bytes).await?;
        self.receipt.stored.insert(piece.to_string(), digest);
        self.entries_added += last.seq + 1 - first.seq;
        self.position = Some(Position::after(last));
        Ok(())
    }

    /// Announces a month's file, and then stores it. The entries must have been copied.
    pub async fn add_month(
        &mut self,
        month: &str,
        journal: &Journal,
        file: Vec<u8>,
    ) -> Result<(), ArchiveError> {
        self.receipt
            .adjustments_before
            .insert(month.to_owned(), journal.ledger.adjustments.count());
        let digest = digest::of_bytes(&file);
        self.receipt.announced.entry(month.to_owned()).or_default().insert(digest.clone());
        self.write_receipt().await?;
        self.bucket.create(&Piece::Month(month.to_owned()), file).await?;
        self.note_month(month, digest);
        Ok(())
    }

    /// Writes the run's last receipt. With no new piece that is needed only while GPUs are in use,
    /// since it says for how long they have been.
    pub async fn finish(&mut self, has_open_use: bool) -> Result<(), ArchiveError> {
        if has_open_use || !self.receipt.stored.is_empty() {
            self.write_receipt().await
        } else {
            Ok(())
        }
    }

    async fn write_receipt(&mut self) -> Result<(), ArchiveError> {
        self.receipt.number += 1;
        self.receipt.write(self.bucket).await?;
        self.receipt.stored.clear();
        Ok(())
    }

    fn has_other_entries(&self) -> ArchiveError {
        self.other_journal("has entries that this journal lacks, as after a restore from a backup")
    }

    fn other_journal(&self, cause: &str) -> ArchiveError {
        ArchiveError::OtherJournal(format!("{} {cause}", self.bucket.url))
    }
}
