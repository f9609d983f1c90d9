//! Errors in manifest files.

use std::fmt;

use serde::Serialize;

use crate::model::prose::printable;

/// A file or a document that cannot be used, and why.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ManifestError {
    pub file: String,
    pub line: Option<usize>,
    pub cause: String,
}

impl fmt::Display for ManifestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        f.write_str(&printable(&format!("{}{line}: {}", self.file, self.cause)))
    }
}

impl std::error::Error for ManifestError {}

/// An error from a parser, which does not know the file's name.
pub struct SyntaxError {
    pub line: usize,
    pub cause: String,
}

impl SyntaxError {
    pub fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }
}
