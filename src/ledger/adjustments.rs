//! The adjustments that have been applied, and what use costs under them.
//!
//! No usage record is ever rewritten. An adjustment is a rule over a span of the past, and each
//! reader lays the rules over the records in the order in which they were applied. So use that is
//! recorded late is corrected too, and a refund cannot give back what was never charged.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::run::UsageInterval;
use super::unknown::UnknownKeys;
use crate::model::account::{Account, Allocation};
use crate::model::amount::Amount;
use crate::model::calendar::Window;
use crate::model::gpus::Gpus;
use crate::model::signed_amount::SignedAmount;
use crate::model::time::Time;
use crate::policy::adjustment::{Change, WHOLE_SHARE};

#[derive(Clone, Debug, PartialEq)]
pub struct Adjustment {
    /// The GPUAdjustment's name, which no other may have from then on.
    pub name: String,
    pub author: String,
    pub reason: String,
    /// The spec as it was written.
    pub spec: Value,
    pub applied_at: Time,
    pub change: Change,
    /// The time whose use it changes. A refund's and a reprice's ends at `applied_at` or before.
    pub window: Window,
    /// By how much it changed the use that was known when it was applied.
    pub amount: SignedAmount,
    pub unknown_keys: UnknownKeys,
}

impl Adjustment {
    /// Returns the time at which reports show it.
    pub fn reported_at(&self) -> Time {
        if self.is_charge() { self.window.start } else { self.applied_at }
    }

    pub fn is_charge(&self) -> bool {
        matches!(self.change, Change::Charge { .. })
    }

    /// Returns the use as it is after this adjustment, or None if that is not about it.
    fn applied_to(&self, account: &Account, owner: &str, billed: &BilledUse) -> Option<BilledUse> {
        let window = billed.window.intersect(self.window);
        match &self.change {
            _ if window.is_empty() => None,
            Change::Refund { namespace, workload, share }
                if *namespace == account.consumer.namespace
                    && workload.eq_ignore_ascii_case(owner) =>
            {
                let share = billed.share.saturating_sub(*share);
                Some(BilledUse { window, share, ..billed.clone() })
            }
            Change::Reprice { flavor, price } if *flavor == billed.allocation.flavor => {
                let allocation = billed.allocation.repriced(flavor, *price);
                Some(BilledUse { window, allocation, share: billed.share })
            }
            _ => None,
        }
    }
}

/// A stretch of use, at the price and to the share that it is charged.
#[derive(Clone, Debug, PartialEq)]
pub struct BilledUse {
    pub allocation: Allocation,
    /// The part that has not been refunded, out of [`WHOLE_SHARE`].
    share: u64,
    pub window: Window,
}

impl BilledUse {
    /// Returns what is charged for a part of the window.
    ///
    /// A share of a rate need not be a whole number of units. So it is rounded on the running total
    /// since 1970, and the parts of any window add up to the same amount, however it is cut.
    pub fn amount_in(&self, part: Window) -> Amount {
        let (rate, whole) = (self.allocation.rate(), u128::from(WHOLE_SHARE));
        if self.share == WHOLE_SHARE {
            return rate.times(part.length().0);
        }
        rate.map(|rate| {
            let scaled = rate.saturating_mul(self.share.into());
            let fraction_until =
                |time: Time| u128::from(time.since(Time(0)).0) * (scaled % whole) / whole;
            (scaled / whole)
                .saturating_mul(part.length().0.into())
                .saturating_add(fraction_until(part.end).saturating_sub(fraction_until(part.start)))
        })
    }
}

/// What one adjustment does to one stretch of use. Both sides have the same window.
pub struct Correction<'a> {
    pub adjustment: &'a Arc<Adjustment>,
    pub before: BilledUse,
    pub after: BilledUse,
}

/// An adjustment that adds an amount.
pub struct Charge<'a> {
    pub adjustment: &'a Arc<Adjustment>,
    pub account: &'a Account,
    /// It has no GPUs, and only names the flavor.
    pub allocation: Allocation,
    pub at: Time,
}

/// Every `usize` in here is an index into `all`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Adjustments {
    /// In the order in which they were applied.
    all: Vec<Arc<Adjustment>>,
    by_name: HashMap<String, usize>,
    /// By the job's `kind/name` in lower case.
    refunds: HashMap<String, Vec<usize>>,
    reprices: Vec<usize>,
}

impl Adjustments {
    /// Adds the adjustment, unless its name has been used.
    pub fn push(&mut self, adjustment: Arc<Adjustment>) {
        if self.named(&adjustment.name).is_some() {
            return;
        }
        let index = self.all.len();
        match &adjustment.change {
            Change::Refund { workload, .. } => {
                self.refunds.entry(workload.to_ascii_lowercase()).or_default().push(index);
            }
            Change::Reprice { .. } => self.reprices.push(index),
            Change::Charge { .. } => {}
        }
        self.by_name.insert(adjustment.name.clone(), index);
        self.all.push(adjustment);
    }

    /// None is ever removed, so the count tells two states of one ledger apart.
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Adjustment>> {
        self.all.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Adjustment>> {
        self.all.get(*self.by_name.get(name)?)
    }

    pub fn reprices(&self) -> impl Iterator<Item = &Arc<Adjustment>> {
        self.reprices.iter().filter_map(|index| self.all.get(*index))
    }

    pub fn charges(&self) -> impl Iterator<Item = Charge<'_>> {
        self.all.iter().filter_map(|adjustment| {
            let Change::Charge { account, flavor } = &adjustment.change else { return None };
            let allocation =
                Allocation { flavor: flavor.clone(), price: None, gpus: Gpus::ZERO, class: None };
            Some(Charge { adjustment, account, allocation, at: adjustment.window.start })
        })
    }

    /// Returns the time whose use a report on `window` reads: that window, and all that the
    /// adjustments in it correct.
    pub fn use_reported_in(&self, window: Window) -> Window {
        let reported = self.all.iter().filter(|it| window.contains(it.reported_at()));
        reported.fold(window, |all, adjustment| all.spanning(adjustment.window))
    }

    /// Returns the job's use as it is charged after all adjustments.
    pub fn bill(&self, account: &Account, owner: &str, used: &[UsageInterval]) -> Vec<BilledUse> {
        self.apply(account, owner, used, |_| {})
    }

    /// As [`Self::bill`], and calls `on_correction` for each stretch that an adjustment is about.
    pub fn apply<'a>(
        &'a self,
        account: &Account,
        owner: &str,
        used: &[UsageInterval],
        mut on_correction: impl FnMut(Correction<'a>),
    ) -> Vec<BilledUse> {
        let unadjusted = |interval: &UsageInterval| BilledUse {
            allocation: interval.allocation.clone(),
            share: WHOLE_SHARE,
            window: Window { start: interval.from, end: interval.to },
        };
        let mut stretches: Vec<BilledUse> = used.iter().map(unadjusted).collect();
        for adjustment in self.candidates_for(owner) {
            let mut untouched = Vec::new();
            for stretch in &mut stretches {
                let Some(after) = adjustment.applied_to(account, owner, stretch) else { continue };
                let (all, part) = (stretch.window, after.window);
                let outside =
                    [Window { end: part.start, ..all }, Window { start: part.end, ..all }];
                let outside = outside.into_iter().filter(|window| !window.is_empty());
                untouched.extend(outside.map(|window| BilledUse { window, ..stretch.clone() }));
                let before =
                    BilledUse { window: part, ..std::mem::replace(stretch, after.clone()) };
                on_correction(Correction { adjustment, before, after });
            }
            stretches.extend(untouched);
        }
        stretches
    }

    /// Returns the adjustments that could be about this job, in order.
    fn candidates_for(&self, owner: &str) -> impl Iterator<Item = &Arc<Adjustment>> + use<'_> {
        let mut indexes = self.reprices.clone();
        if !self.refunds.is_empty() {
            indexes.extend(self.refunds.get(&owner.to_ascii_lowercase()).into_iter().flatten());
            indexes.sort_unstable();
        }
        indexes.into_iter().filter_map(|index| self.all.get(index))
    }
}
