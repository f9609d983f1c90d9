//! What an unquoted YAML scalar means to Kubernetes, which reads YAML 1.1.

use serde_json::{Number, Value};

pub fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| {
        // Rust's parser also accepts `-inf` and `+nan`, which are strings in YAML.
        if !text.chars().all(|c| c.is_ascii_digit() || "+-.eE".contains(c)) {
            return None;
        }
        let float = text.parse::<f64>().ok()?;
        // kubectl sends 2.0 as 2, so it is valid where an integer is needed.
        integer(&float.to_string()).or_else(|| Number::from_f64(float))
    })
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let (radix, digits) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| {
            Some((radix, unsigned.strip_prefix(prefix).filter(|d| !d.is_empty())?))
        })
        .unwrap_or((10, &unsigned));
    // `from_str_radix` would accept a second sign.
    if digits.starts_with('+') {
        return None;
    }
    let size = u64::from_str_radix(digits, radix).ok()?;
    Number::from_i128(if text.starts_with('-') { -i128::from(size) } else { size.into() })
}
