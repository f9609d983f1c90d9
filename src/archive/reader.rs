//! Reading an archive, with each piece checked against its receipt.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use super::bucket::{Bucket, Listing};
use super::entries::{self, Entries, Position};
use super::error::ArchiveError;
use super::piece::Piece;
use super::receipt::{MonthSettings, Receipt};
use super::start::{Parts, Start};
use crate::evidence::digest;
use crate::evidence::stored::{PublicKey, Tip};
use crate::journal::reader::Journal;
use crate::model::time::Time;

const CONCURRENT_READS: usize = 16;

pub struct Archive {
    pub(super) bucket: Bucket,
    pub(super) listing: Listing,
    /// The digest of each piece that a receipt lists, by its name.
    pub(super) digests: BTreeMap<String, String>,
    /// The heads that the pieces hold, which the entries must lead to.
    pub(super) heads: Vec<SignedTip>,
    /// The last receipt. Its number is 0 if no run has come as far as one.
    pub(super) last: Receipt,
    start: Start,
    /// How far [`Self::next_entries`] has come.
    position: Position,
}

pub(super) struct SignedTip {
    pub piece: Piece,
    pub tip: Tip,
    pub key: PublicKey,
}

/// The ledger and the usage that an archive's entries add up to.
pub struct ArchivedJournal {
    pub journal: Journal,
    pub parts: Parts,
    /// The archive has all use up to this time.
    pub metered_until: Time,
}

impl Archive {
    /// Reads the receipts and the first piece, and checks that all entries which they list are there.
    pub async fn open(bucket: Bucket) -> Result<Self, ArchiveError> {
        let listing = bucket.list_steadily().await?;
        if listing.pieces.is_empty() {
            return Err(ArchiveError::Unusable(format!("{} holds no archive", bucket.url)));
        }
        let count =
            listing.pieces.iter().filter(|it| matches!(it, Piece::Receipt(_))).count() as u64;
        if let Some(number) = (1..=count).find(|it| !listing.pieces.contains(&Piece::Receipt(*it)))
        {
            let is_later =
                |it: &&Piece| matches!(it, Piece::Receipt(other) if *other > number || *other == 0);
            let later = listing.pieces.iter().find(is_later).unwrap_or(&Piece::Start);
            let problem = format_args!("is missing, or {later} does not belong to this archive");
            return Err(ArchiveError::damaged(Piece::Receipt(number), problem));
        }
        let piece = bucket.read(&Piece::Start).await?;
        let start_digest = digest::of_bytes(&piece);
        let start = Start::decode(piece).await?;
        let (tip, key) = (start.journal.head.tip.clone(), start.key.clone());
        let mut archive = Self {
            position: Position { next: start.journal.head.first, hash: None },
            heads: vec![SignedTip { piece: Piece::Start, tip, key }],
            bucket: bucket.clone(),
            listing,
            digests: BTreeMap::new(),
            last: Receipt::default(),
            start,
        };
        let mut receipts = stream::iter(1..=count)
            .map(|number| Receipt::read(&bucket, number))
            .buffered(CONCURRENT_READS);
        while let Some(receipt) = receipts.next().await {
            archive.take(receipt?, &start_digest)?;
        }
        Ok(archive)
    }

    fn take(&mut self, receipt: Receipt, start_digest: &str) -> Result<(), ArchiveError> {
        let (piece, (head, key)) = (Piece::Receipt(receipt.number), receipt.open_head()?);
        // A cluster never forgets a key, so each receipt lists all that came before it.
        let has_same_origin =
            self.heads.iter().rev().take(1).all(|it| receipt.keys.contains(&it.key));
        if receipt.number == 1
            && receipt.stored.get(&Piece::Start.to_string()).is_none_or(|it| it != start_digest)
        {
            let problem = format_args!(
                "and {piece} do not belong together: one has been changed or replaced"
            );
            return Err(ArchiveError::damaged(Piece::Start, problem));
        }
        if !has_same_origin {
            return Err(ArchiveError::foreign(piece, "it is from another cluster"));
        }
        let is_there = |name: &&String| {
            Piece::parse(name).is_some_and(|it| {
                matches!(it, Piece::Month(_)) || self.listing.pieces.contains(&it)
            })
        };
        if let Some(name) = receipt.stored.keys().find(|name| !is_there(name)) {
            return Err(ArchiveError::missing(name));
        }
        self.digests.extend(receipt.stored.clone());
        self.heads.push(SignedTip { piece, tip: head.tip, key });
        self.last = receipt;
        Ok(())
    }

    pub fn month_settings(&self) -> MonthSettings {
        self.last.month_settings.clone()
    }

    /// Returns the keys that the archive itself lists.
    pub fn keys(&self) -> Vec<PublicKey> {
        let all: BTreeSet<&PublicKey> = self.last.keys.iter().chain([&self.start.key]).collect();
        all.into_iter().cloned().collect()
    }

    /// Returns the number of the first entry that has not been read.
    pub(super) fn next_entry(&self) -> u64 {
        self.position.next
    }

    /// Returns the next piece of entries, or None after the last.
    pub(super) async fn next_entries(&mut self) -> Result<Option<Entries>, ArchiveError> {
        let next = Piece::Entries(self.position.next);
        let mut later = self.listing.pieces.range(&next..&Piece::Receipt(0));
        match later.next() {
            None => Ok(None),
            Some(piece) if *piece == next => {
                let expected = self.digests.get(&next.to_string());
                Entries::read(&self.bucket, &mut self.position, expected).await.map(Some)
            }
            Some(piece) => {
                let problem =
                    format_args!("is missing, or {piece} does not belong to this archive");
                Err(ArchiveError::damaged(&next, problem))
            }
        }
    }

    /// Returns the next entries as JSON Lines, or None after the last.
    pub async fn next_lines(&mut self) -> Result<Option<Vec<u8>>, ArchiveError> {
        Ok(self.next_entries().await?.map(|entries| entries.lines))
    }

    /// Returns the signed head as a line, if the entries that have been read end at one.
    pub fn head_line(&self) -> Option<Vec<u8>> {
        let last = self.heads.last().filter(|it| it.tip.last + 1 == self.position.next)?;
        let head = if last.piece == Piece::Start {
            &self.start.journal.signed_head
        } else {
            &self.last.head
        };
        Some(format!("{head}\n").into_bytes())
    }

    /// Applies all later entries to the ledger of the first piece.
    pub async fn into_journal(mut self) -> Result<ArchivedJournal, ArchiveError> {
        let included = self.start.journal.head.tip.last;
        loop {
            let known = (included + 1).saturating_sub(self.position.next);
            let Some(lines) = self.next_lines().await? else { break };
            let Start { journal, parts, .. } = &mut self.start;
            journal.continue_with(parts, entries::skip(&lines, known)).await?;
        }
        let Start { journal, parts, .. } = self.start;
        let metered_until = self.last.metered_until.max(journal.last_written());
        Ok(ArchivedJournal { journal, parts, metered_until })
    }
}
