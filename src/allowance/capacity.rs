//! How many GPUs a team can start now. `reconcile::capacity` works it out, and the comments on
//! fields are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use crate::model::object_ref::ObjectRef;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TeamCapacity {
    /// The team. Absent for jobs that have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// One entry for each GPU flavor of the namespace's queues.
    pub flavors: Vec<FlavorCapacity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlavorCapacity {
    /// The ResourceFlavor's name.
    pub flavor: String,
    /// The GPUs of the largest job that would be admitted. It is 0 if the reason is unknown.
    #[schemars(with = "f64")]
    pub gpus: Number,
    /// Whether something applies that could not be counted, so that the true figure may be lower.
    #[serde(default)]
    pub at_most: bool,
    /// What stops a larger job.
    #[serde(flatten)]
    pub bound: Bound,
    /// The LocalQueue that such a job goes to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// The run time that is assumed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_time: Option<String>,
    /// What else a job has to do, or should expect.
    #[serde(default)]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bound {
    /// What stops a larger job, in a few words.
    pub bound_by: String,
    /// What kind of thing that is.
    pub reason: Reason,
    /// The object that sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectRef>,
    /// The same in full, with its figures.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Quota,
    StrictOrder,
    QueueStopped,
    QueueInactive,
    NoQueue,
    Policy,
    HouseRule,
    Ceiling,
    Cap,
    Budget,
    WorkAhead,
    GpugateDown,
    #[serde(other)]
    Unknown,
}

impl Reason {
    /// Returns whether a job with a shorter run time could get more.
    pub fn depends_on_run_time(self) -> bool {
        matches!(self, Self::HouseRule | Self::Ceiling | Self::Budget | Self::WorkAhead)
    }
}

impl Bound {
    pub fn new(
        reason: Reason,
        bound_by: String,
        object: Option<ObjectRef>,
        detail: String,
    ) -> Self {
        Self { bound_by, reason, object, detail }
    }

    pub fn unknown(detail: String) -> Self {
        Self::new(Reason::Unknown, "unknown".to_owned(), None, detail)
    }
}

impl FlavorCapacity {
    /// Returns the entry of a flavor of which no job is known to start.
    pub fn none(flavor: &str, bound: Bound) -> Self {
        let flavor = flavor.to_owned();
        Self {
            flavor,
            gpus: 0.into(),
            at_most: false,
            bound,
            queue: None,
            run_time: None,
            notes: Vec::new(),
        }
    }

    pub fn is_known(&self) -> bool {
        self.bound.reason != Reason::Unknown
    }

    pub fn has_room(&self) -> bool {
        self.gpus != 0.into()
    }
}
