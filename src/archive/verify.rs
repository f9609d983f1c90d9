//! Proving that an archive is whole, as it was signed, and holds nothing else.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::error::ArchiveError;
use super::piece::Piece;
use super::reader::{Archive, SignedTip};
use crate::evidence::digest;
use crate::evidence::stored::PublicKey;
use crate::evidence::verify::{Summary, Verifier};

/// The JSON form is part of the output of `evidence verify -o json`, and must stay stable.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ArchiveSummary {
    pub pieces: usize,
    pub months: Vec<String>,
    /// The pieces of a run that has not finished. They are intact, but no receipt lists them yet.
    pub without_receipt: Vec<String>,
}

impl Archive {
    /// With no `trusted` keys, any is accepted. `witness` is a hash that must be in the chain.
    pub async fn verify(
        mut self,
        trusted: Option<Vec<PublicKey>>,
        witness: Option<String>,
    ) -> Result<(Summary, ArchiveSummary), ArchiveError> {
        if let Some(other) = self.listing.others.first() {
            return Err(ArchiveError::foreign(other, "no run writes such a name"));
        }
        let mut verifier = Verifier::new(trusted, witness);
        for SignedTip { piece, key, .. } in &self.heads {
            verifier
                .signed_by(key, "its head")
                .map_err(|cause| ArchiveError::foreign(piece, cause))?;
        }
        let chain = self.verify_entries(&mut verifier).await?;
        let mut stored_months = self.last.months.iter().map(|month| Piece::Month(month.clone()));
        if let Some(piece) = stored_months.find(|it| !self.listing.pieces.contains(it)) {
            return Err(ArchiveError::missing(piece));
        }
        let mut months = Vec::new();
        for piece in &self.listing.pieces {
            match piece {
                Piece::Entries(_) if !chain.contains(piece) => {
                    return Err(ArchiveError::foreign(piece, "it is no part of the chain"));
                }
                Piece::Month(month) => {
                    self.verify_month(month).await?;
                    months.push(month.clone());
                }
                _ => {}
            }
        }
        let summary = verifier
            .finish_without_head()
            .map_err(|it| ArchiveError::damaged("the archive is incomplete:", it))?;
        let pieces = self.listing.pieces.iter().filter(|it| !matches!(it, Piece::Receipt(_)));
        let names = pieces.map(ToString::to_string);
        let without_receipt = names.filter(|name| !self.digests.contains_key(name)).collect();
        Ok((summary, ArchiveSummary { pieces: self.listing.pieces.len(), months, without_receipt }))
    }

    /// Returns the pieces that the chain runs through.
    async fn verify_entries(
        &mut self,
        verifier: &mut Verifier,
    ) -> Result<BTreeSet<Piece>, ArchiveError> {
        let mut heads: BTreeMap<u64, Vec<SignedTip>> = BTreeMap::new();
        for head in std::mem::take(&mut self.heads) {
            heads.entry(head.tip.last).or_default().push(head);
        }
        let mut chain = BTreeSet::new();
        while let Some(entries) = self.next_entries().await? {
            entries.verify(verifier, |tip| {
                let mut at_tip = heads.remove(&tip.last).into_iter().flatten();
                let Some(other) = at_tip.find(|head| head.tip != *tip) else { return Ok(()) };
                let cause =
                    format_args!("its head does not fit entry {} in {}", tip.last, entries.piece);
                Err(ArchiveError::foreign(other.piece, cause))
            })?;
            chain.insert(entries.piece);
        }
        // The first piece is written before its entries, and a receipt after them.
        let next = self.next_entry();
        let mut unreached = heads.split_off(&next).into_values().flatten();
        match unreached.find(|head| head.piece != Piece::Start) {
            Some(SignedTip { piece, .. }) => {
                let problem =
                    format_args!("is missing, or {piece} does not belong to this archive");
                Err(ArchiveError::damaged(Piece::Entries(next), problem))
            }
            None => Ok(chain),
        }
    }

    async fn verify_month(&self, month: &str) -> Result<(), ArchiveError> {
        let piece = Piece::Month(month.to_owned());
        let Some(expected) = self.digests.get(&piece.to_string()) else {
            return self.last.check_announced(&self.bucket, month).await.map(drop);
        };
        if digest::of_bytes(&self.bucket.read(&piece).await?) != *expected {
            return Err(ArchiveError::changed(piece, "its digest is not the one in its receipt"));
        }
        Ok(())
    }
}
