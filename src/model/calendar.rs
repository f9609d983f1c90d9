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

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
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
        self.fiscal_window(period, 1, time)
    }

    /// As [`Self::window`], with quarters and years that count from the month `year_starts_in`.
    pub fn fiscal_window(&self, period: Period, year_starts_in: i8, time: Time) -> Window {
        let find = || {
            let (first, length) = first_day_and_length(period, year_starts_in, self.date(time))?;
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
        find().unwrap_or(Window::ALL)
    }

    /// Returns the month of `time`, as in "2026-12".
    pub fn month(&self, time: Time) -> String {
        self.date(time).strftime("%Y-%m").to_string()
    }

    /// Cuts the window wherever a period ends.
    pub fn cut(&self, period: Period, mut rest: Window) -> impl Iterator<Item = Window> + use<> {
        let zone = self.clone();
        std::iter::from_fn(move || {
            let part =
                (!rest.is_empty()).then(|| zone.window(period, rest.start).intersect(rest))?;
            rest.start = part.end;
            Some(part)
        })
    }

    /// Returns the first moment of a day, even if daylight saving skips that day's midnight.
    fn start_of_day(&self, date: Date) -> Option<Time> {
        self.0.to_timestamp(date.into()).ok().map(Time::from)
    }
}

fn first_day_and_length(period: Period, year_starts_in: i8, date: Date) -> Option<(Date, Span)> {
    let of_months = |length: i8| {
        let elapsed = (date.month() - year_starts_in).rem_euclid(length);
        Some((date.first_of_month().checked_sub(elapsed.months()).ok()?, length.months()))
    };
    Some(match period {
        Period::Daily => (date, 1.day()),
        Period::Weekly => {
            (date.checked_sub(date.weekday().to_monday_zero_offset().days()).ok()?, 1.week())
        }
        Period::Monthly => (date.first_of_month(), 1.month()),
        Period::Quarterly => of_months(3)?,
        Period::Yearly => of_months(12)?,
        Period::Once => return None,
    })
}

impl Window {
    pub const ALL: Self = Self { start: Time(i64::MIN), end: Time::NEVER };

    /// Returns the window from `start` that still holds the second `last`, and so an adjustment
    /// that has only just been applied.
    pub fn through(start: Time, last: Time) -> Self {
        Self { start, end: last.max(start).plus(Seconds(1)) }
    }

    pub fn contains(self, time: Time) -> bool {
        self.start <= time && time < self.end
    }

    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    /// Returns the shortest window that holds both.
    pub fn spanning(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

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
    fn a_fiscal_year_moves_the_quarters_too() {
        let window = |period, time| {
            let window = Zone::UTC.fiscal_window(period, 8, Time::parse(time).unwrap());
            [window.start, window.end].map(|time| Zone::UTC.month(time))
        };
        assert_eq!(window(Period::Yearly, "2027-07-31T23:59:59Z"), ["2026-08", "2027-08"]);
        assert_eq!(window(Period::Yearly, "2027-08-01T00:00:00Z"), ["2027-08", "2028-08"]);
        assert_eq!(window(Period::Quarterly, "2027-01-15T00:00:00Z"), ["2026-11", "2027-02"]);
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
