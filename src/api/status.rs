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

/// Whether the adjustment has been applied, and for what amount.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AdjustmentStatus {
    /// Applied is True once the adjustment is in the journal. If it is False, nothing has changed
    /// and nothing will: delete the adjustment, and create a corrected one.
    pub conditions: Vec<Condition>,
    /// Who created it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    /// When it went into the journal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_at: Option<String>,
    /// The GPU-hours that it adds. A refund's are negative.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_hours: Option<String>,
    /// The money that it adds. A refund's is negative.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<String>,
    /// Both amounts, rounded and with their units, for `kubectl get`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<String>,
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
