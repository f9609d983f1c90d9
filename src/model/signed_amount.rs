//! Amounts that can be negative, as those of a refund are.

use std::ops::{Add, AddAssign, Neg, Sub};

use super::amount::{Amount, Measure};

/// GPU time and cost, in the units of [`Amount`]. Each has its own sign.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SignedAmount {
    pub time: i128,
    pub cost: i128,
}

impl SignedAmount {
    pub const ZERO: Self = Self { time: 0, cost: 0 };

    /// Returns the measures that are above zero.
    pub fn positive(self) -> Amount {
        let part = |value: i128| value.max(0).unsigned_abs();
        Amount { time: part(self.time), cost: part(self.cost) }
    }

    /// Returns by how much the measures are below zero.
    pub fn negative(self) -> Amount {
        (-self).positive()
    }

    /// Formats one measure as [`Measure::show`] does.
    pub fn show(self, measure: Measure) -> String {
        self.format(measure, Measure::show)
    }

    /// Formats one measure as [`Measure::precise`] does.
    pub fn precise(self, measure: Measure) -> String {
        self.format(measure, Measure::precise)
    }

    /// Formats both measures for people: "-12h, -30.00 USD".
    pub fn with_units(self, currency: &str) -> String {
        format!("{}h, {} {currency}", self.show(Measure::Hours), self.show(Measure::Cost))
    }

    fn format(self, measure: Measure, print: fn(Measure, Amount) -> String) -> String {
        let below_zero = print(measure, self.negative());
        if below_zero == print(measure, Amount::ZERO) {
            print(measure, self.positive())
        } else {
            format!("-{below_zero}")
        }
    }
}

impl From<Amount> for SignedAmount {
    fn from(amount: Amount) -> Self {
        let part = |value: u128| i128::try_from(value).unwrap_or(i128::MAX);
        Self { time: part(amount.time), cost: part(amount.cost) }
    }
}

impl Add for SignedAmount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            time: self.time.saturating_add(other.time),
            cost: self.cost.saturating_add(other.cost),
        }
    }
}

impl AddAssign for SignedAmount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Neg for SignedAmount {
    type Output = Self;

    fn neg(self) -> Self {
        Self { time: self.time.saturating_neg(), cost: self.cost.saturating_neg() }
    }
}

impl Sub for SignedAmount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(-other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_measure_has_its_own_sign_and_zero_has_none() {
        let of = |measure: Measure, text| SignedAmount::from(measure.parse(text).unwrap());
        let mixed = of(Measure::Hours, "1.5") - of(Measure::Cost, "2.50");
        assert_eq!(mixed.with_units("EUR"), "1.5h, -2.50 EUR");
        let tiny = -of(Measure::Cost, "0.004");
        assert_eq!([tiny.show(Measure::Cost), tiny.precise(Measure::Cost)], ["0.00", "-0.004"]);
    }
}
