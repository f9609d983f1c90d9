//! GPUAdmissionPolicy as people write it. The comments on fields are what `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::house_rules::{MAX_MESSAGE_LENGTH, MAX_RULES};
use crate::expression::MAX_LENGTH;
use crate::model::duration::Seconds;
use crate::model::labels::{Labels, Selector};

/// A decimal amount of money, to a millionth.
pub const MONEY: &str = r"^[0-9]{1,12}(\.[0-9]{1,6})?$";

/// The rules. Only `version` is required; a rule that is absent or empty is off.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!(has(self.maxCostPerWorkload) && has(self.maxBudgetUSDMicros))",
        "message": "set maxCostPerWorkload or maxBudgetUSDMicros, not both",
    },
    {
        "rule": "!(has(self.defaultGPUHourPrice) && has(self.gpuHourPriceMicros))",
        "message": "set defaultGPUHourPrice or gpuHourPriceMicros, not both",
    },
]))]
pub struct PolicySpec {
    /// Free text that names this revision. It is copied into evidence.
    #[schemars(length(min = 1))]
    pub version: String,
    /// Enforce mutates, refuses and holds. Warn tells the submitter what Enforce would refuse.
    /// Audit only records what Enforce would refuse.
    #[serde(default)]
    pub mode: Mode,
    /// Where several policies give a queue, a price, a default run time or a team key, the highest
    /// priority wins. Among equal priorities, the name that sorts first wins.
    #[serde(default)]
    pub priority: i32,
    /// A URL that is shown at the end of every refusal.
    #[serde(rename = "helpURL")]
    pub help_url: Option<String>,
    /// Which workloads the policy applies to. A workload must satisfy every policy that applies.
    #[serde(default, rename = "match")]
    pub scope: Match,

    /// Labels that a workload must have, on the object or with one value on every pod template.
    /// If the workload's Namespace has the label, that value is filled in and no other is accepted.
    pub required_labels: Option<Vec<String>>,
    /// What a label's value may be, where the label is present.
    pub label_values: Option<BTreeMap<String, LabelValues>>,
    /// The label that names a workload's team. If the workload's Namespace has the label, that
    /// value is filled in and no other is accepted.
    #[schemars(extend("default" = "team"))]
    pub team_label_key: Option<String>,

    /// Where images may come from: a host, or a host and whole path segments, as in ghcr.io/acme.
    pub allowed_image_registries: Option<Vec<String>>,
    /// Whether every image must be pinned by digest.
    pub require_image_digest: Option<bool>,

    /// The Kueue ResourceFlavors that may supply accelerators.
    pub allowed_flavors: Option<Vec<String>>,
    /// The accelerator models that may be used, as node labels such as nvidia.com/gpu.product
    /// name them. Case does not matter.
    #[serde(rename = "allowedGPUModels")]
    pub allowed_gpu_models: Option<Vec<String>>,
    /// Whether to add node affinity that keeps a new workload off the flavors it may not use.
    #[schemars(extend("default" = true))]
    pub steer_flavors: Option<bool>,

    /// The priority classes that a workload may name, in Kueue's label or in a pod's
    /// priorityClassName. Naming none is always allowed. Only a class that is listed can make work
    /// best-effort or lower its price.
    pub allowed_priority_classes: Option<Vec<String>>,

    /// Which LocalQueue a workload goes to, and whether it must have one.
    pub queue: Option<QueueSpec>,

    /// The maximum number of GPUs in one Kueue Workload: one job, or one group of a
    /// LeaderWorkerSet.
    #[serde(rename = "maxGPUsPerWorkload")]
    pub max_gpus_per_workload: Option<u32>,
    /// The maximum GPU-hours for one job: its GPUs times its run time.
    #[serde(rename = "maxGPUHoursPerWorkload")]
    #[schemars(range(min = 0))]
    pub max_gpu_hours_per_workload: Option<f64>,
    /// The maximum cost of one job, as a decimal in quotes: "5000.00".
    #[schemars(regex(pattern = MONEY))]
    pub max_cost_per_workload: Option<String>,
    /// The price of a GPU-hour on a flavor that has no gpugate.dev/gpu-hour-price annotation, as a
    /// decimal in quotes: "2.50".
    #[serde(rename = "defaultGPUHourPrice")]
    #[schemars(regex(pattern = MONEY))]
    pub default_gpu_hour_price: Option<String>,
    /// maxCostPerWorkload in millionths, as gpu-admission-kueue writes it.
    #[serde(rename = "maxBudgetUSDMicros")]
    pub max_budget_usd_micros: Option<u64>,
    /// defaultGPUHourPrice in millionths, as gpu-admission-kueue writes it.
    pub gpu_hour_price_micros: Option<u64>,
    /// How long jobs may run. Services have no run time, unless runTime.services is true.
    pub run_time: Option<RunTimeSpec>,

    /// The maximum GPUs that each namespace may use at once. "*" applies to each namespace that is
    /// not listed. Without "*", workloads in those namespaces are refused.
    #[serde(rename = "namespaceGPUQuota")]
    pub namespace_gpu_quota: Option<BTreeMap<String, u32>>,
    /// The maximum GPUs that each team may use at once, over the namespaces that this policy
    /// matches. "*" applies to each team that is not listed. Teams that are not named in any
    /// Namespace label, quota map or oneOf share a single "*" allowance.
    #[serde(rename = "teamGPUQuota")]
    pub team_gpu_quota: Option<BTreeMap<String, u32>>,
    /// The maximum GPUs that each submitter may use at once, over the namespaces that this policy
    /// matches. "*" applies to each person who is not listed, but not to service accounts.
    #[serde(rename = "userGPUQuota")]
    pub user_gpu_quota: Option<BTreeMap<String, u32>>,
    /// Whether work that is over a cap waits for room. If false, the work is rejected.
    #[schemars(extend("default" = true))]
    pub hold_on_quota_exhausted: Option<bool>,
    /// Whether work that only this policy's caps hold may stop lower-priority jobs of its own team or
    /// namespace. They are held, and start again from the beginning.
    pub preempt_within_caps: Option<bool>,

    /// Named CEL expressions, which house rules and later variables read as variables.NAME. Each is
    /// evaluated only where it is read.
    #[schemars(length(max = MAX_RULES))]
    pub variables: Option<Vec<Variable>>,
    /// House rules: conditions in CEL that a workload of any kind must meet. They can read workload,
    /// flavor, object, namespaceObject, request.userInfo and variables.
    #[schemars(length(max = MAX_RULES))]
    pub validations: Option<Vec<Validation>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Variable {
    /// Letters, digits and _.
    pub name: String,
    /// A CEL expression. It can read the variables before it.
    #[schemars(length(max = MAX_LENGTH))]
    pub expression: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Validation {
    /// The rule's name, such as cpu-per-gpu. Findings, metrics and exceptions use it.
    pub name: String,
    /// A CEL expression that must be true. One that reads flavor is tried on each flavor of the
    /// workload's queue, and steers the workload to those on which it is true.
    #[schemars(length(max = MAX_LENGTH))]
    pub expression: String,
    /// What the submitter is told if the expression is false.
    #[schemars(length(max = MAX_MESSAGE_LENGTH))]
    pub message: Option<String>,
    /// A CEL expression that gives the message. If it fails or gives no text, message is used.
    #[schemars(length(max = MAX_LENGTH))]
    pub message_expression: Option<String>,
    /// What the submitter should change.
    #[schemars(length(max = MAX_MESSAGE_LENGTH))]
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    Warn,
    Audit,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Match {
    /// A label selector on Namespaces. An absent or empty selector matches every Namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<Selector>,
    /// A label selector on the workload's labels: those on the object, or with one value on every pod
    /// template. Tenants write their own labels, so this is no security boundary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
    /// The kinds that the policy is for, such as Pod or StatefulSet. Job also matches a CronJob, and
    /// RayJob a RayCronJob. An absent or empty list matches every kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kinds: Option<Vec<String>>,
    /// Accelerated matches only workloads that ask for an accelerator, or might. All also matches
    /// workloads without accelerators.
    #[serde(default)]
    pub workloads: WorkloadMatch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum WorkloadMatch {
    #[default]
    Accelerated,
    All,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct LabelValues {
    /// A regular expression that the whole value must match.
    #[schemars(length(max = 1024))]
    pub pattern: Option<String>,
    /// The values that are allowed.
    #[schemars(length(min = 1))]
    pub one_of: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct QueueSpec {
    /// The queue for a workload that names no queue and matches no rule.
    pub default: Option<String>,
    /// The first rule whose conditions all hold gives the queue.
    pub rules: Option<Vec<QueueRule>>,
    /// Whether to replace a queue that the submitter named.
    #[serde(rename = "override")]
    pub overrides: Option<bool>,
    /// Whether to refuse work that has no queue, or whose queue does not exist or does not carry
    /// gpugate's AdmissionCheck. If false, these are warnings. Defaults to true where a cap or an
    /// enforced budget applies.
    pub required: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct QueueRule {
    /// The LocalQueue to use.
    pub queue: String,
    /// The minimum number of GPUs in one Kueue Workload for the rule to match.
    #[serde(rename = "minGPUs")]
    pub min_gpus: Option<u32>,
    /// The kinds that the rule is for, such as Job or LeaderWorkerSet.
    pub kinds: Option<Vec<String>>,
    /// Labels that the workload must have, with these values.
    pub labels: Option<Labels>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunTimeSpec {
    /// The run time of a job that does not state one, such as 90m, 24h or 7d.
    #[schemars(regex(pattern = Seconds::PATTERN))]
    pub default: Option<String>,
    /// The longest run time that a job may state.
    #[schemars(regex(pattern = Seconds::PATTERN))]
    pub max: Option<String>,
    /// Whether to write the run time into Kueue's label, so that Kueue stops the job when the
    /// time is up.
    pub enforce: Option<bool>,
    /// Whether services such as notebooks get a run time too, and are held to this policy's ceilings
    /// on hours and cost.
    pub services: Option<bool>,
}
