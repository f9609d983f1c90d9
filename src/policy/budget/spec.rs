//! GPUBudget as people write it. The comments on fields are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::calendar::Period;
use crate::model::labels::Labels;
use crate::policy::spec::MONEY;

/// The limit. It needs gpuHours, cost or both.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.gpuHours) || has(self.cost)", "message": "set gpuHours, cost or both"},
    {
        "rule": "(self.period == 'Once') == has(self.start)",
        "message": "is needed with period Once, and only with it",
        "fieldPath": ".start",
    },
]))]
pub struct BudgetSpec {
    /// Whose use is charged. All that is given must fit; empty, it is everyone's.
    #[serde(default)]
    pub scope: BudgetScope,
    /// How often the limit starts afresh. Weeks begin on Monday. Once never resets, and needs start.
    #[serde(default)]
    pub period: Period,
    /// When a Once budget begins: 2027-01-04, or 2027-01-04T08:00:00Z.
    pub start: Option<String>,
    /// The zone whose midnights end the periods, such as Europe/Berlin.
    #[schemars(extend("default" = "UTC"))]
    pub time_zone: Option<String>,
    /// GPU-hours for each period.
    #[schemars(range(min = 0))]
    pub gpu_hours: Option<f64>,
    /// Money for each period, as a decimal in quotes: "12000.00".
    #[schemars(regex(pattern = MONEY))]
    pub cost: Option<String>,
    /// What the last period left of its base limit is added to this one, up to this share of the
    /// limit.
    #[schemars(range(max = 100))]
    pub carry_over_percent: Option<u32>,
    /// Extra amounts. Each is spent once, before the base limit, from when it is added until it
    /// expires.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub grants: Option<Vec<GrantSpec>>,
    /// The shares of the limit, spent or reserved, at which to warn.
    #[schemars(extend("default" = [80, 100]), inner(range(min = 1, max = 1000)))]
    pub warn_at_percent: Option<Vec<u32>>,
    /// What becomes of work that does not fit. Hold makes it wait, Deny rejects it, and Warn lets it
    /// run. Stop is as Hold, and also stops running work once the budget is spent.
    #[serde(default)]
    pub on_exhausted: OnExhausted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct BudgetScope {
    /// The value of the team label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// Any of these namespaces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// These labels with these values. Only labels that a policy requires are recorded.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Only GPUs of these ResourceFlavors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flavors: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GrantSpec {
    /// Tells it from the budget's other grants.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Extra GPU-hours, where the budget limits those.
    #[schemars(range(min = 0))]
    pub gpu_hours: Option<f64>,
    /// Extra money, where the budget limits that.
    #[schemars(regex(pattern = MONEY))]
    pub cost: Option<String>,
    /// When what is left of it lapses: 2027-01-04T08:00:00Z, or a date in the budget's zone.
    pub expires: Option<String>,
    /// Why it was given.
    #[expect(dead_code, reason = "it is for whoever reads the budget")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnExhausted {
    #[default]
    Hold,
    Deny,
    Warn,
    Stop,
}
