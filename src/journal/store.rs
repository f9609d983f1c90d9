//! What the journal needs from its storage. A store keeps bytes, and does not look inside them.

use std::collections::BTreeMap;

use crate::cluster::client::ApiError;

/// A stored value, and the version that a write must name to replace it.
#[derive(Clone, Debug)]
pub struct Versioned<T> {
    pub value: T,
    pub version: String,
}

/// What one atomic write of the head stores.
#[derive(Clone, Debug)]
pub struct HeadContent {
    /// The signed head, as JSON.
    pub signed: String,
    pub published: PublishedContent,
}

/// What the leader publishes for the webhook, compressed. An empty list is left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PublishedContent {
    pub in_use: Option<Vec<u8>>,
    pub replacement_limits: Option<Vec<u8>>,
}

/// Public keys in PEM, by file name.
pub type KeyFiles = BTreeMap<String, String>;

/// The two small records that change: the head, and the public keys that may sign it.
///
/// Each write is a compare-and-swap. It names the version that it replaces, or None to create the
/// record, and fails with 409 if another writer came first. The journal's safety rests on this.
pub trait HeadStore: Sync {
    fn read_head(
        &self,
    ) -> impl Future<Output = Result<Option<Versioned<HeadContent>>, ApiError>> + Send;

    /// Returns the head's new version.
    fn write_head(
        &self,
        head: HeadContent,
        replaces: Option<&str>,
    ) -> impl Future<Output = Result<String, ApiError>> + Send;

    fn read_keys(
        &self,
    ) -> impl Future<Output = Result<Option<Versioned<KeyFiles>>, ApiError>> + Send;

    fn write_keys(
        &self,
        keys: KeyFiles,
        replaces: Option<&str>,
    ) -> impl Future<Output = Result<(), ApiError>> + Send;
}

/// The parts of blobs, by name. A part never changes once it is created.
pub trait BlobStore: Sync {
    fn read_part(
        &self,
        name: &str,
    ) -> impl Future<Output = Result<Option<Vec<u8>>, ApiError>> + Send;

    /// Fails with 409 if the name is taken.
    fn create_part(
        &self,
        name: &str,
        bytes: &[u8],
    ) -> impl Future<Output = Result<(), ApiError>> + Send;

    /// Succeeds also if the part is already gone.
    fn delete_part(&self, name: &str) -> impl Future<Output = Result<(), ApiError>> + Send;

    /// The names of all parts.
    fn list_parts(&self) -> impl Future<Output = Result<Vec<String>, ApiError>> + Send;
}

/// Storage for a whole journal.
pub trait Store: HeadStore + BlobStore {}

impl<S: HeadStore + BlobStore> Store for S {}
