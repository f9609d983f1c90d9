//! An object whose status gpugate writes, and the conditions in that status.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::meta::Metadata;
use crate::api::status::Condition;
use crate::cluster::now;

/// One of gpugate's own objects or an AdmissionCheck, as the API server last showed it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Observed {
    pub metadata: Metadata,
    pub spec: Option<Value>,
    status: Value,
}

impl Observed {
    /// An object whose metadata cannot be read counts as having no spec and no status.
    pub fn new(object: Value) -> Self {
        serde_json::from_value(object).unwrap_or_default()
    }

    /// Whether this is the spec that the snapshot compiled. The snapshot has its own watch, so the
    /// two can differ for a moment, and a status must describe the spec that it sits beside.
    pub fn has_spec(&self, compiled_from: &Value) -> bool {
        self.spec.as_ref() == Some(compiled_from)
    }

    /// The current status. One that is absent or unreadable counts as empty.
    pub fn status<T: DeserializeOwned + Default>(&self) -> T {
        T::deserialize(&self.status).unwrap_or_default()
    }

    pub fn conditions(&self) -> Vec<Condition> {
        #[derive(Default, Deserialize)]
        struct AnyStatus {
            conditions: Vec<Condition>,
        }
        self.status::<AnyStatus>().conditions
    }

    /// Makes a condition to write to this object. If the object has that condition with the same
    /// status already, its transition time is kept.
    pub fn condition(
        &self,
        kind: &str,
        state: ConditionStatus,
        reason: &str,
        message: String,
    ) -> Condition {
        let status = match state {
            ConditionStatus::True => "True",
            ConditionStatus::False => "False",
        };
        let unchanged =
            self.conditions().into_iter().find(|old| old.kind == kind && old.status == status);
        Condition {
            kind: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            last_transition_time: unchanged
                .map_or_else(|| now().to_string(), |old| old.last_transition_time),
            observed_generation: self.metadata.generation.try_into().unwrap_or_default(),
        }
    }
}

/// A condition's `status`.
#[derive(Clone, Copy)]
pub enum ConditionStatus {
    True,
    False,
}
