//! The journal's storage: immutable blobs, and one signed head that names them.
//!
//! `store` defines the storage as two traits over bytes, and `config_maps` implements them. `reader`
//! and `writer` work on any store. `docs/journal.md` describes the format.

pub mod blobs;
mod checkpoint;
pub mod codec;
mod config_maps;
mod error;
pub mod keys;
#[cfg(test)]
pub mod memory;
pub mod reader;
pub mod store;
#[cfg(test)]
pub mod tests;
pub mod writer;

pub use checkpoint::StillNeeded;
pub use config_maps::versions;
pub use error::JournalError;
