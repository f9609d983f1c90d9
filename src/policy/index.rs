//! The policies that may match a namespace, found without trying every selector.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::compile::Policy;
use crate::model::keys;
use crate::model::labels::{Labels, Operator};

/// Holds places in the list of policies.
#[derive(Debug, Default)]
pub struct PolicyIndex {
    /// By the key and the value of one label that the selector insists on.
    by_label: BTreeMap<String, BTreeMap<String, Vec<usize>>>,
    others: Vec<usize>,
}

impl PolicyIndex {
    pub fn of(policies: &[Arc<Policy>]) -> Self {
        let mut index = Self::default();
        for (place, policy) in policies.iter().enumerate() {
            let selector = policy.spec.scope.namespace_selector.iter();
            let exact = selector
                .clone()
                .flat_map(|s| &s.match_labels)
                .map(|(key, value)| (key, std::slice::from_ref(value)));
            let listed = selector
                .flat_map(|s| &s.match_expressions)
                .filter(|wanted| wanted.operator == Operator::In);
            let Some((key, values)) = exact
                .chain(listed.map(|wanted| (&wanted.key, &*wanted.values)))
                .find(|(_, values)| !values.is_empty())
            else {
                index.others.push(place);
                continue;
            };
            let by_value = index.by_label.entry(key.clone()).or_default();
            values.iter().for_each(|value| by_value.entry(value.clone()).or_default().push(place));
        }
        index
    }

    /// In order.
    pub fn places(&self, namespace: &str, labels: Option<&Labels>) -> Vec<usize> {
        let labels =
            labels.into_iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
        let found = labels
            .chain([(keys::NAMESPACE_NAME, namespace)])
            .filter_map(|(key, value)| self.by_label.get(key)?.get(value));
        let mut places: Vec<usize> = found.flatten().chain(&self.others).copied().collect();
        places.sort_unstable();
        places.dedup();
        places
    }
}
