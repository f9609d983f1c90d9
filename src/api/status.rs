//! What gpugate reports on its own kinds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::budget::balance::Balance;

/// What gpugate makes of the policy.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// Ready is False while the policy has a mistake, and then says which.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// Ways in which the cluster keeps the policy from doing all that it says.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// Whether the exception is in force.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExceptionStatus {
    /// Active is False once it has expired, and while it has a mistake.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

/// Where the budget stands. While work runs, the figures are up to a minute old.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetStatus {
    /// Ready is False while the budget cannot do what it says. Exhausted is True while nothing is
    /// left, or work waits for it.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub balance: Balance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub kind: String,
    /// True or False.
    pub status: String,
    /// The cause, as one word.
    pub reason: String,
    /// The cause, as a sentence.
    pub message: String,
    /// When the status last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
    /// The generation of the object that this describes.
    #[serde(default)]
    pub observed_generation: i64,
}
