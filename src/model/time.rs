//! Points in time, in whole seconds, because Kubernetes records nothing finer.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::duration::Seconds;
use super::field::{Field, Read};

/// How far the time that `serve` uses may be from the API server's, which gives objects their times. An
/// answer's `Date` is rounded down to a second, and then spends up to another on its way.
pub(crate) const MAX_CLOCK_ERROR: Seconds = Seconds(2);

/// A time in seconds since 1970. It is displayed and serialised in RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Time {
    pub const NEVER: Self = Self(i64::MAX);

    pub fn parse(text: &str) -> Option<Self> {
        text.parse::<Timestamp>().ok().map(Self::from)
    }

    pub fn read(parent: &Field<'_>, names: &str) -> Read<Option<Self>> {
        let field = parent.at(names)?;
        field
            .text()?
            .map(|text| Self::parse(text).ok_or_else(|| field.malformed("is not a time")))
            .transpose()
    }

    pub fn plus(self, length: Seconds) -> Self {
        Self(self.0.saturating_add_unsigned(length.0))
    }

    pub fn minus(self, length: Seconds) -> Self {
        Self(self.0.saturating_sub_unsigned(length.0))
    }

    /// Returns the time since `earlier`, or zero if `earlier` is in fact later. That can happen
    /// because clocks differ between hosts, and can be set back.
    pub fn since(self, earlier: Self) -> Seconds {
        Seconds(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    /// Formats the time with how far it is from `now`, as in `2027-01-04T08:00:00Z (in 7h59m)`.
    pub fn with_distance(self, now: Self) -> String {
        format!("{self} ({})", self.relative_to(now))
    }

    /// Returns `in 7h59m` or `3m ago`.
    pub fn relative_to(self, now: Self) -> String {
        if self > now {
            format!("in {}", self.since(now).as_age())
        } else {
            format!("{} ago", now.since(self).as_age())
        }
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_second(self.0).unwrap_or(if self.0 < 0 {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        })
    }
}

/// Something that is done now and then.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    last: Option<Time>,
}

impl Interval {
    /// Returns whether `length` has passed since this last returned true. It also does so the first
    /// time, and when the clock has been set back.
    pub fn is_due(&mut self, length: Seconds, now: Time) -> bool {
        let is_due = self.last.is_none_or(|last| !(last..last.plus(length)).contains(&now));
        if is_due {
            self.last = Some(now);
        }
        is_due
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_second())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", self.timestamp())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let wanted = "a time such as 2027-01-04T08:00:00Z";
        Self::parse(&text)
            .ok_or_else(|| de::Error::invalid_value(de::Unexpected::Str(&text), &wanted))
    }
}
