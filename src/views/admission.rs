//! The three questions that the views share with the webhook and the AdmissionCheck: may it have
//! this flavor, what does it cost, and does it fit.
//!
//! Every view asks them here, so that no view answers one in its own way.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::api::kueue::ResourceFlavor;
use crate::model::amount::{Amount, Measure};
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::facts::Flavor;
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::pod::PodSet;
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::assess::{Demand, Share};
use crate::policy::budget::Budget;
use crate::policy::budget::balance::Balance;
use crate::policy::caps::{CapId, Caps, Holder, OTHERS, Scope};
use crate::policy::snapshot::Snapshot;

/// Whether the enforced policies let work in this namespace have this flavor.
pub fn namespace_may_use_flavor(snapshot: &Snapshot, namespace: &str, flavor: &str) -> bool {
    let mut enforced = snapshot.matching(namespace, true).filter(|(policy, _)| policy.enforces());
    enforced.all(|(policy, _)| {
        policy.flavors().is_empty() || policy.flavors().iter().any(|allowed| allowed == flavor)
    })
}

/// Whether Kueue could give this flavor to this pod set.
pub fn pod_set_may_use_flavor(set: &PodSet, flavor: &Flavor) -> bool {
    set.placement.suits(flavor)
}

/// The price of one GPU-hour on this flavor.
pub fn flavor_price(flavor: &ResourceFlavor) -> Option<String> {
    flavor.metadata.label_or_annotation(keys::GPU_HOUR_PRICE).map(str::to_owned)
}

/// What a whole object would use over its run time or, if it has none, in each hour.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CostEstimate {
    pub run_time_seconds: Option<Seconds>,
    pub gpu_hours: String,
    /// The cost on the cheapest flavors that it could get. Both costs are None without a price.
    pub min_cost: Option<String>,
    /// The cost on the most expensive flavors that it could get.
    pub max_cost: Option<String>,
    pub currency: String,
}

/// Returns None for a workload without GPUs.
pub fn estimate_cost(demand: &Demand, workload: &Workload, currency: &str) -> Option<CostEstimate> {
    let total = |rate: Amount| rate.times(demand.length().0).times(workload.groups);
    let cheapest = total(demand.shares.iter().map(Share::rate).sum());
    let is_priced = demand.shares.iter().all(|share| share.price.is_some());
    (cheapest != Amount::ZERO).then(|| CostEstimate {
        run_time_seconds: demand.run_time,
        gpu_hours: Measure::Hours.show(cheapest),
        min_cost: is_priced.then(|| Measure::Cost.show(cheapest)),
        max_cost: is_priced.then(|| Measure::Cost.show(total(demand.dearest))),
        currency: currency.to_owned(),
    })
}

/// One cap, and the room that is left under it.
pub struct CapUsage {
    pub id: CapId,
    pub limit: Gpus,
    pub is_enforced: bool,
    /// This and `free` are None if the journal could not be read, and for an unused `*` entry.
    pub used: Option<Gpus>,
    pub free: Option<Gpus>,
}

/// Lists each cap that a policy names, and each one under a policy's `*` that is in use.
pub fn cap_usage(snapshot: &Snapshot, in_use: Option<&[(Holder, Gpus)]>) -> Vec<CapUsage> {
    let usage = in_use.map(|all| {
        Caps::of(snapshot).usage(snapshot, all.iter().map(|(holder, gpus)| (holder, *gpus)))
    });
    let mut caps = Vec::new();
    for policy in snapshot.policies() {
        for scope in Scope::ALL {
            let mut names: Vec<&String> =
                scope.quota(policy).into_iter().flat_map(BTreeMap::keys).collect();
            let used_ids = usage.iter().flat_map(|usage| usage.keys());
            names.extend(
                used_ids
                    .filter(|id| id.policy == policy.name && id.scope == scope)
                    .map(|id| &id.name),
            );
            names.sort_by_key(|name| (*name == OTHERS, *name));
            names.dedup();
            for name in names {
                let Some(limit) = scope.allowance(policy, Some(name)).limit() else { continue };
                let id = CapId { policy: policy.name.clone(), scope, name: name.clone() };
                let if_unused = (name != OTHERS).then_some(Gpus::ZERO);
                let used = usage.as_ref().and_then(|usage| usage.get(&id).copied().or(if_unused));
                let free = used.map(|used| limit - used);
                caps.push(CapUsage { id, limit, is_enforced: policy.enforces(), used, free });
            }
        }
    }
    caps
}

/// A budget's limit for this period, with what was carried over and granted.
pub fn budget_limit(balance: &Balance, measure: Measure) -> Option<Amount> {
    measure.parse(&balance.figures(measure)?.limit)
}

/// Whether a budget has room for more work.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum BudgetState {
    Malformed,
    /// This many Workloads wait for it.
    Holding(u32),
    /// At this period's average pace it is spent on this date, before it resets.
    RunsOut(String),
    HasRoom,
}

pub fn budget_state(budget: &Budget, balance: &Balance) -> BudgetState {
    if !budget.mistakes.is_empty() {
        BudgetState::Malformed
    } else if balance.held > 0 {
        BudgetState::Holding(balance.held)
    } else if let Some(time) = balance.projected_exhaustion {
        BudgetState::RunsOut(budget.zone.date(time).to_string())
    } else {
        BudgetState::HasRoom
    }
}

/// When `limit` would be spent, if spending went on at the pace at which `spent` was used over
/// `elapsed`. Returns None while nothing is spent.
pub fn projected_exhaustion(limit: u128, spent: u128, elapsed: Window) -> Option<Time> {
    let seconds = limit.saturating_mul(elapsed.length().0.max(1).into()).checked_div(spent)?;
    Some(elapsed.start.plus(Seconds(seconds.try_into().unwrap_or(u64::MAX))))
}
