//! The names of an archive's pieces. They are part of its format, and must not change.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Piece {
    /// The ledger and its usage, as they were at the first run.
    Start,
    /// The entries from this number on.
    Entries(u64),
    /// The receipt with this number.
    Receipt(u64),
    /// A month's FOCUS file, by a name such as 2026-11.
    Month(String),
}

impl Piece {
    /// Returns None for a name that no run writes.
    pub fn parse(name: &str) -> Option<Self> {
        let stem = || name.split(['/', '.']).nth(1);
        let candidates = [
            Some(Self::Start),
            stem().and_then(|stem| stem.parse().ok()).map(Self::Entries),
            stem().and_then(|stem| stem.parse().ok()).map(Self::Receipt),
            stem().map(|stem| Self::Month(stem.to_owned())),
        ];
        candidates.into_iter().flatten().find(|piece| piece.to_string() == name)
    }
}

impl fmt::Display for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start => f.write_str("start.jsonl"),
            Self::Entries(first) => write!(f, "journal/{first:012}.jsonl.gz"),
            Self::Receipt(number) => write!(f, "receipts/{number:08}.json"),
            Self::Month(month) => write!(f, "focus/{month}.csv.gz"),
        }
    }
}
