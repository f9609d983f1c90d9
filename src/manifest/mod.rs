//! Kubernetes objects from files, read as kubectl reads them, with the line of every field.

mod document;
mod error;
mod files;
mod lines;
pub mod load;
mod read;
mod scalar;
mod text;
mod yaml;

pub use self::document::Document;
pub use self::error::ManifestError;
pub use self::read::{contents, parse_one, read};
pub use self::text::decode;
