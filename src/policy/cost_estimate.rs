//! What `check` and the webhook say that a workload would use and cost.

use std::fmt;

use serde::Serialize;

use super::demand::Demand;
use super::engine::{self, Submission};
use super::snapshot::Snapshot;
use crate::model::amount::{Amount, Measure};
use crate::model::duration::Seconds;
use crate::model::priority::PriceFactor;
use crate::model::prose::quoted;
use crate::model::workload::Workload;

const HOUR: Seconds = Seconds(3600);

/// What a whole object would use over its run time and its shutdown or, if it has no run time, in
/// each hour.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CostEstimate {
    pub run_time_seconds: Option<Seconds>,
    /// How long its pods may keep their GPUs after it has ended.
    #[serde(skip_serializing_if = "Seconds::is_zero")]
    pub shutdown_seconds: Seconds,
    pub gpu_hours: String,
    /// The cost on the cheapest flavors that it could get. Both costs are None without a price.
    pub min_cost: Option<String>,
    /// The cost on the most expensive flavors that it could get.
    pub max_cost: Option<String>,
    pub currency: String,
    /// The factor that its priority class has put into both costs, unless that is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_factor: Option<String>,
    /// Whether it runs outside the caps, and may be preempted at any time.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub best_effort: bool,
}

impl CostEstimate {
    /// Returns None for a workload without GPUs.
    pub fn of(demand: &Demand, workload: &Workload, currency: &str) -> Option<Self> {
        let time = if demand.run_time.is_some() { demand.reserved_time() } else { HOUR };
        let total = |rate: Amount| rate.times(time.0).times(workload.groups);
        let (lowest, highest) =
            (total(demand.estimate.lowest_rate()), total(demand.estimate.highest_rate));
        let is_priced = demand.allocations().iter().all(|allocation| allocation.price.is_some());
        let class = demand.estimate.class();
        let factor = class.map(|class| class.price_factor).filter(|it| *it != PriceFactor::ONE);
        (lowest != Amount::ZERO).then(|| Self {
            run_time_seconds: demand.run_time,
            shutdown_seconds: demand.shutdown_time,
            gpu_hours: Measure::Hours.show(lowest),
            min_cost: is_priced.then(|| Measure::Cost.show(lowest)),
            max_cost: is_priced.then(|| Measure::Cost.show(highest)),
            currency: currency.to_owned(),
            price_factor: factor.map(|factor| factor.to_string()),
            best_effort: class.is_some_and(|class| class.is_best_effort),
        })
    }
}

impl fmt::Display for CostEstimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            run_time_seconds,
            shutdown_seconds,
            gpu_hours,
            min_cost,
            max_cost,
            currency,
            price_factor,
            best_effort,
        } = self;
        let cost = match min_cost.as_ref().zip(max_cost.as_ref()) {
            Some((least, most)) if least == most => format!(", {least} {currency}"),
            Some((least, most)) => format!(", {least} to {most} {currency}"),
            None => String::new(),
        };
        let over = run_time_seconds
            .map_or("for each hour that it runs".to_owned(), |time| format!("over {time}"));
        let shutdown = if shutdown_seconds.is_zero() {
            String::new()
        } else {
            format!(", with up to {shutdown_seconds} to shut down")
        };
        let factor =
            price_factor.as_ref().map(|it| format!(" at price factor {it}")).unwrap_or_default();
        let terms = if *best_effort { ", as best-effort work" } else { "" };
        write!(f, "{gpu_hours} GPU-hours{cost}{factor} {over}{shutdown}{terms}")
    }
}

/// Returns the estimate as a warning, for a new job that names a class with a price factor.
pub fn price_factor_warning(snapshot: &Snapshot, submission: &Submission<'_>) -> Option<String> {
    let workload = submission.workload;
    let is_new_job = submission.old.is_none() && submission.owner_role.is_none();
    if !is_new_job || workload.named_classes().next().is_none() || submission.is_exempt(snapshot) {
        return None;
    }
    let demand = engine::demand(snapshot, submission);
    let class = quoted(&demand.estimate.class()?.name);
    let estimate = CostEstimate::of(&demand, workload, &snapshot.settings.currency)?;
    (estimate.price_factor.is_some() && estimate.min_cost.is_some())
        .then(|| format!("With the priority class {class}, the estimate is {estimate}."))
}
