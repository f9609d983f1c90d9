//! The use of GPUs over time, as exact amounts of GPU-hours and money.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use super::decimal;
use super::duration::Seconds;
use super::gpus::{GpuTime, Gpus};
use super::money::Money;

/// A millionth of the currency, in the units of [`Amount::cost`]. Cost is GPU time × the hourly
/// price, with no division, so a sum is the same however its runs were split.
const MICRO: u128 = GpuTime::HOUR.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub time: u128,
    pub cost: u128,
}

/// One of the two things that a budget can limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Hours,
    Cost,
}

impl Amount {
    pub const ZERO: Self = Self { time: 0, cost: 0 };

    /// Returns the amount used by holding `gpus` for `length`. GPUs with no price cost nothing.
    pub fn of(gpus: Gpus, price: Option<Money>, length: Seconds) -> Self {
        let time = gpus.over(length).0;
        Self { time, cost: time.saturating_mul(price.unwrap_or_default().0.into()) }
    }

    pub fn new(time: GpuTime, cost: Money) -> Self {
        Self { time: time.0, cost: u128::from(cost.0) * MICRO }
    }

    /// Returns the cost, rounded up to a millionth. A cost too large to hold becomes the largest,
    /// which is past every ceiling.
    pub fn money(self) -> Money {
        Money(u64::try_from(self.cost.div_ceil(MICRO)).unwrap_or(u64::MAX))
    }

    pub fn times(self, count: u64) -> Self {
        self.map(|part| part.saturating_mul(count.into()))
    }

    pub fn percent(self, percent: u32) -> Self {
        self.map(|part| part.saturating_mul(percent.into()) / 100)
    }

    /// Returns the smaller of the two amounts in each measure.
    pub fn min_each(self, other: Self) -> Self {
        self.zip(other, u128::min)
    }

    /// Returns the larger of the two amounts in each measure.
    pub fn max_each(self, other: Self) -> Self {
        self.zip(other, u128::max)
    }

    /// Returns whether this is at most `other` in each measure.
    pub fn is_within(self, other: Self) -> bool {
        self.min_each(other) == self
    }

    pub fn map(self, change: impl Fn(u128) -> u128) -> Self {
        Self { time: change(self.time), cost: change(self.cost) }
    }

    fn zip(self, other: Self, join: fn(u128, u128) -> u128) -> Self {
        Self { time: join(self.time, other.time), cost: join(self.cost, other.cost) }
    }
}

impl Measure {
    pub fn of(self, amount: Amount) -> u128 {
        match self {
            Self::Hours => amount.time,
            Self::Cost => amount.cost,
        }
    }

    /// Formats an amount for people: GPU-hours to three decimals, and money to two.
    pub fn show(self, amount: Amount) -> String {
        match self {
            Self::Hours => GpuTime(amount.time).to_string(),
            Self::Cost => decimal::format(amount.cost, MICRO * 1_000_000, 2, 2),
        }
    }

    /// Returns whether [`Self::show`] rounds the amount to zero.
    pub fn prints_as_zero(self, amount: Amount) -> bool {
        let last_decimal = match self {
            Self::Hours => GpuTime::HOUR.0 / 1000,
            Self::Cost => MICRO * 10_000,
        };
        self.of(amount) < last_decimal / 2
    }

    /// Returns what [`Self::show`] prints as a number, for metrics.
    pub fn approximately(self, amount: Amount) -> f64 {
        self.show(amount).parse().unwrap_or(f64::NAN)
    }

    /// Formats an amount with up to nine decimals, for exports whose rows will be added up again.
    pub fn precise(self, amount: Amount) -> String {
        match self {
            Self::Hours => decimal::format(amount.time, GpuTime::HOUR.0, 1, 9),
            Self::Cost => decimal::format(amount.cost, MICRO * 1_000_000, 2, 9),
        }
    }

    /// Reads what [`Self::show`] writes.
    pub fn parse(self, text: &str) -> Option<Amount> {
        match self {
            Self::Hours => Some(Amount::new(GpuTime::parse_hours(text)?, Money(0))),
            Self::Cost => Some(Amount::new(GpuTime(0), Money::parse(text)?)),
        }
    }

    pub fn unit(self, currency: &str) -> &str {
        match self {
            Self::Hours => "GPU-hours",
            Self::Cost => currency,
        }
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u128::saturating_add)
    }
}

/// Subtraction stops at zero.
impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u128::saturating_sub)
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}
