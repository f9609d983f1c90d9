//! Image references, resolved the way containerd resolves them.

use std::fmt;

const DOCKER_HUB: &str = "docker.io";

/// A reference with its implied parts filled in. The tag plays no part in any rule.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// The name as `host/path`, with the host in lower case.
    name: String,
    pub has_digest: bool,
}

impl Image {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.len() == 64 && is_hex(text) {
            return Err("it is a bare image ID, which names no registry");
        }
        let (named, digest) = text.split_once('@').map_or((text, None), |(n, d)| (n, Some(d)));
        if digest.is_some_and(|digest| !is_digest(digest)) {
            return Err("its digest is not sha256, sha384 or sha512 in lower-case hex");
        }
        let (host, rest) = match named.split_once('/') {
            Some((first, rest)) if looks_like_host(first) => (first, rest),
            _ => (DOCKER_HUB, named),
        };
        let (path, tag) = rest.split_once(':').map_or((rest, None), |(p, t)| (p, Some(t)));
        if tag.is_some_and(|tag| !is_tag(tag)) {
            return Err("its tag is not up to 128 letters, digits, dots, dashes and underscores");
        }
        check_path(path)?;
        let host = canonical_host(host)?;
        let library = if host == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        Ok(Self { name: [&host, "/", library, path].concat(), has_digest: digest.is_some() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns where the image comes from: its name without the last segment.
    pub fn source(&self) -> &str {
        self.name.rsplit_once('/').map_or(&self.name, |(source, _)| source)
    }
}

/// An entry of an allow list: a host, and any number of whole path segments.
#[derive(Clone, Debug, PartialEq)]
pub struct Registry(String);

impl Registry {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains("://") {
            return Err("it has a scheme; write the host and path alone");
        }
        if text.contains('*') {
            return Err("it has a wildcard; an entry already covers everything under it");
        }
        let text = text.trim_end_matches('/');
        let (first, path) = text.split_once('/').map_or((text, None), |(f, p)| (f, Some(p)));
        if path.is_some_and(|path| path.contains([':', '@'])) {
            return Err("it has a tag or digest; write the repository alone");
        }
        if !looks_like_host(first) {
            return Image::parse(text).map(|image| Self(image.name));
        }
        // `docker.io/acme` is an organisation here, so it does not get an image's `library/`.
        let host = canonical_host(first)?;
        match path {
            Some(path) => check_path(path).map(|()| Self(format!("{host}/{path}"))),
            None => Ok(Self(host)),
        }
    }

    pub fn holds(&self, image: &Image) -> bool {
        self.is_prefix_of(&image.name)
    }

    /// Returns whether this holds every image that `other` holds.
    pub fn includes(&self, other: &Self) -> bool {
        self.is_prefix_of(&other.0)
    }

    fn is_prefix_of(&self, name: &str) -> bool {
        name.strip_prefix(&self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Returns whether a reference's first segment is a host. A path cannot contain a capital letter,
/// so the runtime pulls `Foo/bar` from a host named `Foo`.
fn looks_like_host(first: &str) -> bool {
    first == "localhost" || first.contains(['.', ':']) || first.contains(char::is_uppercase)
}

fn canonical_host(text: &str) -> Result<String, &'static str> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    let is_label = |label: &str| {
        consists_of(label, |b| b.is_ascii_alphanumeric() || b == b'-')
            && label.trim_matches('-') == label
    };
    let valid = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ipv6) => consists_of(ipv6, |b| b.is_ascii_hexdigit() || b == b':'),
        None => host.split('.').all(is_label),
    };
    if !valid || port.is_some_and(|port| !consists_of(port, |b| b.is_ascii_digit())) {
        return Err("its registry is not a host name with an optional port");
    }
    let host = text.to_ascii_lowercase();
    Ok(if host == "index.docker.io" { DOCKER_HUB.to_owned() } else { host })
}

fn check_path(path: &str) -> Result<(), &'static str> {
    let alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |s: &str| matches!(s, "." | "_" | "__") || s.bytes().all(|b| b == b'-');
    let is_segment = |segment: &str| {
        segment.starts_with(alphanumeric)
            && segment.ends_with(alphanumeric)
            && segment.split(alphanumeric).all(is_separator)
    };
    if path.len() > 255 {
        Err("its repository is longer than 255 characters")
    } else if path.split('/').all(is_segment) {
        Ok(())
    } else {
        Err("its repository is not lower-case letters and digits joined by / . _ or -")
    }
}

fn is_tag(tag: &str) -> bool {
    tag.len() <= 128
        && !tag.starts_with(['.', '-'])
        && consists_of(tag, |b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
}

fn is_digest(digest: &str) -> bool {
    digest.split_once(':').is_some_and(|(algorithm, hex)| {
        matches!((algorithm, hex.len()), ("sha256", 64) | ("sha384", 96) | ("sha512", 128))
            && is_hex(hex)
    })
}

fn is_hex(text: &str) -> bool {
    consists_of(text, |b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

fn consists_of(text: &str, allowed: impl Fn(u8) -> bool) -> bool {
    !text.is_empty() && text.bytes().all(allowed)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn holds(entry: &str, image: &str) -> bool {
        Registry::parse(entry).unwrap().holds(&Image::parse(image).unwrap())
    }

    #[test]
    fn fills_in_what_the_runtime_would() {
        let cases = [
            ("ubuntu", "docker.io/library/ubuntu"),
            ("ubuntu:24.04", "docker.io/library/ubuntu"),
            ("docker.io/ubuntu", "docker.io/library/ubuntu"),
            ("rayproject/ray:2.52.0", "docker.io/rayproject/ray"),
            ("index.docker.io/library/python:3.12", "docker.io/library/python"),
            ("localhost/x", "localhost/x"),
            ("localhost:5000", "docker.io/library/localhost"),
            ("Foo/bar", "foo/bar"),
            ("GHCR.io/acme/x", "ghcr.io/acme/x"),
            ("[fd00::1]:5000/a__b/c--d", "[fd00::1]:5000/a__b/c--d"),
        ];
        for (text, name) in cases {
            assert_eq!(Image::parse(text).unwrap().name(), name);
        }
    }

    #[test]
    fn refuses_what_the_runtime_would() {
        let id = "a".repeat(64);
        let bad = ["", " x", "x ", "x:", "a//b", "a/../b", "ghcr.io/Acme/x", "x:ü", "x@sha256:ab"];
        for text in bad.into_iter().chain(["ghcr.io/acme@evil.io/x", "https://ghcr.io/x", &id]) {
            assert!(Image::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_entry_covers_whole_segments_only() {
        assert!(holds("docker.io/rayproject", "rayproject/ray"));
        assert!(holds("ubuntu", "ubuntu:24.04"));
        assert!(holds("localhost:5000", "localhost:5000/x"));
        assert!(!holds("ubuntu", "ubuntu/nginx"));
        assert!(!holds("docker.io", "Foo/bar"));
        assert!(!holds("ghcr.io", "ghcr.io:8443/x"));
        assert!(!holds("ghcr.io", "ghcr.io.evil.example/x"));
        assert!(!holds("ghcr.io/acme", "evil.example/ghcr.io/acme/x"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_longer_segment_is_another_place(
            host in r"[a-z]{1,8}\.[a-z]{2,3}(:[0-9]{2,4})?",
            org in "[a-z0-9]{1,8}",
            more in "[-._]?[a-z0-9]{1,5}",
            end in "(:[a-zA-Z0-9_][a-z0-9.-]{0,9})?(@sha256:[0-9a-f]{64})?",
            slash in "/?",
        ) {
            let entry = format!("{host}/{org}{slash}");
            let (inside, beside) = (format!("{host}/{org}/x{end}"), format!("{host}/{org}{more}/x{end}"));
            prop_assert!(holds(&entry, &inside));
            prop_assert!(!holds(&entry, &beside));
            prop_assert_eq!(Image::parse(&inside).unwrap().has_digest, end.contains('@'));
        }

        #[test]
        fn whatever_parses_lies_under_its_own_source(text in r"[a-z0-9A:/._@\[\]é-]{0,14}") {
            // A name without a dot counts as a host only if it has a capital letter, and parsing
            // lowers that letter.
            if let Ok(image) = Image::parse(&text) && !text.contains('A') {
                prop_assert_eq!(&Image::parse(image.name()).unwrap(), &image);
                prop_assert!(Registry::parse(image.source()).unwrap().holds(&image));
            }
        }
    }
}
