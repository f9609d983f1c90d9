//! Every type that journal format 1 stores. `docs/journal.md` describes the format.
//!
//! **The format is released, so do not rename, add or remove a field here.** Each field's name is its
//! JSON key, unless an attribute says otherwise. The working types derive no stored form, and [`StoredAs`] maps them to these. Renaming a
//! working field therefore changes one line of a mapping, and never the format.
//!
//! The stored types share with the working ones only numbers, times, field paths, and the enums that
//! are already API: finding codes, `onExhausted` and selector operators. A release cannot read a
//! variant that it does not know, so storing a new one changes the format too.

mod checkpoint;
mod convert;
mod decision;
mod entry;
mod head;
mod ledger;
mod usage;
mod workload;

pub use self::checkpoint::{BlobRef, Checkpoint};
pub use self::convert::StoredAs;
pub use self::decision::{CapLoad, Decision, Inputs};
pub use self::entry::{Body, Entry, Evidence};
pub use self::head::{Blob, Head, PublicKey, Signature, Tip};
pub use self::ledger::GpusInUse;
pub use self::usage::UsageBlock;
