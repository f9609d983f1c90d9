//! The status of gpugate's own kinds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::budget::status::PrintedBalance;

/// Whether the policy is valid, and whether it can be enforced in full.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// Ready is False while the policy is invalid. Its message names the errors.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The parts of the cluster's configuration that keep the policy from being enforced in full.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// Whether the exception is in force.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExceptionStatus {
    /// Active is False once the exception has expired, and while it is invalid.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

/// The budget's balance. While work runs, the figures are up to a minute old.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetStatus {
    /// Ready is False while the budget cannot be enforced as written. Exhausted is True while nothing is
    /// left, or work waits for it.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub balance: PrintedBalance,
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
