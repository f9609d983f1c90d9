//! From a file's bytes to its documents, whatever saved it.

use serde_json::Value;

use super::lines::Lines;
use super::yaml;

/// A document and its lines, or a line and what is wrong there.
pub type Parsed = Result<(Value, Lines), (usize, String)>;

/// As kubectl does: a byte order mark picks the encoding, and bytes that are not UTF-8 are replaced.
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
    // Files joined with `cat` keep a mark each.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

/// The documents that are not empty.
pub fn parse(text: &str) -> Vec<Parsed> {
    if !text.trim_start().starts_with('{') {
        return yaml::parse(text, 1);
    }
    json_stream(text).unwrap_or_else(|error| {
        // YAML in flow style starts with a brace too. If it is neither, it was meant as JSON.
        let as_yaml = yaml::parse(text, 1);
        if as_yaml.first().is_some_and(Result::is_ok) && !error.is_eof() {
            return as_yaml;
        }
        let cause = error.to_string();
        let cause = cause.split(" at line ").next().unwrap_or_default();
        vec![Err((error.line(), format!("invalid JSON: {cause}")))]
    })
}

/// Any number of JSON values in a row, as `jq` prints them.
fn json_stream(text: &str) -> Result<Vec<Parsed>, serde_json::Error> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut found, mut start, mut line) = (Vec::new(), 0, 1);
    while let Some(value) = stream.next().transpose()? {
        let written = text.get(start..stream.byte_offset()).unwrap_or_default();
        // JSON is YAML closely enough for that parser to say where things are.
        let lines = yaml::parse(written, line).into_iter().next().and_then(Result::ok);
        found.push(Ok((value, lines.map_or(Lines::at(line), |(_, lines)| lines))));
        line += written.matches('\n').count();
        start = stream.byte_offset();
    }
    Ok(found)
}
