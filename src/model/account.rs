//! Who uses GPUs, who pays for them, and at what price.

use super::amount::Amount;
use super::duration::Seconds;
use super::gpus::Gpus;
use super::labels::Labels;
use super::money::Money;
use super::priority::ClassTerms;

/// The namespace, team and user whose caps a workload's GPUs count against.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Consumer {
    pub namespace: String,
    pub team: Option<String>,
    /// The submitter.
    pub user: Option<String>,
}

/// Who is charged for a workload. A run keeps the account that it started with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Account {
    pub consumer: Consumer,
    /// The labels that policies require, and the team label.
    pub labels: Labels,
}

/// Some GPUs of one flavor, with their price for each GPU-hour.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    /// The flavor's name, which is empty while Kueue could still assign any of several flavors.
    pub flavor: String,
    /// The flavor's price times the class's factor.
    pub price: Option<Money>,
    pub gpus: Gpus,
    /// The terms of the workload's priority class, if it has one.
    pub class: Option<ClassTerms>,
}

impl Allocation {
    /// Returns the GPU time and the cost of holding these GPUs for one second. Estimates, budgets
    /// and reports all multiply this rate by a length of time.
    pub fn rate(&self) -> Amount {
        Amount::of(self.gpus, self.price, Seconds(1))
    }

    /// Returns these GPUs as they would be if `flavor` had this price.
    pub fn repriced(&self, flavor: &str, price: Money) -> Self {
        let price = if self.flavor == flavor {
            class_price(self.class.as_ref(), price)
        } else {
            self.price
        };
        Self { price, ..self.clone() }
    }

    pub fn is_best_effort(&self) -> bool {
        self.class.as_ref().is_some_and(|class| class.is_best_effort)
    }
}

/// Returns what work of this class pays for a flavor at this price.
pub fn class_price(class: Option<&ClassTerms>, price: Money) -> Option<Money> {
    class.map_or(Some(price), |class| class.price_factor.times(Some(price)))
}

pub fn total_gpus(allocations: &[Allocation]) -> Gpus {
    allocations.iter().map(|allocation| allocation.gpus).sum()
}

/// Returns the GPUs that count against caps.
pub fn capped_gpus(allocations: &[Allocation]) -> Gpus {
    allocations.iter().filter(|it| !it.is_best_effort()).map(|allocation| allocation.gpus).sum()
}
