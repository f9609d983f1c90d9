//! Finds the policies that may match a namespace, without trying every selector.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::compile::Policy;
use crate::model::keys;
use crate::model::labels::{Labels, Operator};

/// An index of positions in the snapshot's list of policies.
#[derive(Debug, Default)]
pub struct PolicyIndex {
    /// The policies whose selector requires a label, by the key and the value of one such label.
    by_label: BTreeMap<String, BTreeMap<String, Vec<usize>>>,
    /// The policies that require no label value, and so are candidates for every namespace.
    unindexed: Vec<usize>,
}

impl PolicyIndex {
    pub fn of(policies: &[Arc<Policy>]) -> Self {
        let mut index = Self::default();
        for (position, policy) in policies.iter().enumerate() {
            let selector = policy.spec.scope.namespace_selector.iter();
            let exact = selector
                .clone()
                .flat_map(|s| &s.match_labels)
                .map(|(key, value)| (key, std::slice::from_ref(value)));
            let listed = selector
                .flat_map(|s| &s.match_expressions)
                .filter(|requirement| requirement.operator == Operator::In);
            let Some((key, values)) = exact
                .chain(listed.map(|requirement| (&requirement.key, &*requirement.values)))
                .find(|(_, values)| !values.is_empty())
            else {
                index.unindexed.push(position);
                continue;
            };
            let by_value = index.by_label.entry(key.clone()).or_default();
            for value in values {
                by_value.entry(value.clone()).or_default().push(position);
            }
        }
        index
    }

    /// Returns the positions of the policies that may match the namespace, in ascending order.
    pub fn candidates(&self, namespace: &str, labels: Option<&Labels>) -> Vec<usize> {
        let labels =
            labels.into_iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
        let indexed = labels
            .chain([(keys::NAMESPACE_NAME, namespace)])
            .filter_map(|(key, value)| self.by_label.get(key)?.get(value));
        let mut positions: Vec<usize> = indexed.flatten().chain(&self.unindexed).copied().collect();
        positions.sort_unstable();
        positions.dedup();
        positions
    }
}
