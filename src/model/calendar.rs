//! Days, weeks, months, quarters and years in a given time zone.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, ToSpan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::duration::Seconds;
use super::time::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Period {
    Daily,
    Weekly,
    #[default]
    Monthly,
    Quarterly,
    Yearly,
    Once,
}

/// The time from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window {
    pub start: Time,
    pub end: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Zone(TimeZone);

impl Zone {
    pub const UTC: Self = Self(TimeZone::UTC);

    /// Looks a zone up in the built-in database, so that every replica and every report agrees.
    pub fn named(name: &str) -> Option<Self> {
        TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).map(Self)
    }

    /// Parses a time with an offset. A month, a date, or a date and time without an offset is read
    /// in this zone.
    pub fn parse(&self, text: &str) -> Option<Time> {
        let civil = || text.parse::<DateTime>().or_else(|_| format!("{text}-01").parse()).ok();
        Time::parse(text).or_else(|| self.0.to_timestamp(civil()?).ok().map(Time::from))
    }

    pub fn date(&self, time: Time) -> Date {
        self.0.to_datetime(time.timestamp()).date()
    }

    /// Returns the period that contains `time`. For `Once`, that is all of time.
    pub fn window(&self, period: Period, time: Time) -> Window {
        let find = || {
            let (first, length) = first_day_and_length(period, self.date(time))?;
            let next = first.checked_add(length).ok()?;
            let start = self.start_of_day(first)?;
            let end = self.start_of_day(next)?;
            if time < end {
                return Some(Window { start, end });
            }
            // Where clocks go back over midnight, the old date returns after the new day has begun.
            let next_end = self.start_of_day(next.checked_add(length).ok()?)?;
            Some(Window { start: end, end: next_end })
        };
        find().unwrap_or(Window { start: Time(i64::MIN), end: Time::NEVER })
    }

    /// Returns the first moment of a day, even if daylight saving skips that day's midnight.
    fn start_of_day(&self, date: Date) -> Option<Time> {
        self.0.to_timestamp(date.into()).ok().map(Time::from)
    }
}

fn first_day_and_length(period: Period, date: Date) -> Option<(Date, Span)> {
    Some(match period {
        Period::Daily => (date, 1.day()),
        Period::Weekly => {
            (date.checked_sub(date.weekday().to_monday_zero_offset().days()).ok()?, 1.week())
        }
        Period::Monthly => (date.first_of_month(), 1.month()),
        Period::Quarterly => {
            (Date::new(date.year(), (date.month() - 1) / 3 * 3 + 1, 1).ok()?, 3.months())
        }
        Period::Yearly => (date.first_of_year(), 1.year()),
        Period::Once => return None,
    })
}

impl Window {
    /// Returns the end, or None for a window that never ends.
    pub fn finite_end(self) -> Option<Time> {
        (self.end != Time::NEVER).then_some(self.end)
    }

    pub fn intersect(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    pub fn length(self) -> Seconds {
        self.end.since(self.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_zones_clocks() {
        use Period::*;
        let cases = [
            ("Europe/Berlin", Daily, "2027-03-28T12:00:00Z", "2027-03-27T23:00:00Z", 23),
            ("Europe/Berlin", Daily, "2026-10-25T12:00:00Z", "2026-10-24T22:00:00Z", 25),
            ("Europe/Berlin", Monthly, "2026-12-31T23:00:00Z", "2026-12-31T23:00:00Z", 31 * 24),
            // Santiago's clocks jump from midnight to one o'clock.
            ("America/Santiago", Daily, "2026-09-06T12:00:00Z", "2026-09-06T04:00:00Z", 23),
            // The clocks of St John's went back from a minute past midnight to the day before.
            ("America/St_Johns", Daily, "2010-11-07T03:00:00Z", "2010-11-07T02:30:00Z", 25),
            ("UTC", Weekly, "2027-01-03T23:59:59Z", "2026-12-28T00:00:00Z", 7 * 24),
            ("Asia/Kolkata", Quarterly, "2028-02-29T00:00:00Z", "2027-12-31T18:30:00Z", 91 * 24),
            ("UTC", Yearly, "2028-06-01T00:00:00Z", "2028-01-01T00:00:00Z", 366 * 24),
        ];
        for (zone, period, time, start, hours) in cases {
            let window = Zone::named(zone).unwrap().window(period, Time::parse(time).unwrap());
            assert_eq!((&*window.start.to_string(), window.length().0), (start, hours * 3600));
        }
    }

    #[test]
    fn a_date_is_read_in_the_zone() {
        let berlin = Zone::named("Europe/Berlin").unwrap();
        for text in ["2026-12", "2026-12-01", "2026-12-01 00:00", "2026-11-30T23:00:00Z"] {
            assert_eq!(berlin.parse(text), Time::parse("2026-11-30T23:00:00Z"), "{text}");
        }
        assert_eq!((berlin.parse("12/01/2026"), Zone::named("Berlin")), (None, None));
    }
}
