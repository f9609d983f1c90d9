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

/// Returns the object or template with its quantities as strings. A file may say `cpu: 4` where the API server
/// sends `"4"`, and a rule must give the same answer for both.
pub fn for_rules(mut value: Value) -> Arc<Value> {
    quote_quantities(&mut value);
    Arc::new(value)
}

fn quote_quantities(value: &mut Value) {
    let quote = |value: &mut Value| {
        if value.is_number() {
            *value = value.to_string().into();
        }
    };
    let quote_all = |map: Option<&mut Value>| {
        for amount in map.and_then(Value::as_object_mut).into_iter().flat_map(|it| it.values_mut())
        {
            quote(amount);
        }
    };
    match value {
        Value::Array(items) => {
            for item in items {
                quote_quantities(item);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                match key.as_str() {
                    "resources" | "resourcesPerNode" => {
                        quote_all(member.get_mut("limits"));
                        quote_all(member.get_mut("requests"));
                    }
                    "overhead" => quote_all(Some(member)),
                    "sizeLimit" | "divisor" => quote(member),
                    _ => quote_quantities(member),
                }
            }
        }
        _ => {}
    }
}
