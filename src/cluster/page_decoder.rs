//! Decoding one page of a list while it arrives.
//!
//! A page is limited to a number of objects, and each can have over a megabyte. So the objects are
//! handed over one at a time, and only the one that is still incomplete stays in memory.

use kube::core::ListMeta;
use serde::Deserialize;
use serde::de::{Error as _, IgnoredAny};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Error};

#[derive(Default)]
pub struct PageDecoder {
    /// The bytes that have arrived and are not decoded yet.
    pending: Vec<u8>,
    /// Decoding is tried again once `pending` has this length. It doubles, so that a long object is
    /// not scanned anew for each piece of it.
    wanted_length: usize,
    position: Position,
    metadata: ListMeta,
}

/// Where in the page's JSON the pending bytes begin.
#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    #[default]
    Start,
    AmongMembers,
    AmongItems,
    End,
}

impl PageDecoder {
    /// Takes the next bytes of the page, and calls `on_item` with the JSON of complete objects.
    pub fn push(&mut self, bytes: &[u8], on_item: &mut impl FnMut(&str)) -> Result<(), Error> {
        self.pending.extend_from_slice(bytes);
        if self.pending.len() < self.wanted_length { Ok(()) } else { self.decode(on_item) }
    }

    /// Hands over the last objects, and returns the page's metadata. Fails if the page was cut off.
    pub fn finish(mut self, on_item: &mut impl FnMut(&str)) -> Result<ListMeta, Error> {
        self.decode(on_item)?;
        match self.position {
            Position::End => Ok(self.metadata),
            _ => Err(Error::custom("it ends too early")),
        }
    }

    fn decode(&mut self, on_item: &mut impl FnMut(&str)) -> Result<(), Error> {
        let mut pending = std::mem::take(&mut self.pending);
        let mut rest = pending.as_slice();
        while let Some(after) = self.step(rest.trim_ascii_start(), on_item)? {
            rest = after;
        }
        pending.drain(..pending.len() - rest.len());
        (self.wanted_length, self.pending) = (pending.len() * 2, pending);
        Ok(())
    }

    /// Decodes one bracket, comma, member or item, and returns the bytes after it. Returns None if
    /// it has not arrived whole.
    fn step<'a>(
        &mut self,
        bytes: &'a [u8],
        on_item: &mut impl FnMut(&str),
    ) -> Result<Option<&'a [u8]>, Error> {
        use Position::{AmongItems, AmongMembers, End, Start};
        let Some((first, rest)) = bytes.split_first() else { return Ok(None) };
        self.position = match (self.position, first) {
            (Start, b'{') | (AmongMembers, b',') | (AmongItems, b']') => AmongMembers,
            (AmongItems, b',') => AmongItems,
            (AmongMembers, b'}') => End,
            (AmongMembers, _) => return self.member(bytes),
            (AmongItems, _) => {
                let Some((item, rest)) = next_value::<&RawValue>(bytes)? else { return Ok(None) };
                on_item(item.get());
                return Ok(Some(rest));
            }
            (Start | End, _) => return Err(Error::custom("it is not one JSON object")),
        };
        Ok(Some(rest))
    }

    /// Decodes one member of the page. Of `items`, it takes only the opening bracket.
    fn member<'a>(&mut self, bytes: &'a [u8]) -> Result<Option<&'a [u8]>, Error> {
        let Some((key, rest)) = next_value::<String>(bytes)? else { return Ok(None) };
        let value = rest.strip_prefix(b":").ok_or_else(|| Error::custom("a key has no colon"))?;
        Ok(match (key.as_str(), value.trim_ascii_start()) {
            ("items", [b'[', items @ ..]) => {
                self.position = Position::AmongItems;
                Some(items)
            }
            ("items", other) => next_value::<()>(other)?.map(|(_null, rest)| rest),
            ("metadata", _) => next_value(value)?.map(|(metadata, rest)| {
                self.metadata = metadata;
                rest
            }),
            _ => next_value::<IgnoredAny>(value)?.map(|(_, rest)| rest),
        })
    }
}

/// Decodes the first JSON value, and returns it with the bytes after it. A value counts as whole
/// only once something follows it, because a number could still go on.
fn next_value<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<Option<(T, &'a [u8])>, Error> {
    let mut values = Deserializer::from_slice(bytes).into_iter();
    match values.next() {
        Some(Ok(value)) => {
            let rest = bytes.get(values.byte_offset()..).unwrap_or_default().trim_ascii_start();
            Ok((!rest.is_empty()).then_some((value, rest)))
        }
        // serde_json calls a number that is cut after its sign, point or exponent invalid.
        Some(Err(error)) if !error.is_eof() && !ends_in_number(bytes) => Err(error),
        _ => Ok(None),
    }
}

fn ends_in_number(bytes: &[u8]) -> bool {
    matches!(bytes.last(), Some(b'-' | b'+' | b'.' | b'e' | b'E'))
}

/// Decodes a page that arrives in pieces of this size.
#[cfg(any(test, fuzzing))]
pub fn decode_in_pieces(page: &[u8], size: usize) -> Result<(Vec<String>, ListMeta), Error> {
    let (mut decoder, mut items) = (PageDecoder::default(), Vec::new());
    let mut on_item = |item: &str| items.push(item.to_owned());
    for piece in page.chunks(size) {
        decoder.push(piece, &mut on_item)?;
    }
    let metadata = decoder.finish(&mut on_item)?;
    Ok((items, metadata))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ITEMS: [&str; 3] =
        [r#"{"a":"],\"é","b":[-1.5e+3,null,true]}"#, "{}", r#"{"items":[{"c":"\u00e9"}]}"#];

    #[test]
    fn a_page_decodes_alike_wherever_it_is_cut() {
        let metadata = r#""metadata":{"continue":"next","remainingItemCount":12}"#;
        let (compact, spread) = (ITEMS.join(","), ITEMS.join(" ,\n "));
        for page in [
            format!(r#"{{"kind":"PodList","n":-12.5,{metadata},"items":[{compact}]}}"#),
            format!(" {{ \"items\" : [\n{spread} ] , \"kind\" : \"List\", {metadata} }}\n"),
        ] {
            for size in 1..=page.len() {
                let (items, metadata) = decode_in_pieces(page.as_bytes(), size).unwrap();
                assert_eq!(items, ITEMS);
                assert_eq!(metadata.continue_.as_deref(), Some("next"));
                assert_eq!(metadata.remaining_item_count, Some(12));
            }
        }
    }

    #[test]
    fn a_page_that_is_cut_off_or_is_no_list_fails() {
        let page = format!(r#"{{"metadata":{{}},"items":[{}]}}"#, ITEMS.join(","));
        for end in 0..page.len() {
            assert!(decode_in_pieces(&page.as_bytes()[..end], 7).is_err(), "{end}");
        }
        for page in ["<html>", r#"{"items":{}}"#, r#"{"items":[}]}"#, "{}{}"] {
            assert!(decode_in_pieces(page.as_bytes(), 7).is_err(), "{page}");
        }
        assert!(decode_in_pieces(br#"{"items":null}"#, 7).unwrap().0.is_empty());
    }

    #[test]
    fn only_about_one_object_is_kept_however_long_the_page() {
        let item = format!(r#"{{"text":"{}"}}"#, "x".repeat(10_000));
        let page = format!(r#"{{"items":[{}]}}"#, vec![item.as_str(); 200].join(","));
        let (mut decoder, mut count) = (PageDecoder::default(), 0);
        for piece in page.as_bytes().chunks(1000) {
            decoder.push(piece, &mut |_| count += 1).unwrap();
            assert!(decoder.pending.capacity() < 4 * item.len());
        }
        decoder.finish(&mut |_| count += 1).unwrap();
        assert_eq!(count, 200);
    }
}
