//! GPUAdjustment as people write it. The comments on fields are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::labels::Labels;
use crate::policy::spec::MONEY;

const SIGNED_MONEY: &str = r"^-?[0-9]{1,12}(\.[0-9]{1,6})?$";
pub const MAX_REASON_LENGTH: usize = 1000;

/// One correction: a refund, a reprice or a charge. It cannot be changed.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.refund), has(self.reprice), has(self.charge)].exists_one(it, it)",
        "message": "set exactly one of refund, reprice and charge",
    },
    {"rule": "self == oldSelf", "message": "an adjustment cannot be changed; create another"},
]))]
pub struct AdjustmentSpec {
    /// Why the correction is made. It is kept in the journal, and shown in reports.
    #[schemars(length(min = 1, max = MAX_REASON_LENGTH))]
    pub reason: String,
    /// Gives back the GPU-hours and the cost of one job.
    pub refund: Option<RefundSpec>,
    /// Charges past use of one flavor at another price.
    pub reprice: Option<RepriceSpec>,
    /// Adds an amount that gpugate has not metered, such as an opening balance.
    pub charge: Option<ChargeSpec>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RefundSpec {
    /// The job's namespace.
    pub namespace: String,
    /// The job, as `gpugate usage --by workload` names it after the namespace: Job/train.
    pub workload: String,
    /// The share to give back, with up to two decimals. Refunds of the same use stop at 100 in all.
    #[schemars(range(min = 0.01, max = 100), extend("default" = 100))]
    pub percent: Option<f64>,
    /// Only use from this time on: 2026-12-01T08:00:00Z, or a date in UTC.
    pub from: Option<String>,
    /// Only use before this time. Use after the refund is applied is never part of it.
    pub to: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RepriceSpec {
    /// The name of the ResourceFlavor.
    pub flavor: String,
    /// The right price of one GPU-hour, as a decimal in quotes. A class's price factor applies to it.
    #[schemars(regex(pattern = MONEY))]
    pub price: String,
    /// The start of the use to reprice: 2026-12-01T00:00:00Z, or a date in UTC.
    pub from: String,
    /// The end of that use. Without it, all use up to now, and work that runs now goes on at this price.
    pub to: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ChargeSpec {
    /// The team that pays. Set at least one of team, namespace, user and labels.
    pub team: Option<String>,
    /// The namespace that pays.
    pub namespace: Option<String>,
    /// The user who pays.
    pub user: Option<String>,
    /// The billing labels, such as a cost center.
    #[serde(default)]
    pub labels: Labels,
    /// The ResourceFlavor, for a budget that charges only some.
    pub flavor: Option<String>,
    /// GPU-hours, with up to three decimals. It may be negative.
    pub gpu_hours: Option<f64>,
    /// Money, as a decimal in quotes. It may be negative.
    #[schemars(regex(pattern = SIGNED_MONEY))]
    pub cost: Option<String>,
    /// The time at which budgets and reports take the charge: 2026-07-01T00:00:00Z, or a date in UTC.
    pub at: String,
}
