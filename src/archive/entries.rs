//! A piece of entries, and how one follows from another.

use serde::Deserialize;

use super::bucket::Bucket;
use super::error::ArchiveError;
use super::piece::Piece;
use crate::evidence::digest;
use crate::evidence::stored::Tip;
use crate::evidence::verify::Verifier;
use crate::journal::codec;

/// An entry's place in the chain.
#[derive(Deserialize)]
pub struct Link {
    pub seq: u64,
    pub prev: String,
    pub hash: String,
}

impl Link {
    pub fn of(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }
}

/// How far a chain of entries has come.
#[derive(Clone)]
pub struct Position {
    /// The number of the next entry.
    pub next: u64,
    /// The hash of the entry before that. None at the archive's first entry.
    pub hash: Option<String>,
}

impl Position {
    pub fn is_followed_by(&self, link: &Link) -> bool {
        link.seq == self.next && self.hash.as_ref().is_none_or(|hash| *hash == link.prev)
    }

    pub fn after(link: Link) -> Self {
        Self { next: link.seq.saturating_add(1), hash: Some(link.hash) }
    }
}

pub struct Entries {
    pub piece: Piece,
    /// The digest of the piece as it is stored.
    pub digest: String,
    /// The entries, as JSON Lines.
    pub lines: Vec<u8>,
}

impl Entries {
    /// Reads the piece at this position, and moves the position past it. `expected` is its digest,
    /// if a receipt has that. Without one, its entries are verified.
    pub async fn read(
        bucket: &Bucket,
        position: &mut Position,
        expected: Option<&String>,
    ) -> Result<Self, ArchiveError> {
        let piece = Piece::Entries(position.next);
        let compressed = bucket.read(&piece).await?;
        let digest = digest::of_bytes(&compressed);
        if expected.is_some_and(|expected| *expected != digest) {
            return Err(ArchiveError::changed(&piece, "its digest is not the one in its receipt"));
        }
        let lines = codec::decompress(&compressed).unwrap_or_default();
        let (first, last) =
            ends_of(&lines).ok_or_else(|| ArchiveError::changed(&piece, "it cannot be read"))?;
        if !position.is_followed_by(&first) || last.seq < first.seq {
            return Err(ArchiveError::foreign(
                &piece,
                "it does not follow from the piece before it",
            ));
        }
        *position = Position::after(last);
        let entries = Self { piece, digest, lines };
        if expected.is_none() {
            entries.verify(&mut Verifier::new(None, None), |_| Ok(()))?;
        }
        Ok(entries)
    }

    /// Checks each entry's hash and signature, and calls `on_entry` with the chain's end after it.
    pub fn verify(
        &self,
        verifier: &mut Verifier,
        mut on_entry: impl FnMut(&Tip) -> Result<(), ArchiveError>,
    ) -> Result<(), ArchiveError> {
        let piece = &self.piece;
        for (line, number) in lines_of(&self.lines).zip(1..) {
            let entry =
                serde_json::from_slice(line).map_err(|it| ArchiveError::changed(piece, it))?;
            let taken = verifier.take(number, &entry);
            taken.map_err(|breach| ArchiveError::damaged(format_args!("{piece},"), breach))?;
            verifier.tip().map_or(Ok(()), &mut on_entry)?;
        }
        if !verifier.is_signed_to_tip() {
            return Err(ArchiveError::changed(piece, "its last entry has no signature"));
        }
        Ok(())
    }
}

fn lines_of(lines: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    lines.split_inclusive(|byte| *byte == b'\n')
}

/// Returns the links of the first and the last of these entries.
pub fn ends_of(lines: &[u8]) -> Option<(Link, Link)> {
    Link::of(lines_of(lines).next()?).zip(Link::of(lines_of(lines).next_back()?))
}

/// Returns the entries after the first `count`.
pub fn skip(lines: &[u8], count: u64) -> &[u8] {
    let skipped = lines_of(lines).take(count.try_into().unwrap_or(usize::MAX));
    lines.get(skipped.map(<[u8]>::len).sum::<usize>()..).unwrap_or_default()
}
