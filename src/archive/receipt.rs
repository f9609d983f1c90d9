//! A receipt: what a run has stored, with the digest of each piece.
//!
//! The journal's pieces are signed, so a receipt is needed only to show that one has gone missing. A
//! month's file is not signed, and is accepted only if a receipt has announced it before it was written.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bucket::Bucket;
use super::error::ArchiveError;
use super::piece::Piece;
use crate::evidence::digest;
use crate::evidence::head::HeadError;
use crate::evidence::stored::{Head, PublicKey};
use crate::model::time::Time;

const FORMAT: u64 = 1;

/// Each field's name is its JSON key, and is part of the format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub number: u64,
    /// The number of the archive's first entry.
    pub first: u64,
    /// The cluster's signed head. The archive has every entry up to its last.
    pub head: Value,
    /// The keys that the cluster trusted.
    pub keys: Vec<PublicKey>,
    /// Those entries have all use up to this time.
    pub metered_until: Time,
    #[serde(flatten)]
    pub month_settings: MonthSettings,
    /// The digest of each piece that is new since the last receipt, by its name.
    pub stored: BTreeMap<String, String>,
    /// All months that this or an earlier receipt lists as stored.
    pub months: BTreeSet<String>,
    /// How many adjustments the journal had when each month was announced, by the month.
    pub adjustments_before: BTreeMap<String, usize>,
    /// The digests that the file of each other month may have, by the month.
    pub announced: BTreeMap<String, BTreeSet<String>>,
}

/// What the FOCUS files of an archive are made with.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MonthSettings {
    pub time_zone: String,
    pub provider: String,
}

impl Default for MonthSettings {
    fn default() -> Self {
        Self { time_zone: "UTC".to_owned(), provider: "gpugate".to_owned() }
    }
}

impl MonthSettings {
    /// Returns those of the archive's last run, or the defaults if there was none.
    pub async fn of(bucket: &Bucket) -> Result<Self, ArchiveError> {
        match bucket.list().await?.last_receipt() {
            Some(number) => Ok(Receipt::read(bucket, number).await?.month_settings),
            None => Ok(Self::default()),
        }
    }
}

impl Receipt {
    pub async fn read(bucket: &Bucket, number: u64) -> Result<Self, ArchiveError> {
        let piece = Piece::Receipt(number);
        let changed = |cause: &dyn std::fmt::Display| ArchiveError::changed(&piece, cause);
        let stored: Value =
            serde_json::from_slice(&bucket.read(&piece).await?).map_err(|error| changed(&error))?;
        if stored.get("digest") != Some(&digest::without(&stored, &["digest"]).into()) {
            return Err(changed(&"its digest does not fit"));
        }
        if stored.get("format") != Some(&FORMAT.into()) {
            let problem = format!("{piece} has a format that this gpugate cannot read; upgrade it");
            return Err(ArchiveError::Unusable(problem));
        }
        match Self::deserialize(&stored).map_err(|error| changed(&error))? {
            receipt if receipt.number == number => Ok(receipt),
            other => {
                Err(ArchiveError::foreign(&piece, format_args!("it is receipt {}", other.number)))
            }
        }
    }

    pub async fn write(&self, bucket: &Bucket) -> Result<(), ArchiveError> {
        let mut stored = json!(self);
        json_patch::merge(&mut stored, &json!({"format": FORMAT}));
        let with_digest = json!({"digest": digest::of(&stored)});
        json_patch::merge(&mut stored, &with_digest);
        bucket.create(&Piece::Receipt(self.number), format!("{stored:#}\n").into_bytes()).await
    }

    pub fn open_head(&self) -> Result<(Head, PublicKey), ArchiveError> {
        open_head(&self.head, &Piece::Receipt(self.number))
    }

    /// Checks the file of a month that no receipt lists as stored, and returns its digest.
    pub async fn check_announced(
        &self,
        bucket: &Bucket,
        month: &str,
    ) -> Result<String, ArchiveError> {
        let piece = Piece::Month(month.to_owned());
        let Some(announced) = self.announced.get(month) else {
            return Err(ArchiveError::foreign(&piece, "no receipt names it"));
        };
        let digest = digest::of_bytes(&bucket.read(&piece).await?);
        if !announced.contains(&digest) {
            return Err(ArchiveError::changed(&piece, "its digest is not the announced one"));
        }
        Ok(digest)
    }
}

/// Opens the signed head that this piece holds.
pub fn open_head(signed: &Value, piece: &Piece) -> Result<(Head, PublicKey), ArchiveError> {
    Head::open(signed).map_err(|cause| match cause {
        HeadError::TooNew(_) => ArchiveError::Unusable(format!("the head in {piece} {cause}")),
        _ => ArchiveError::changed(piece, format_args!("its head {cause}")),
    })
}
