//! Where a budget stands. The leader works it out, and everyone else reads it from the status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::amount::Measure;
use crate::model::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Balance {
    /// This period's GPU-hours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_hours: Option<Figures>,
    /// This period's money.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Figures>,
    /// The figures with their units, for `kubectl get`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Figures>,
    /// When this period began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub period_start: Option<Time>,
    /// When the budget resets. Absent for period Once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub period_end: Option<Time>,
    /// When the limit would be spent at this period's average pace, if that is before it resets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub projected_exhaustion: Option<Time>,
    /// How many Workloads wait for this budget.
    pub held: u32,
    /// The highest of warnAtPercent that what is spent and reserved has reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold_reached: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    /// The base limit, with what was carried over and granted.
    pub limit: String,
    /// What has been used so far.
    pub spent: String,
    /// What admitted work may still use in this period.
    pub reserved: String,
    /// What is left for new work.
    pub remaining: String,
}

impl Balance {
    /// What a GPUBudget's status says. Empty before the leader has written one.
    pub fn on(budget: &serde_json::Value) -> Self {
        budget.get("status").and_then(|status| Self::deserialize(status).ok()).unwrap_or_default()
    }

    pub fn figures(&self, measure: Measure) -> Option<&Figures> {
        match measure {
            Measure::Hours => self.gpu_hours.as_ref(),
            Measure::Cost => self.cost.as_ref(),
        }
    }
}
