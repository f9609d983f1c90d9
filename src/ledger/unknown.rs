//! What a newer version has stored and this one does not know.

use serde_json::{Map, Value};

/// The unknown keys of one stored object. They are written back as they were read, so that a
/// rollback and a second upgrade lose nothing.
pub type UnknownKeys = Map<String, Value>;
