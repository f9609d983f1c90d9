//! The parts of an object that only a house rule reads. They are large, so they are kept only when a rule
//! does read them.

use std::sync::Arc;

use serde::Serialize;

use super::labels::Labels;

/// Which of the parts to keep.
#[derive(Clone, Copy, Debug, Default)]
pub struct WrittenParts {
    pub object: bool,
    pub annotations: bool,
    pub templates: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Written {
    pub object: Option<JsonText>,
    /// All annotations, where `Workload::annotations` has only those that gpugate knows.
    pub annotations: Option<Arc<Labels>>,
}

/// An object or a template. Text is much cheaper to make and to hold than a tree.
pub type JsonText = Arc<str>;

pub fn as_text(value: &impl Serialize) -> Option<JsonText> {
    serde_json::to_string(value).ok().map(JsonText::from)
}
