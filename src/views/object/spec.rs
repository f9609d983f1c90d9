//! An object's spec as lines in the style of YAML, with the other objects that it names.

use serde_json::Value;

use crate::model::object_ref::{ObjectKind, ObjectRef};

#[derive(Debug, PartialEq)]
pub struct SpecLine {
    /// The indentation, any dash, and the key.
    pub start: String,
    pub value: String,
    /// The object that the value names.
    pub object: Option<ObjectRef>,
}

pub fn lines(spec: &Value) -> Vec<SpecLine> {
    let mut lines = Vec::new();
    add(spec, String::new(), 0, ["", ""], &mut lines);
    lines
}

/// `start` is what the value's first line begins with. `keys` are the last two on the way to the value.
fn add(value: &Value, mut start: String, depth: usize, keys: [&str; 2], lines: &mut Vec<SpecLine>) {
    let mut next_start = || std::mem::replace(&mut start, "  ".repeat(depth));
    match value {
        Value::Object(members) if !members.is_empty() => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(key, _)| *key != "name");
            for (key, member) in members {
                let (start, keys) = (format!("{}{key}: ", next_start()), [keys[1], key]);
                if has_parts(member) {
                    lines.push(SpecLine { start, value: String::new(), object: None });
                    add(member, "  ".repeat(depth + 1), depth + 1, keys, lines);
                } else {
                    add(member, start, depth, keys, lines);
                }
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                add(item, format!("{}- ", next_start()), depth + 1, keys, lines);
            }
        }
        Value::String(text) => {
            let object =
                kind_named_by(keys).filter(|_| !text.is_empty()).map(|kind| kind.named(text));
            lines.push(SpecLine { start, value: text.clone(), object });
        }
        other => lines.push(SpecLine { start, value: other.to_string(), object: None }),
    }
}

fn has_parts(value: &Value) -> bool {
    value.as_object().is_some_and(|it| !it.is_empty())
        || value.as_array().is_some_and(|it| !it.is_empty())
}

fn kind_named_by(keys: [&str; 2]) -> Option<ObjectKind> {
    Some(match keys {
        ["", "clusterQueue"] => ObjectKind::ClusterQueue,
        ["", "cohortName" | "parentName"] => ObjectKind::Cohort,
        ["flavors", "name"] | ["scope", "flavors"] | ["", "allowedFlavors"] | [_, "onFlavors"] => {
            ObjectKind::ResourceFlavor
        }
        ["admissionChecks", "name"] => ObjectKind::AdmissionCheck,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_spec_is_laid_out_as_yaml_with_its_references() {
        let flavors = json!([{"resources": [], "name": "l4"}]);
        let lines = lines(&json!({"cohortName": "all", "resourceGroups": [{"flavors": flavors}]}));
        let text: Vec<String> =
            lines.iter().map(|it| format!("{}{}", it.start, it.value)).collect();
        assert_eq!(
            text,
            [
                "cohortName: all",
                "resourceGroups: ",
                "  - flavors: ",
                "      - name: l4",
                "        resources: []"
            ]
        );
        let named: Vec<ObjectRef> = lines.into_iter().filter_map(|line| line.object).collect();
        assert_eq!(
            named,
            [ObjectKind::Cohort.named("all"), ObjectKind::ResourceFlavor.named("l4")]
        );
    }
}
