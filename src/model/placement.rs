//! Which nodes a pod asks for, and so which flavors Kueue could give it.

use std::collections::HashSet;

use super::field::{Field, Read};
use super::labels::{Labels, Operator, Requirement};

/// The path of the required node affinity terms, relative to a pod spec.
pub const TERMS: &str =
    "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub selector: Labels,
    /// Required node affinity: a node must meet every requirement of any one term.
    pub terms: Vec<Vec<Requirement>>,
    pub tolerations: Vec<Toleration>,
}

impl Placement {
    pub fn read(spec: &Field<'_>) -> Read<Self> {
        Ok(Self {
            selector: spec.labels("nodeSelector")?,
            terms: spec.list(TERMS, |term| term.list("matchExpressions", read_requirement))?,
            tolerations: spec.list("tolerations", Toleration::read)?,
        })
    }

    /// Returns whether Kueue could give this flavor to the pod. Like Kueue, this ignores every key
    /// that the flavor does not define, so a flavor without labels suits any selector.
    pub fn matches_flavor(&self, flavor: &Flavor) -> bool {
        let label = |key: &str| flavor.node_labels.get(key).map(String::as_str);
        let tolerated = |taint: &Taint| {
            taint.effect == "PreferNoSchedule"
                || self.tolerations.iter().chain(&flavor.tolerations).any(|t| t.tolerates(taint))
        };
        let meets = |term: &Vec<Requirement>| {
            term.iter().all(|wanted| label(&wanted.key).is_none_or(|v| wanted.admits(Some(v))))
        };
        flavor.taints.iter().all(tolerated)
            && self.selector.iter().all(|(key, value)| label(key).is_none_or(|v| v == value))
            && (self.terms.is_empty() || self.terms.iter().any(meets))
    }

    /// Returns whether the pods can run only on nodes that have this label.
    pub fn insists_on(&self, key: &str, value: &str) -> bool {
        let is_only_value =
            |it: &Requirement| it.key == key && it.operator == Operator::In && it.values == [value];
        self.selector.get(key).is_some_and(|it| it == value)
            || (!self.terms.is_empty()
                && self.terms.iter().all(|term| term.iter().any(is_only_value)))
    }

    /// Adds the requirements to every affinity term. Terms are alternatives, so adding the
    /// requirements as a new term would only widen the choice of nodes.
    pub fn require(&mut self, requirements: &[Requirement]) {
        if self.terms.is_empty() && !requirements.is_empty() {
            self.terms.push(Vec::new());
        }
        for term in &mut self.terms {
            let missing: Vec<Requirement> = missing_from(term, requirements).cloned().collect();
            term.extend(missing);
        }
    }
}

/// Returns the `requirements` that an affinity term does not have.
fn missing_from<'a>(
    term: &'a [Requirement],
    requirements: &'a [Requirement],
) -> impl Iterator<Item = &'a Requirement> {
    let present: HashSet<&Requirement> = term.iter().collect();
    requirements.iter().filter(move |requirement| !present.contains(requirement))
}

fn read_requirement(field: &Field<'_>) -> Read<Requirement> {
    let operator = field.at("operator")?;
    let operator = match operator.text()? {
        Some("In") => Operator::In,
        Some("NotIn") => Operator::NotIn,
        Some("Exists") => Operator::Exists,
        Some("DoesNotExist") => Operator::DoesNotExist,
        Some("Gt") => Operator::Gt,
        Some("Lt") => Operator::Lt,
        _ => return Err(operator.malformed("must be In, NotIn, Exists, DoesNotExist, Gt or Lt")),
    };
    Ok(Requirement { key: field.string("key")?, operator, values: field.strings("values")? })
}

/// A Kueue ResourceFlavor, which describes a set of nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flavor {
    pub name: String,
    pub node_labels: Labels,
    /// gpugate's annotations, which give the flavor's GPU model and price.
    pub annotations: Labels,
    /// Only house rules read the others. None in a journal entry that no such rule was a part of.
    pub other_annotations: Option<Labels>,
    pub taints: Vec<Taint>,
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Toleration {
    pub key: String,
    /// The taint value to match, or None for the operator `Exists`, which matches any value.
    pub value: Option<String>,
    pub effect: String,
}

impl Toleration {
    pub fn read(field: &Field<'_>) -> Read<Self> {
        let any_value = field.at("operator")?.text()? == Some("Exists");
        Ok(Self {
            key: field.string("key")?,
            value: if any_value { None } else { Some(field.string("value")?) },
            effect: field.string("effect")?,
        })
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
    }
}
