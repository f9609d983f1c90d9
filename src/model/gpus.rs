//! Amounts of GPU, and of GPU over time.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

use super::decimal;
use super::duration::Seconds;

/// An amount of GPU, in 840ths of a device. 840 is the least number that 2 to 8 all divide, so
/// seven `1g` MIG slices make exactly one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Gpus(u64);

impl Gpus {
    const PER_DEVICE: u64 = 840;
    /// The most that a workload may ask for. Millions of such amounts still add up within 64 bits.
    const MAX: u64 = 1_000_000_000 * Self::PER_DEVICE;

    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(Self::PER_DEVICE);

    pub fn whole(devices: u32) -> Self {
        Self(u64::from(devices) * Self::PER_DEVICE)
    }

    /// Returns `parts` / `of` of a device, rounded up so that a small share never becomes zero.
    pub fn share(parts: u64, of: u64) -> Option<Self> {
        if of == 0 {
            return None;
        }
        Some(Self(Self::ONE.times(parts)?.0.div_ceil(of)))
    }

    /// Returns the product, or None if it is more than a billion devices.
    pub fn times(self, count: u64) -> Option<Self> {
        self.0.checked_mul(count).filter(|units| *units <= Self::MAX).map(Self)
    }

    /// Divides the amount into `count` equal parts and returns one part, rounded up.
    pub fn div_ceil(self, count: u64) -> Self {
        Self(self.0.div_ceil(count.max(1)))
    }

    pub fn from_units(units: u64) -> Self {
        Self(units)
    }

    pub fn units(self) -> u64 {
        self.0
    }

    pub fn over(self, time: Seconds) -> GpuTime {
        GpuTime(u128::from(self.0) * u128::from(time.0))
    }

    /// Returns the number of devices for JSON reports: an integer when whole, and otherwise with up
    /// to three decimals.
    pub fn number(self) -> serde_json::Number {
        self.to_string().parse().unwrap_or_else(|_| (self.0 / Self::PER_DEVICE).into())
    }

    /// Returns the number of devices as a float, for telemetry, which has no exact fractions.
    pub fn approximately(self) -> f64 {
        self.0 as f64 / Self::PER_DEVICE as f64
    }

    /// Returns the amount with its unit: "1 GPU", "8 GPUs".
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

/// GPUs × time, in 840ths of a GPU-second. It is displayed in GPU-hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuTime(pub u128);

impl GpuTime {
    pub const HOUR: Self = Self(Gpus::PER_DEVICE as u128 * 3600);

    /// Parses a decimal number of GPU-hours, with up to three decimals.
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
