//! GPUBudget as people write it. The comments on fields are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::calendar::Period;
use crate::model::labels::Labels;
use crate::policy::spec::MONEY;

/// A limit on GPU usage for each period. Set gpuHours, cost or both.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.gpuHours) || has(self.cost)", "message": "set gpuHours, cost or both"},
    {
        "rule": "(self.period == 'Once') == has(self.start)",
        "message": "is required with period Once, and not allowed with other periods",
        "fieldPath": ".start",
    },
    {
        "rule": "!has(self.yearStartsIn) || self.period in ['Quarterly', 'Yearly']",
        "message": "is allowed only with period Quarterly or Yearly",
        "fieldPath": ".yearStartsIn",
    },
]))]
pub struct BudgetSpec {
    /// Whose usage is charged. Usage must match every field that is set. An empty scope charges
    /// everyone.
    #[serde(default)]
    pub scope: BudgetScope,
    /// How often the limit resets. Weeks begin on Monday. Once never resets, and needs start.
    #[serde(default)]
    pub period: Period,
    /// When a Once budget begins: 2027-01-04, or 2027-01-04T08:00:00Z.
    pub start: Option<String>,
    /// When the budget ends: 2028-01-01, or 2028-01-01T08:00:00Z. It has nothing from then on, so
    /// work in its scope must end before that. Delete the budget to lift it.
    pub end: Option<String>,
    /// The number of the month in which a Yearly budget resets, and from which a Quarterly one
    /// counts. Without it, January.
    #[schemars(range(min = 1, max = 12))]
    pub year_starts_in: Option<i8>,
    /// The zone whose midnights end the periods, such as Europe/Berlin.
    #[schemars(extend("default" = "UTC"))]
    pub time_zone: Option<String>,
    /// GPU-hours for each period.
    #[schemars(range(min = 0))]
    pub gpu_hours: Option<f64>,
    /// Money for each period, as a decimal in quotes: "12000.00".
    #[schemars(regex(pattern = MONEY))]
    pub cost: Option<String>,
    /// How much of the previous period's unused base limit is added to this period, at most, as a
    /// percentage of the base limit.
    #[schemars(range(max = 100))]
    pub carry_over_percent: Option<u32>,
    /// Extra amounts. Each is spent once, before the base limit, from when it is added until it
    /// expires.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub grants: Option<Vec<GrantSpec>>,
    /// The percentages of the limit, spent or reserved, at which to warn.
    #[schemars(extend("default" = [80, 100]), inner(range(min = 1, max = 1000)))]
    pub warn_at_percent: Option<Vec<u32>>,
    /// What becomes of work that does not fit. Hold makes it wait, Deny rejects it, and Warn lets
    /// it run. Stop works like Hold, and also stops running work once the budget is spent.
    #[serde(default)]
    pub on_exhausted: OnExhausted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct BudgetScope {
    /// The value of the team label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// Charges only workloads in these namespaces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Charges only what these users submit. They share the limit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<String>,
    /// Charges only workloads that have these labels with these values. Only labels that a policy
    /// requires are recorded.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Charges only GPUs of these ResourceFlavors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flavors: Vec<String>,
}

impl BudgetScope {
    pub fn has_namespace(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|it| it == namespace)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GrantSpec {
    /// A name that is unique among the budget's grants.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Extra GPU-hours, if the budget sets gpuHours.
    #[schemars(range(min = 0))]
    pub gpu_hours: Option<f64>,
    /// Extra money, if the budget sets cost.
    #[schemars(regex(pattern = MONEY))]
    pub cost: Option<String>,
    /// When the unspent part expires: 2027-01-04T08:00:00Z, or a date in the budget's zone.
    pub expires: Option<String>,
    /// Why the grant was given.
    #[expect(dead_code, reason = "the field is only for people who read the budget")]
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
