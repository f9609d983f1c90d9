//! Reading an object for display, where whatever is absent or of another type may as well be empty.

use serde_json::Value;

use crate::model::time::Time;

pub trait Loose {
    fn at(&self, pointer: &str) -> &Value;

    fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    fn members(&self, pointer: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(pointer).as_object().into_iter().flatten()
    }

    fn time(&self, pointer: &str) -> Option<Time> {
        Time::parse(self.text(pointer))
    }

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    /// The label with this key, else the annotation.
    fn mark(&self, key: &str) -> Option<&str> {
        self.at("/metadata/labels").get(key).or(self.at("/metadata/annotations").get(key))?.as_str()
    }

    fn condition(&self, kind: &str) -> &Value {
        self.items("/status/conditions")
            .iter()
            .find(|condition| condition.text("/type") == kind)
            .unwrap_or(&Value::Null)
    }

    /// Whether this condition is True.
    fn is(&self, kind: &str) -> bool {
        self.condition(kind).text("/status") == "True"
    }
}

impl Loose for Value {
    fn at(&self, pointer: &str) -> &Value {
        self.pointer(pointer).unwrap_or(&Value::Null)
    }
}
