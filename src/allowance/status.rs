//! A GPUAllowance's status. The comments on fields are what `kubectl explain` shows.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::capacity::TeamCapacity;
use crate::model::calendar::Period;
use crate::model::labels::Labels;
use crate::model::time::Time;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::budget::status::PrintedAmounts;

/// What this namespace may use, what it costs, and what is left. Amounts are decimals in quotes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Allowance {
    /// When the figures were worked out. They are written again only when one has changed, and at
    /// most once a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub as_of: Option<Time>,
    /// The currency of every price and cost.
    pub currency: String,
    /// The team that the Namespace belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// The main figures with their units, for `kubectl get`.
    pub summary: Summary,
    #[serde(flatten)]
    pub terms: Terms,
    /// How many GPUs of each flavor one job could start, with the default run time and apart from any
    /// limit for a person. It is worked out about once a minute.
    pub capacity: Vec<TeamCapacity>,
    /// The limits on the GPUs in use at once.
    pub caps: Vec<CapBalance>,
    /// The budgets that this namespace's work is charged to.
    pub budgets: Vec<BudgetBalance>,
    /// What this namespace has been charged in this month, in UTC, with adjustments.
    pub this_month: Spending,
    /// What it was charged in the month before.
    pub last_month: Spending,
    /// Its latest 20 runs of those two months, newest first.
    pub runs: Vec<RunCost>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    /// The flavors with their prices.
    pub flavors: String,
    /// The GPUs in use under the cap that has the least room.
    pub gpus: String,
    /// What the budget with the smallest share left has left.
    pub remaining: String,
    /// What has been charged in this month.
    pub this_month: String,
}

/// What the enforcing policies ask of every GPU job here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Terms {
    /// The namespace's LocalQueues.
    pub queues: Vec<QueueTerms>,
    /// The GPU flavors that those queues have and the policies allow.
    pub flavors: Vec<FlavorPrice>,
    /// The flavors that those queues have and the policies forbid.
    pub disallowed_flavors: Vec<FlavorPrice>,
    /// The priority classes that a job may name.
    pub priority_classes: Vec<ClassPrice>,
    /// The registries that images must come from. Absent if any is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registries: Option<Vec<String>>,
    /// The labels that a job needs.
    pub required_labels: Vec<String>,
    /// The billing labels that a job gets from the Namespace.
    pub labels: Labels,
    /// The most that one job may ask for.
    pub ceilings: Ceilings,
    /// The run time of a job that states none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_run_time: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueTerms {
    /// The LocalQueue's name.
    pub name: String,
    /// Whether a job that names no queue goes here, unless a queue rule picks another.
    #[serde(skip_serializing_if = "Not::not")]
    pub default: bool,
    /// The size from which a queue rule sends a job here, if that is all that the rule asks.
    #[serde(rename = "minGPUs", skip_serializing_if = "Option::is_none")]
    pub min_gpus: Option<u32>,
    /// Why it admits nothing, if that is so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The allowed flavors that it can give.
    pub flavors: Vec<String>,
    /// Its other GPU flavors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disallowed_flavors: Vec<String>,
}

impl QueueTerms {
    /// The `problem` of a queue that has a `stopPolicy`, or whose ClusterQueue has.
    pub const STOPPED: &str = "it is stopped";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FlavorPrice {
    /// The ResourceFlavor's name.
    pub name: String,
    /// Its GPU model, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The price of one GPU-hour. Absent if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price: Option<String>,
    /// The resources under which a pod asks for it.
    pub resources: Vec<String>,
    /// The nodeSelector that picks it.
    pub node_labels: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClassPrice {
    /// The class's name.
    pub name: String,
    /// WorkloadPriorityClass, which a job names in Kueue's label, or PriorityClass.
    pub kind: String,
    /// What the flavor's price is multiplied by. Absent if that cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_factor: Option<String>,
    /// Whether its work is outside every cap and budget, and may be preempted at any time.
    #[serde(skip_serializing_if = "Not::not")]
    pub best_effort: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Ceilings {
    /// GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    /// GPU-hours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_hours: Option<String>,
    /// Money.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<String>,
    /// Run time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_time: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CapBalance {
    /// namespace, team or user.
    pub scope: String,
    /// Whose cap it is. * is each user, or the pool that teams with no cap of their own share.
    pub name: String,
    /// The policy that sets it.
    pub policy: String,
    /// The GPUs that may be in use at once.
    pub limit: String,
    /// The GPUs in use. Absent for a user's cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_use: Option<String>,
    /// The GPUs that it has room for. Absent for a user's cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BudgetBalance {
    /// The GPUBudget's name.
    pub name: String,
    /// How often it resets.
    pub period: Period,
    /// What becomes of work that does not fit.
    pub on_exhausted: OnExhausted,
    /// The only flavors that it charges for, if it names any.
    pub flavors: Vec<String>,
    /// Whether it charges only some users. It then shows its base limit, and nobody's use.
    #[serde(skip_serializing_if = "Not::not")]
    pub personal: bool,
    /// Whether the budget cannot be applied as it is written. It then has no figures.
    #[serde(skip_serializing_if = "Not::not")]
    pub malformed: bool,
    /// This period's GPU-hours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_hours: Option<BudgetAmounts>,
    /// This period's money.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<BudgetAmounts>,
    /// When it resets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub resets_at: Option<Time>,
    /// When it ends. It has nothing from then on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub ends_at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BudgetAmounts {
    /// The base limit, with what was carried over and granted.
    pub limit: String,
    /// What all the work that it covers has used so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spent: Option<String>,
    /// What admitted work may still use in this period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved: Option<String>,
    /// What is left for new work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining: Option<String>,
}

impl From<PrintedAmounts> for BudgetAmounts {
    fn from(PrintedAmounts { limit, spent, reserved, remaining }: PrintedAmounts) -> Self {
        Self { limit, spent: Some(spent), reserved: Some(reserved), remaining: Some(remaining) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Spending {
    /// The month, such as 2026-12.
    pub month: String,
    /// GPU-hours.
    pub gpu_hours: String,
    /// Money.
    pub cost: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RunCost {
    /// The job, as Kind/name.
    pub workload: String,
    /// The flavors that it had.
    pub flavors: Vec<String>,
    /// When it started.
    #[schemars(with = "String")]
    pub start: Time,
    /// When it ended. Absent while it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub end: Option<Time>,
    /// The GPU-hours that it is charged, with those of pods that lingered.
    pub gpu_hours: String,
    /// The money that it is charged.
    pub cost: String,
    /// Whether a refund or a corrected price is in those amounts.
    #[serde(skip_serializing_if = "Not::not")]
    pub adjusted: bool,
}
