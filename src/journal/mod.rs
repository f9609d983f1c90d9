//! The journal's place in the cluster: immutable ConfigMaps, and one head that names them.

mod checkpoint;
pub mod keys;
pub mod reader;
pub mod store;
#[cfg(test)]
pub mod tests;
mod usage;
pub mod writer;

use crate::cluster::client::ApiError;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("another replica has written the journal")]
    Fenced,
    /// Trying again will not help; an administrator has to act.
    #[error("the journal cannot be used: {0}")]
    Damaged(String),
}
