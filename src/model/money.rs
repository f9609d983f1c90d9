//! Money, in millionths of the cluster's one currency.

use std::fmt;
use std::iter::Sum;

use serde::{Deserialize, Serialize};

use super::decimal;
use super::gpus::GpuTime;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Money(pub u64);

impl Money {
    pub fn parse(text: &str) -> Option<Self> {
        decimal::parse(text.trim(), 6).map(Self)
    }

    /// What `time` costs at this price per GPU-hour, rounded up to a millionth. A cost too large
    /// to hold is the largest, which is past every ceiling.
    pub fn for_time(self, time: GpuTime) -> Self {
        let cost = time.0.saturating_mul(self.0.into()).div_ceil(GpuTime::HOUR.0);
        Self(u64::try_from(cost).unwrap_or(u64::MAX))
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        Self(amounts.fold(0, |sum, amount| sum.saturating_add(amount.0)))
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&decimal::format(self.0.into(), 1_000_000, 2, 6))
    }
}
