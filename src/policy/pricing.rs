//! The one answer to "what does it cost?"
//!
//! Cost ceilings, budgets, the ledger, `check` and the views all get their prices from here.

use std::fmt;

use super::compile::Policy;
use super::context::EvalContext;
use super::priority::AppliedClass;
use super::route::ResourceSupply;
use crate::model::account::Allocation;
use crate::model::amount::Amount;
use crate::model::facts::Facts;
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::placement::Flavor;
use crate::model::priority::{ClassRef, ClassTerms, PriceFactor, PriorityClass};
use crate::model::prose::quoted;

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
    /// Whether some of its pods fit none of their queue's flavors, so that it cannot start at any price.
    pub fits_no_flavor: bool,
    /// The candidate flavors of each resource for which no candidate has a valid price.
    pub unpriced_flavors: Vec<String>,
    /// The annotation that leaves some of the GPUs without a price, because it cannot be read.
    pub unreadable_price: Option<UnreadablePrice>,
}

/// An annotation of a flavor or a priority class whose value makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnreadablePrice {
    /// The object's kind and name.
    pub object: String,
    key: &'static str,
    written: String,
}

impl fmt::Display for UnreadablePrice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { object, key, written } = self;
        let wanted = match *key {
            keys::BEST_EFFORT => "\"true\" or \"false\"",
            _ => "a plain decimal such as \"2.50\"",
        };
        write!(f, "{object} has {key} {}, which is not {wanted}", quoted(written))
    }
}

impl UnreadablePrice {
    pub fn field(&self) -> FieldPath {
        FieldPath::of("metadata").at("annotations").key(self.key)
    }

    /// Returns the fault and what follows from it, as sentences.
    pub fn with_effect(&self) -> String {
        let effect = match self.key {
            keys::BEST_EFFORT => "Its work is not best-effort until that is corrected.",
            _ => {
                "Work that needs the price for a cost budget or ceiling waits until that is corrected."
            }
        };
        format!("{self}. {effect}")
    }

    pub(super) fn of_flavor(flavor: &Flavor) -> Option<Self> {
        let (key, object) = (keys::GPU_HOUR_PRICE, || format!("ResourceFlavor {}", flavor.name));
        let written = flavor.annotations.get(key).filter(|it| Money::parse(it).is_none())?;
        Some(Self { object: object(), key, written: written.clone() })
    }

    fn of_class(name: &ClassRef, class: &PriorityClass) -> Option<Self> {
        let is_flag = |written: &String| ["true", "false"].contains(&written.trim());
        let key = if class.price_factor().is_none() {
            keys::PRICE_FACTOR
        } else if !class.annotations.get(keys::BEST_EFFORT).is_none_or(is_flag) {
            keys::BEST_EFFORT
        } else {
            return None;
        };
        Some(Self { object: name.to_string(), key, written: class.annotations.get(key)?.clone() })
    }

    /// Returns those of all known flavors and classes, sorted.
    pub fn all_in(facts: &Facts) -> Vec<Self> {
        let of_flavors = facts.flavors.iter().filter_map(|(_, flavor)| Self::of_flavor(flavor));
        let of_classes = facts.all_classes().filter_map(|(name, it)| Self::of_class(&name, it));
        let mut all: Vec<Self> = of_flavors.chain(of_classes).collect();
        all.sort();
        all
    }
}

impl Estimate {
    /// Returns the usage per second at the lowest prices that the workload could get.
    pub fn lowest_rate(&self) -> Amount {
        self.allocations.iter().map(Allocation::rate).sum()
    }

    /// Returns the terms of the workload's priority class, if it has one.
    pub fn class(&self) -> Option<&ClassTerms> {
        self.allocations.first()?.class.as_ref()
    }

    /// Returns the words that follow a cost in which a price factor counts, with a leading space.
    pub fn factor_note(&self) -> String {
        let class = self.class().filter(|class| class.price_factor != PriceFactor::ONE);
        class.map(|class| format!(" at price factor {}", class.price_factor)).unwrap_or_default()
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
pub fn how_to_set_a_price(estimate: &Estimate) -> String {
    if let Some(unreadable) = &estimate.unreadable_price {
        return format!("Ask an administrator to correct it: {unreadable}.");
    }
    format!(
        "Ask an administrator to set defaultGPUHourPrice, or {} on the flavor.",
        keys::GPU_HOUR_PRICE
    )
}

fn default_price(policies: &[&Policy]) -> Option<Money> {
    policies.iter().find_map(|policy| policy.default_price)
}

fn with_factor(class: Option<&AppliedClass>, price: Option<Money>) -> Option<Money> {
    match class {
        Some(class) if class.has_unreadable_factor => None,
        Some(class) => class.terms.price_factor.times(price),
        None => price,
    }
}

/// Prices some of the workload's GPUs on one flavor. Returns None if a price or a factor cannot be read.
pub(super) fn allocation(
    context: &EvalContext<'_>,
    flavor: &Flavor,
    gpus: Gpus,
) -> Option<Allocation> {
    let class = context.applied_class();
    let is_unreadable = UnreadablePrice::of_flavor(flavor).is_some()
        || class.as_ref().is_some_and(|class| class.has_unreadable_factor);
    (!is_unreadable).then(|| Allocation {
        flavor: flavor.name.clone(),
        price: with_factor(class.as_ref(), price(flavor, &context.policies)),
        gpus,
        class: class.map(|class| class.terms),
    })
}

/// Prices the workload on the flavors that the enforcing policies let it have. `as_if_enforced` is
/// a policy in Warn or Audit mode to count among those.
pub(super) fn estimate(context: &EvalContext<'_>, as_if_enforced: Option<&Policy>) -> Estimate {
    let (policies, supplies) = (&context.policies, context.route.supplies());
    let mut estimate = Estimate { has_flavors: !supplies.is_empty(), ..Estimate::default() };
    let applied = context.applied_class();
    let with_factor = |price| with_factor(applied.as_ref(), price);
    let allocation = |flavor, price, gpus| Allocation {
        flavor,
        price,
        gpus,
        class: applied.as_ref().map(|applied| applied.terms.clone()),
    };
    if supplies.is_empty() {
        let price = with_factor(default_price(policies));
        estimate.add(allocation(String::new(), price, context.workload.gpus_per_group()), price);
    }
    for supply in supplies {
        estimate.fits_no_flavor |= supply.fits_no_flavor();
        let flavors = candidate_flavors(context, supply, as_if_enforced);
        let mut prices: Vec<Money> =
            flavors.iter().filter_map(|flavor| with_factor(price(flavor, policies))).collect();
        if flavors.is_empty() {
            prices.extend(with_factor(default_price(policies)));
        }
        if prices.is_empty() {
            estimate.unpriced_flavors.extend(flavors.iter().map(|flavor| flavor.name.clone()));
            let of_flavor = || flavors.iter().copied().find_map(UnreadablePrice::of_flavor);
            estimate.unreadable_price = estimate.unreadable_price.or_else(of_flavor);
        }
        let flavor = match flavors.as_slice() {
            [only] => only.name.clone(),
            _ => String::new(),
        };
        let (lowest, highest) = (prices.iter().min().copied(), prices.iter().max().copied());
        estimate.add(allocation(flavor, lowest, supply.gpus), highest);
    }
    if let Some(AppliedClass { class, has_unreadable_factor: true, .. }) = &applied
        && let Ok(Some(object)) = context.snapshot.facts.classes(class.kind).get(&class.name)
    {
        estimate.unreadable_price = UnreadablePrice::of_class(class, object);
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
                .is_none_or(|policy| context.policy_allows_flavor(policy, flavor, placement))
    });
    if flavors.is_empty() { supply.eligible.clone() } else { flavors }
}
