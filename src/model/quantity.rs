//! Kubernetes quantities, read exactly.

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum QuantityError {
    #[error("is not a quantity")]
    Syntax,
    #[error("is negative")]
    Negative,
    #[error("is too large to count")]
    TooLarge,
}

/// Parses a quantity such as `1`, `"8"`, `2000m` or `1k`, and rounds it up to a whole number as
/// Kubernetes does.
pub fn whole(text: &str) -> Result<u64, QuantityError> {
    scaled(text, 0)
}

/// Parses a quantity into thousandths, the unit in which CPUs are counted.
pub fn milli(text: &str) -> Result<u64, QuantityError> {
    scaled(text, 3)
}

/// The billionths in one unit. No quantity is finer than that.
pub const NANOS: i128 = 1_000_000_000;

/// Parses a quantity into billionths. It may be negative.
pub fn nanos(text: &str) -> Result<i128, QuantityError> {
    let size = i128::try_from(magnitude(text, 9)?).map_err(|_| QuantityError::TooLarge)?;
    Ok(if text.starts_with('-') { -size } else { size })
}

fn scaled(text: &str, places: i128) -> Result<u64, QuantityError> {
    let text = text.trim();
    match magnitude(text, places)? {
        1.. if text.starts_with('-') => Err(QuantityError::Negative),
        size => u64::try_from(size).map_err(|_| QuantityError::TooLarge),
    }
}

/// Returns the quantity without its sign, times ten to the power of `places`, and rounded up.
fn magnitude(text: &str, places: i128) -> Result<u128, QuantityError> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (integer, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (integer.is_empty() && fraction.is_empty()) {
        return Err(QuantityError::Syntax);
    }
    let (tens, twos) = exponents(suffix).ok_or(QuantityError::Syntax)?;

    let fraction = fraction.trim_end_matches('0');
    let digits = integer
        .bytes()
        .chain(fraction.bytes())
        .try_fold(0_u128, |value, digit| value.checked_mul(10)?.checked_add((digit - b'0').into()));
    let mantissa = digits.and_then(|digits| digits.checked_mul(1 << twos));
    let mantissa = mantissa.ok_or(QuantityError::TooLarge)?;
    if mantissa == 0 {
        return Ok(0);
    }

    let tens = i128::from(tens) + places - fraction.len() as i128;
    let power = u32::try_from(tens.unsigned_abs()).ok().and_then(|n| 10_u128.checked_pow(n));
    let value = if tens < 0 {
        Some(power.map_or(1, |power| mantissa.div_ceil(power)))
    } else {
        power.and_then(|power| mantissa.checked_mul(power))
    };
    value.ok_or(QuantityError::TooLarge)
}

/// Returns the power of ten and the power of two that a suffix stands for.
fn exponents(suffix: &str) -> Option<(i64, u32)> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let find = |names: &[&str]| (0_u32..).zip(names).find(|(_, n)| **n == suffix).map(|(i, _)| i);
    find(&DECIMAL)
        .map(|index| (i64::from(index) * 3 - 9, 0))
        .or_else(|| find(&BINARY).map(|index| (0, (index + 1) * 10)))
        .or_else(|| Some((suffix.strip_prefix(['e', 'E'])?.parse().ok()?, 0)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn reads_every_form() {
        let cases = [
            ("8", 8),
            ("+8", 8),
            ("8.", 8),
            ("8000m", 8),
            ("0.008k", 8),
            ("80e-1", 8),
            ("1E3", 1000),
            ("1E", 1_000_000_000_000_000_000),
            ("0.5Ki", 512),
            ("500m", 1),
            ("1e-999", 1),
            ("-0", 0),
        ];
        for (text, want) in cases {
            assert_eq!(whole(text), Ok(want), "{text}");
        }
    }

    #[test]
    fn names_what_is_wrong() {
        for text in ["", "Gi", "1K", "1 k", "1.2.3", "0x8", "eight", "1e", "1e1.5", "٨"] {
            assert_eq!(whole(text), Err(QuantityError::Syntax), "{text}");
        }
        assert_eq!(whole("-1"), Err(QuantityError::Negative));
        assert_eq!(whole("1e30"), Err(QuantityError::TooLarge));
        assert_eq!(whole("16Ei"), Err(QuantityError::TooLarge));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_spelling_of_a_number_agrees(n in 0_u64..1_000_000_000) {
            let thousands = format!("{}.{:03}k", n / 1000, n % 1000);
            for text in [n.to_string(), format!("{n}000m"), format!("{n}00e-2"), thousands] {
                prop_assert_eq!(whole(&text), Ok(n));
            }
            prop_assert_eq!(whole(&format!("{n}Mi")), Ok(n << 20));
            prop_assert_eq!(whole(&format!("{n}m")), Ok(n.div_ceil(1000)));
        }

        #[test]
        fn only_a_zero_reads_as_zero(text in "[-+]?[0-9.]{0,45}([numkMGTPE]i?|e-?[0-9]{1,20})?") {
            if let Ok(value) = whole(&text) {
                let mut digits = text.chars().take_while(|c| !c.is_alphabetic());
                prop_assert_eq!(value > 0, digits.any(|c| ('1'..='9').contains(&c)));
            }
        }
    }
}
