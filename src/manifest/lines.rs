//! The line of each value in a document.

use std::collections::BTreeMap;

use crate::model::path::FieldPath;

/// A tree of line numbers with the same shape as a JSON value.
#[derive(Clone, Debug, Default)]
pub struct Lines {
    pub line: usize,
    /// The lines of a map's members by key, or of a list's items by index.
    pub children: BTreeMap<String, Lines>,
    pub oddity: Option<Oddity>,
}

/// Something that kubectl accepts, and that is a mistake in some of gpugate's own files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Oddity {
    /// The field is written twice, and its first value is lost.
    RepeatedKey,
    /// The value starts with `!`. YAML takes that for a tag, and drops it.
    Tag,
}

impl Lines {
    /// Adds the fields at or below `field`, whose lines these are, that have the oddity.
    pub fn collect(&self, oddity: Oddity, field: &FieldPath, found: &mut Vec<FieldPath>) {
        if self.oddity == Some(oddity) {
            found.push(field.clone());
        }
        for (key, child) in &self.children {
            child.collect(oddity, &field.key(key), found);
        }
    }

    pub fn at(line: usize) -> Self {
        Self { line, children: BTreeMap::new(), oddity: None }
    }

    /// The field's line, or that of its nearest ancestor that is present.
    pub fn find(&self, field: &FieldPath) -> usize {
        let mut nearest = self;
        for key in field.segments() {
            match nearest.children.get(&*key) {
                Some(child) => nearest = child,
                None => break,
            }
        }
        nearest.line
    }

    /// Takes the lines of each item of the list under `key`. The iterator never ends: past the last
    /// item, it gives the line of the list.
    pub fn items(&mut self, key: &str) -> impl Iterator<Item = Self> + use<> {
        let mut list = self.children.remove(key).unwrap_or_else(|| Self::at(self.line));
        (0_usize..).map(move |index| {
            list.children.remove(&index.to_string()).unwrap_or(Self::at(list.line))
        })
    }
}
