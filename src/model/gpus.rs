//! Amounts of GPU, and of GPU over time.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

use super::decimal;
use super::duration::Seconds;

/// Whole-device equivalents, in 840ths: the least number that 2 to 8 all divide, so that seven
/// `1g` MIG slices make exactly one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Gpus(u64);

impl Gpus {
    const PER_DEVICE: u64 = 840;
    /// No workload may ask for more. It leaves room to add up millions of them in 64 bits.
    const MAX: u64 = 1_000_000_000 * Self::PER_DEVICE;

    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(Self::PER_DEVICE);

    pub fn whole(devices: u32) -> Self {
        Self(u64::from(devices) * Self::PER_DEVICE)
    }

    /// `parts` out of `of`, rounded up so that no share is ever zero.
    pub fn share(parts: u64, of: u64) -> Option<Self> {
        (of > 0).then_some(Self::ONE.times(parts)?).map(|all| Self(all.0.div_ceil(of)))
    }

    /// None beyond a billion devices.
    pub fn times(self, count: u64) -> Option<Self> {
        self.0.checked_mul(count).filter(|units| *units <= Self::MAX).map(Self)
    }

    /// Each one's part, rounded up.
    pub fn among(self, count: u64) -> Self {
        Self(self.0.div_ceil(count.max(1)))
    }

    pub fn units(self) -> u64 {
        self.0
    }

    pub fn over(self, time: Seconds) -> GpuTime {
        GpuTime(u128::from(self.0) * u128::from(time.0))
    }

    /// For JSON reports: an integer when whole, else up to three decimals.
    pub fn number(self) -> serde_json::Number {
        self.to_string().parse().unwrap_or_else(|_| (self.0 / Self::PER_DEVICE).into())
    }

    /// For telemetry, which has no exact fractions.
    pub fn approximately(self) -> f64 {
        self.0 as f64 / Self::PER_DEVICE as f64
    }

    /// "1 GPU", "8 GPUs".
    pub fn counted(self) -> String {
        format!("{self} GPU{}", if self == Self::ONE { "" } else { "s" })
    }
}

impl Add for Gpus {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Gpus {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Gpus {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Gpus {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&decimal::format(self.0.into(), Self::PER_DEVICE.into(), 0, 3))
    }
}

/// GPUs × time, in 840ths of a GPU-second. Displayed in GPU-hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuTime(pub u128);

impl GpuTime {
    pub const HOUR: Self = Self(Gpus::PER_DEVICE as u128 * 3600);

    /// From decimal GPU-hours, with up to three decimals.
    pub fn parse_hours(text: &str) -> Option<Self> {
        decimal::parse(text, 3)
            .map(|thousandths| Self(u128::from(thousandths) * Self::HOUR.0 / 1000))
    }
}

impl fmt::Display for GpuTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&decimal::format(self.0, Self::HOUR.0, 0, 3))
    }
}
