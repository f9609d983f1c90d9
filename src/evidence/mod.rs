//! What the journal says, and the proof that nobody has changed it.
//!
//! Pure. `docs/journal.md` describes the format.

pub mod digest;
pub mod entry;
pub mod envelope;
pub mod head;
pub mod replay;
pub mod signing;
pub mod verify;
