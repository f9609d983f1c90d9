//! Helpers that put users' values into messages.

use std::fmt::Display;

/// Returns the text in quotes, with control characters escaped. Long text is cut short, so that the
/// message around it stays readable.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(300) {
        Some((end, _)) => format!("{:?}…", text.get(..end).unwrap_or_default()),
        None => format!("{text:?}"),
    }
}

/// Returns at most `max` characters of the text. The last is `…` if the text is longer.
pub fn cut(text: &str, max: usize) -> String {
    if text.chars().nth(max).is_none() {
        return text.to_owned();
    }
    text.chars().take(max.saturating_sub(1)).chain(['…']).collect()
}

/// Joins items as in "a, b or c", where `conjunction` is "or". A long list is cut short.
pub fn joined<T: Display>(items: impl IntoIterator<Item = T>, conjunction: &str) -> String {
    const MAX: usize = 12;
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(MAX).map(|item| item.to_string()).collect();
    let more = items.count();
    if more > 0 {
        shown.push(format!("{more} more"));
    }
    match shown.split_last() {
        Some((last, rest)) if !rest.is_empty() => {
            format!("{} {conjunction} {last}", rest.join(", "))
        }
        _ => shown.concat(),
    }
}

/// Capitalises a message and ends it with a full stop.
pub fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches('.').chars();
    match letters.next() {
        Some(first) => format!("{}{}.", first.to_uppercase(), letters.as_str()),
        None => String::new(),
    }
}

/// Returns the count with its noun: "1 way", "2 ways".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Escapes what could move a terminal's cursor or start another log line.
pub fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    if text.contains(char::is_control) {
        text.chars().map(escape).collect()
    } else {
        text.to_owned()
    }
}

/// Returns the text as one word of a shell command, in quotes if it needs them.
pub fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=,:".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", printable(text).replace('\'', r"'\''")) }
}
