//! The one answer to "what does it cost?"
//!
//! Cost ceilings, budgets, the ledger, `check` and the views all get their prices from here.

use super::compile::Policy;
use super::context::EvalContext;
use super::route::ResourceSupply;
use crate::model::account::Allocation;
use crate::model::amount::Amount;
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::money::Money;
use crate::model::placement::Flavor;

/// One Kueue Workload's GPUs with their prices.
#[derive(Clone, Debug, Default)]
pub struct Estimate {
    /// The GPUs by flavor and price. If Kueue has yet to choose among flavors, the allocation has
    /// the lowest of their prices.
    pub allocations: Vec<Allocation>,
    /// The usage per second at the highest prices that the workload could get.
    pub highest_rate: Amount,
    /// Whether the workload's flavors are known. If not, the price is only a policy's default.
    pub has_flavors: bool,
    /// The candidate flavors of each resource for which no candidate has a valid price.
    pub unpriced_flavors: Vec<String>,
}

impl Estimate {
    /// Returns the usage per second at the lowest prices that the workload could get.
    pub fn lowest_rate(&self) -> Amount {
        self.allocations.iter().map(Allocation::rate).sum()
    }

    fn add(&mut self, lowest: Allocation, highest_price: Option<Money>) {
        self.highest_rate += Allocation { price: highest_price, ..lowest.clone() }.rate();
        let is_same =
            |other: &&mut Allocation| other.flavor == lowest.flavor && other.price == lowest.price;
        match self.allocations.iter_mut().find(is_same) {
            Some(same) => same.gpus += lowest.gpus,
            None if lowest.gpus > Gpus::ZERO => self.allocations.push(lowest),
            None => {}
        }
    }
}

/// Returns the flavor's price for one GPU-hour under `policies`, which are in order of precedence.
///
/// Returns None if the flavor's annotation cannot be parsed, because the default price could be far
/// below the intended one.
pub fn price(flavor: &Flavor, policies: &[&Policy]) -> Option<Money> {
    match flavor.annotations.get(keys::GPU_HOUR_PRICE) {
        Some(written) => Money::parse(written),
        None => default_price(policies),
    }
}

/// Returns the fix for a finding about GPUs that have no valid price.
pub fn how_to_set_a_price() -> String {
    format!(
        "Ask an administrator to set defaultGPUHourPrice, or {} on the flavor.",
        keys::GPU_HOUR_PRICE
    )
}

fn default_price(policies: &[&Policy]) -> Option<Money> {
    policies.iter().find_map(|policy| policy.default_price)
}

/// Prices the workload on the flavors that the enforcing policies let it have. `as_if_enforced` is
/// a policy in Warn or Audit mode to count among those.
pub(super) fn estimate(context: &EvalContext<'_>, as_if_enforced: Option<&Policy>) -> Estimate {
    let (policies, supplies) = (&context.policies, context.route.supplies());
    let mut estimate = Estimate { has_flavors: !supplies.is_empty(), ..Estimate::default() };
    if supplies.is_empty() {
        let (price, gpus) = (default_price(policies), context.workload.gpus_per_group());
        estimate.add(Allocation { flavor: String::new(), price, gpus }, price);
    }
    for supply in supplies {
        let flavors = candidate_flavors(context, supply, as_if_enforced);
        let mut prices: Vec<Money> = flavors.iter().filter_map(|f| price(f, policies)).collect();
        if flavors.is_empty() {
            prices.extend(default_price(policies));
        }
        if prices.is_empty() {
            estimate.unpriced_flavors.extend(flavors.iter().map(|flavor| flavor.name.clone()));
        }
        let flavor = match flavors.as_slice() {
            [only] => only.name.clone(),
            _ => String::new(),
        };
        let (lowest, highest) = (prices.iter().min().copied(), prices.iter().max().copied());
        estimate.add(Allocation { flavor, price: lowest, gpus: supply.gpus }, highest);
    }
    estimate.unpriced_flavors.sort();
    estimate.unpriced_flavors.dedup();
    estimate
}

/// Returns the flavors that the pods may have, or all that Kueue could assign if they may have
/// none.
fn candidate_flavors<'a>(
    context: &EvalContext<'_>,
    supply: &ResourceSupply<'a>,
    as_if_enforced: Option<&Policy>,
) -> Vec<&'a Flavor> {
    let placement = &supply.set.placement;
    let mut flavors = supply.eligible.clone();
    flavors.retain(|flavor| {
        context.may_have(flavor, placement)
            && as_if_enforced
                .is_none_or(|policy| context.access(policy, flavor, placement).is_usable())
    });
    if flavors.is_empty() { supply.eligible.clone() } else { flavors }
}
