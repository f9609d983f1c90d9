//! The ways in which reading or writing an archive fails.

use std::fmt::Display;

use super::piece::Piece;
use crate::journal::JournalError;

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    /// The problem completes a sentence that starts with the piece's name.
    #[error("{piece} {problem}")]
    Damaged { piece: String, problem: String },
    /// Another run has written this piece first.
    #[error("another run is writing to the archive, and has written {0}")]
    Taken(Piece),
    /// The archive cannot be continued from this cluster's journal, for this cause.
    #[error("{0}. Archive this cluster to a new URL")]
    OtherJournal(String),
    /// The URL, or what is there, cannot be used.
    #[error("{0}")]
    Unusable(String),
    #[error(transparent)]
    Journal(#[from] JournalError),
}

impl ArchiveError {
    pub(super) fn damaged(piece: impl Display, problem: impl Display) -> Self {
        Self::Damaged { piece: piece.to_string(), problem: problem.to_string() }
    }

    pub(super) fn missing(piece: impl Display) -> Self {
        Self::damaged(piece, "is missing")
    }

    pub(super) fn changed(piece: impl Display, cause: impl Display) -> Self {
        Self::damaged(piece, format_args!("has been changed: {cause}"))
    }

    pub(super) fn foreign(piece: impl Display, cause: impl Display) -> Self {
        Self::damaged(piece, format_args!("does not belong to this archive: {cause}"))
    }
}
