//! The line of each value in a document.

use std::collections::BTreeMap;

use crate::model::path::FieldPath;

#[derive(Clone, Debug, Default)]
pub struct Lines {
    pub line: usize,
    /// By key, or by index for a list.
    pub children: BTreeMap<String, Lines>,
}

impl Lines {
    pub fn at(line: usize) -> Self {
        Self { line, children: BTreeMap::new() }
    }

    pub fn find(&self, field: &FieldPath) -> usize {
        let nearest = field.segments().try_fold(self, |at, key| at.children.get(&*key).ok_or(at));
        nearest.unwrap_or_else(|above| above).line
    }

    /// Takes the lines of each item of the list under `key`. It never ends.
    pub fn items(&mut self, key: &str) -> impl Iterator<Item = Self> + use<> {
        let mut list = self.children.remove(key).unwrap_or_else(|| Self::at(self.line));
        (0_usize..).map(move |index| {
            list.children.remove(&index.to_string()).unwrap_or(Self::at(list.line))
        })
    }
}
