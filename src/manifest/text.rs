//! Decoding a file's bytes to text, and parsing that text as YAML or JSON.

use serde_json::Value;

use super::error::SyntaxError;
use super::lines::Lines;
use super::yaml::{self, Parsed};

/// Decodes as kubectl does: a byte order mark picks the encoding, and invalid bytes are replaced.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    if text.contains('\0') {
        let cause = "it has NUL bytes, so it is binary, UTF-32, or UTF-16 with no byte order mark";
        return Err(format!("{cause}; save it as UTF-8"));
    }
    // Files that were joined with `cat` each keep their own byte order mark.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

/// Parses every document in the text, and skips the empty ones.
pub fn parse(text: &str) -> Vec<Parsed> {
    if !text.trim_start().starts_with('{') {
        return yaml::parse(text, 1);
    }
    json_stream(text).unwrap_or_else(|error| {
        // YAML in flow style starts with a brace too. If that fails as well, report the JSON error.
        let as_yaml = yaml::parse(text, 1);
        if as_yaml.first().is_some_and(Result::is_ok) && !error.is_eof() {
            return as_yaml;
        }
        let cause = error.to_string();
        let cause = cause.split(" at line ").next().unwrap_or_default();
        vec![Err(SyntaxError::new(error.line(), format!("invalid JSON: {cause}")))]
    })
}

/// Parses any number of JSON values in a row, as `jq` prints them.
fn json_stream(text: &str) -> Result<Vec<Parsed>, serde_json::Error> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut found, mut start, mut line) = (Vec::new(), 0, 1);
    while let Some(value) = stream.next().transpose()? {
        let written = text.get(start..stream.byte_offset()).unwrap_or_default();
        // serde_json gives no line numbers. JSON is nearly YAML, so the YAML parser supplies them.
        let lines = yaml::parse(written, line).into_iter().next().and_then(Result::ok);
        found.push(Ok((value, lines.map_or(Lines::at(line), |(_, lines)| lines))));
        line += written.matches('\n').count();
        start = stream.byte_offset();
    }
    Ok(found)
}
