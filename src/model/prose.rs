//! Users' values inside our sentences.

use std::fmt::Display;

/// In quotes, with control characters escaped, and cut where it would drown the sentence.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(300) {
        Some((end, _)) => format!("{:?}…", text.get(..end).unwrap_or_default()),
        None => format!("{text:?}"),
    }
}

/// "a, b or c", with a long list cut short.
pub fn joined<T: Display>(items: impl IntoIterator<Item = T>, word: &str) -> String {
    const MAX: usize = 12;
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(MAX).map(|item| item.to_string()).collect();
    match items.count() {
        0 => {}
        more => shown.push(format!("{more} more")),
    }
    match shown.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} {word} {last}", rest.join(", ")),
        _ => shown.concat(),
    }
}

/// "1 way", "2 ways".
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

/// One word of a shell command, whatever it holds.
pub fn shell_word(text: &str) -> String {
    match !text.is_empty()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=,:".contains(c))
    {
        true => text.to_owned(),
        false => format!("'{}'", printable(text).replace('\'', r"'\''")),
    }
}
