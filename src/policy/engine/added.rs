//! The annotation `gpugate.dev/added`, which lists what the webhook added to an object.
//!
//! A re-apply replaces whole lists, and so drops the additions. Once the policy has changed, only
//! this list tells the additions apart from what the submitter wrote.
//!
//! A tenant can write the annotation too, so it is only a hint. It selects among things that the
//! stored object really has, and never supplies a value.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use crate::model::keys;
use crate::model::labels::{Operator, Requirement};
use crate::model::placement::Placement;
use crate::model::workload::Workload;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Added {
    /// Keys of labels on the object.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub labels: BTreeSet<String>,
    /// Keys of labels on the object's pod templates.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub pod_labels: BTreeSet<String>,
    /// Node affinity requirements, by pod set.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub steering: BTreeMap<String, Vec<Requirement>>,
}

impl Added {
    /// Returns what the object's annotation claims. An unreadable annotation claims nothing.
    pub fn claimed_by(workload: &Workload) -> Self {
        let text = workload.annotations.get(keys::ADDED);
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

/// Keeps the claimed requirements that steering could have put into `placement`: those that are
/// `NotIn` and in every one of its terms. Each is returned once, in the claimed order.
pub fn confirmed_steering(
    mut claimed: Vec<Requirement>,
    placement: &Placement,
) -> Vec<Requirement> {
    let mut terms = placement.terms.iter().map(|term| term.iter().collect::<HashSet<_>>());
    let mut in_every_term = terms.next().unwrap_or_default();
    for term in terms {
        in_every_term = term.intersection(&in_every_term).copied().collect();
    }
    claimed.retain(|claim| claim.operator == Operator::NotIn && in_every_term.remove(claim));
    claimed
}

/// Returns whether two placements have the same node affinity, apart from the `steering`.
pub fn differ_only_by(steering: &[Requirement], one: &Placement, other: &Placement) -> bool {
    let steering: HashSet<&Requirement> = steering.iter().collect();
    submitted_terms(one, &steering) == submitted_terms(other, &steering)
}

/// Returns the affinity terms as they were before steering.
fn submitted_terms<'a>(
    placement: &'a Placement,
    steering: &HashSet<&Requirement>,
) -> Vec<Vec<&'a Requirement>> {
    let without_steering =
        |term: &'a Vec<Requirement>| term.iter().filter(|r| !steering.contains(r)).collect();
    let mut terms: Vec<Vec<&Requirement>> = placement.terms.iter().map(without_steering).collect();
    // Steering creates the first term of pods that have none.
    if terms == [Vec::<&Requirement>::new()] {
        terms.clear();
    }
    terms
}
