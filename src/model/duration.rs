//! Lengths of time, in whole seconds.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::decimal;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Seconds(pub u64);

impl Seconds {
    /// The syntax that [`Self::parse`] accepts, as a pattern for a CRD's schema.
    pub const PATTERN: &str = r"^([0-9]+(\.[0-9]+)?[dhms])+$";

    /// The longest duration, a billion hours. A longer one could be printed but not parsed again.
    pub(super) const MAX: u64 = 3600 * 1_000_000_000;

    /// Parses `24h`, `1h30m`, `1.5h` or `7d`. Returns None for zero, as for invalid text.
    pub fn parse(text: &str) -> Option<Self> {
        let mut total: u64 = 0;
        for part in text.split_inclusive(|c: char| c.is_ascii_alphabetic()) {
            let (number, unit) = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)]
                .into_iter()
                .find_map(|(suffix, unit)| Some((part.strip_suffix(suffix)?, unit)))?;
            total = total.checked_add(scaled(number, unit)?)?;
        }
        (1..=Self::MAX).contains(&total).then_some(Self(total))
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn is_zero(&self) -> bool {
        self.0 == 0
    }

    /// Formats the duration in its two largest units, as in `7h59m`.
    pub fn as_age(self) -> String {
        let all = self.0;
        let parts =
            [(all / 86_400, 'd'), (all / 3600 % 24, 'h'), (all / 60 % 60, 'm'), (all % 60, 's')];
        let largest = parts.into_iter().skip_while(|(count, _)| *count == 0).take(2);
        let shown = largest.filter(|(count, _)| *count > 0);
        let text: String = shown.map(|(count, unit)| format!("{count}{unit}")).collect();
        if text.is_empty() { self.to_string() } else { text }
    }

    /// Returns the number of hours that [`Self::parse_hours`] reads as this duration.
    pub fn as_hours(self) -> String {
        let billionths = u128::from(self.0) * 1_000_000_000 / 3600;
        decimal::format(billionths, 1_000_000_000, 0, 9)
    }

    /// Parses a decimal number of hours. Returns None for zero, as for invalid text.
    pub fn parse_hours(text: &str) -> Option<Self> {
        scaled(text.trim(), 3600).filter(|seconds| (1..=Self::MAX).contains(seconds)).map(Self)
    }
}

/// Returns `number` × `unit`, rounded up. Programs write 20 minutes as 0.3333333333333333 hours, so
/// digits past the ninth decimal are dropped.
fn scaled(number: &str, unit: u128) -> Option<u64> {
    let truncated = match number.find('.').and_then(|point| number.split_at_checked(point + 10)) {
        Some((kept, dropped)) if dropped.bytes().all(|b| b.is_ascii_digit()) => kept,
        _ => number,
    };
    let billionths = decimal::parse(truncated, 9)?;
    u64::try_from((u128::from(billionths) * unit).div_ceil(1_000_000_000)).ok()
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [(self.0 / 3600, 'h'), (self.0 / 60 % 60, 'm'), (self.0 % 60, 's')];
        for (count, unit) in parts {
            if count > 0 || (self.0 == 0 && unit == 's') {
                write!(f, "{count}{unit}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_durations() {
        for (text, shown) in [("24h", "24h"), ("1.5h", "1h30m"), ("7d", "168h"), ("1m5s", "1m5s")] {
            assert_eq!(Seconds::parse(text).unwrap().to_string(), shown);
        }
        for text in ["", "24", "h", "0s", "-1h", "1w", "5ms", "1h 30m"] {
            assert_eq!(Seconds::parse(text), None, "{text}");
        }
    }

    #[test]
    fn an_age_keeps_its_two_largest_units() {
        let ages = [0, 59, 119, 3601, 8 * 3600 - 1, 3 * 86_400 - 1].map(|it| Seconds(it).as_age());
        assert_eq!(ages, ["0s", "59s", "1m59s", "1h", "7h59m", "2d23h"]);
    }

    #[test]
    fn reads_hours_as_programs_write_them() {
        assert_eq!(Seconds::parse_hours("0.3333333333333333"), Some(Seconds(1200)));
        assert_eq!(Seconds::parse_hours("2 hours"), None);
        for seconds in [1, 2400, 3600, 3601].map(Seconds) {
            assert_eq!(Seconds::parse_hours(&seconds.as_hours()), Some(seconds));
        }
    }
}
