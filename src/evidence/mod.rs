//! What the journal says, and the proof that nobody has changed it.
//!
//! [`stored`] has every stored type. The other files sign, verify and replay them. Nothing here does
//! I/O, and `docs/journal.md` describes the format.

pub mod chain;
pub mod digest;
pub mod envelope;
pub mod head;
pub mod replay;
pub mod signing;
pub mod stored;
pub mod verify;
