//! The parts of an object that only a house rule reads. They are large, so they are kept only when a rule
//! does read them.

use std::sync::Arc;

use serde_json::Value;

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
    pub object: Option<Arc<Value>>,
    /// All annotations, where `Workload::annotations` has only those that gpugate knows.
    pub annotations: Option<Arc<Labels>>,
}
