//! Every type that the journal stores. `docs/journal.md` describes the format.
//!
//! **Format 1 is released, so do not rename or remove a field here.** Each field's name is its JSON
//! key, unless an attribute says otherwise. The working types derive no stored form, and [`StoredAs`]
//! maps them to these. Renaming a working field therefore changes one line of a mapping, and never
//! the format.
//!
//! Format 2 is format 1 with the ledger events for pods and adjustments, so these types read both. Every reader skips
//! a key that it does not know, so a new key needs no new format if it has a default and a reader
//! that ignores it still gets the balances right. In what a leader rewrites, put a new key on a type
//! that has `unknown_keys`, or a rollback would drop it.
//!
//! The stored types share with the working ones only numbers, times, field paths, and the enums that
//! are already API: `onExhausted` and selector operators. A reader skips a finding code that it does
//! not know, but the first release cannot, so a journal that is still in format 1 must not get one.

mod adjustment;
mod checkpoint;
mod convert;
mod decision;
mod entry;
mod head;
mod ledger;
mod pods;
mod published;
mod usage;
mod workload;

pub use self::checkpoint::{BlobRef, Checkpoint};
pub use self::convert::StoredAs;
pub use self::decision::{CapLoad, Decision, Inputs};
pub use self::entry::{Body, Entry, EntrySummary, Evidence};
pub use self::head::{Blob, Head, PublicKey, Signature, Tip};
pub use self::published::{GpusInUse, ReplacementLimits};
pub use self::usage::UsageBlock;
