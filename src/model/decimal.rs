//! Converts between decimal text and scaled integers, without using floating point.

/// Returns the number × 10^`places`, so `parse("2.50", 6)` is 2,500,000. Returns None for a sign,
/// an exponent, more than `places` decimals, or a value that is too large.
pub fn parse(text: &str, places: u32) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = || whole.chars().chain(fraction.trim_end_matches('0').chars());
    let decimals = u32::try_from(fraction.trim_end_matches('0').len()).ok()?;
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let value = digits().try_fold(0_u64, |value, digit| {
        value.checked_mul(10)?.checked_add(digit.to_digit(10)?.into())
    })?;
    value.checked_mul(10_u64.pow(places.checked_sub(decimals)?))
}

/// Formats `value` / `unit`, rounded to `max_places` decimals. Trailing zeros are dropped, down to
/// `min_places` decimals.
pub fn format(value: u128, unit: u128, min_places: usize, max_places: u32) -> String {
    let scale = 10_u128.pow(max_places);
    let rounded = (value % unit * scale + unit / 2) / unit;
    let whole = value / unit + rounded / scale;
    let fraction = format!("{:01$}", rounded % scale, max_places as usize);
    let fraction = format!("{:0<min_places$}", fraction.trim_end_matches('0'));
    if fraction.is_empty() { whole.to_string() } else { format!("{whole}.{fraction}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_exactly_or_not_at_all() {
        for (text, want) in [("2.50", 2_500), ("7", 7_000), (".5", 500), ("0.00100", 1)] {
            assert_eq!(parse(text, 3), Some(want), "{text}");
        }
        for text in ["", ".", "-1", "+1", "1e3", "1,5", "0.0001", "1.2.3", "99999999999999999999"] {
            assert_eq!(parse(text, 3), None, "{text}");
        }
    }

    #[test]
    fn rounds_for_display() {
        assert_eq!(format(120, 840, 0, 3), "0.143");
        assert_eq!(format(1680, 840, 0, 3), "2");
        assert_eq!(format(19_999, 10_000, 2, 2), "2.00");
    }
}
