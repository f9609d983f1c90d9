//! A reference to one of the objects that explain a wait, and finding such references in a message.

use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum ObjectKind {
    #[serde(rename = "GPUAdmissionPolicy")]
    Policy,
    #[serde(rename = "GPUPolicyException")]
    Exception,
    #[serde(rename = "GPUBudget")]
    Budget,
    Cap,
    LocalQueue,
    ClusterQueue,
    AdmissionCheck,
    Cohort,
    ResourceFlavor,
    Decision,
}

impl ObjectKind {
    pub const ALL: [Self; 10] = [
        Self::Policy,
        Self::Exception,
        Self::Budget,
        Self::Cap,
        Self::LocalQueue,
        Self::ClusterQueue,
        Self::AdmissionCheck,
        Self::Cohort,
        Self::ResourceFlavor,
        Self::Decision,
    ];

    /// Returns the word for the kind in a heading.
    pub fn title(self) -> &'static str {
        match self {
            Self::Policy => "Policy",
            Self::Exception => "Exception",
            Self::Budget => "Budget",
            Self::Cap => "Cap",
            Self::LocalQueue => "LocalQueue",
            Self::ClusterQueue => "ClusterQueue",
            Self::AdmissionCheck => "AdmissionCheck",
            Self::Cohort => "Cohort",
            Self::ResourceFlavor => "Flavor",
            Self::Decision => "Decision",
        }
    }

    pub fn named(self, name: &str) -> ObjectRef {
        ObjectRef { kind: self, name: name.to_owned() }
    }
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ObjectRef {
    /// The object's kind. A Cap is one entry of a policy's quota map.
    pub kind: ObjectKind,
    /// Its name. A LocalQueue's is namespace/name, and a cap's is policy/scope/name.
    pub name: String,
}

impl ObjectRef {
    pub fn local_queue(namespace: &str, name: &str) -> Self {
        ObjectKind::LocalQueue.named(&format!("{namespace}/{name}"))
    }

    /// Returns the name without a LocalQueue's namespace.
    pub fn short_name(&self) -> &str {
        let in_namespace =
            self.name.split_once('/').filter(|_| self.kind == ObjectKind::LocalQueue);
        in_namespace.map_or(&self.name, |(_, name)| name)
    }
}

/// An object that a message names.
#[derive(Debug, PartialEq)]
pub struct Mention {
    pub object: ObjectRef,
    /// The bytes of the message that hold the name.
    pub range: Range<usize>,
    /// Whether it is in quotes or is an id. Any other name may be just the next word of the sentence.
    pub is_certain: bool,
}

/// Returns each place where a message of gpugate or Kueue has the word for a kind and then a name.
/// A LocalQueue is taken to be in `namespace`.
pub fn mentions(message: &str, namespace: &str) -> Vec<Mention> {
    static PATTERN: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        let kinds = "policy|exception|budget|localqueue|clusterqueue|admissioncheck|cohort|flavor|decision|queue";
        Regex::new(&format!(r#"(?i:({kinds})) ("?)([a-z0-9](?:[-.a-z0-9]*[a-z0-9])?)"#))
    });
    let found = PATTERN.iter().flat_map(|pattern| pattern.captures_iter(message));
    let mention = |found: regex::Captures<'_>| {
        let (word, quote, name) = (found.get(1)?.as_str(), found.get(2)?, found.get(3)?);
        // A finding calls a LocalQueue a queue, and always quotes its name.
        let word = if word == "queue" && !quote.is_empty() { "LocalQueue" } else { word };
        let kind = ObjectKind::ALL.into_iter().find(|it| it.title().eq_ignore_ascii_case(word))?;
        let is_id = name.len() == 32 && name.as_str().bytes().all(|it| it.is_ascii_hexdigit());
        let object = match kind {
            ObjectKind::LocalQueue => ObjectRef::local_queue(namespace, name.as_str()),
            _ => kind.named(name.as_str()),
        };
        Some(Mention { object, range: name.range(), is_certain: !quote.is_empty() || is_id })
    };
    let mut all: Vec<Mention> = found.filter_map(mention).collect();
    let policy = all.iter().find(|it| it.is_certain && it.object.kind == ObjectKind::Policy);
    all.extend(policy.and_then(|policy| cap_of(&policy.object.name, message)));
    all.extend(suggested_flavors(message));
    all.sort_by_key(|mention| mention.range.start);
    all
}

/// Finds the flavors that a fix suggests, as in `Ask for l4 (nodeSelector …)`.
fn suggested_flavors(message: &str) -> impl Iterator<Item = Mention> {
    static PATTERN: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"([-.a-z0-9]+) \(nodeSelector "));
    let found = PATTERN.iter().flat_map(|pattern| pattern.captures_iter(message));
    found.filter_map(|it| it.get(1)).map(|name| Mention {
        object: ObjectKind::ResourceFlavor.named(name.as_str()),
        range: name.range(),
        is_certain: true,
    })
}

/// Finds a cap in a message that names it by its scope, as in `team "vision" has no room`.
fn cap_of(policy: &str, message: &str) -> Option<Mention> {
    static PATTERN: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        let cap = r#"((namespace|team|user) "([^"\\]+)"|the pool that unnamed (team|user)s share)"#;
        Regex::new(&format!("cap of {cap}|{cap} has no room"))
    });
    let found = PATTERN.as_ref().ok()?.captures(message)?;
    let mut groups = found.iter().skip(1).flatten();
    let (whole, scope, name) = (groups.next()?, groups.next()?, groups.next());
    let name = format!("{policy}/{}/{}", scope.as_str(), name.map_or("*", |it| it.as_str()));
    Some(Mention { object: ObjectKind::Cap.named(&name), range: whole.range(), is_certain: true })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_is_found_by_its_scope_and_its_policy() {
        let first = |message: &str| mentions(message, "ml").remove(0).object.name;
        assert_eq!(first("team \"a\" has no room for 2 GPUs (GPU policy \"p\")."), "p/team/a");
        assert_eq!(
            first("it waits for the cap of the pool that unnamed teams share (GPU policy \"p\")."),
            "p/team/*"
        );
    }

    #[test]
    fn a_findings_queue_and_the_flavors_of_its_fix_are_found() {
        let message = "It waits in its queue for queue \"gpu\". Ask for a100 (nodeSelector a: b) or l4 (nodeSelector a: c).";
        let names: Vec<String> =
            mentions(message, "ml").into_iter().map(|it| it.object.name).collect();
        assert_eq!(names, ["ml/gpu", "a100", "l4"]);
    }

    #[test]
    fn a_name_is_certain_only_in_quotes_or_as_an_id() {
        let message = "GPU budget \"a.b\" has no room in flavor l4, and LocalQueue gpu is stopped. The budget \
                       resets. (decision 0123456789abcdef0123456789abcdef)";
        let describe =
            |it: Mention| (it.object.kind, it.object.name, &message[it.range], it.is_certain);
        let found: Vec<_> = mentions(message, "ml").into_iter().map(describe).collect();
        let id = "0123456789abcdef0123456789abcdef";
        assert_eq!(
            found,
            [
                (ObjectKind::Budget, "a.b".into(), "a.b", true),
                (ObjectKind::ResourceFlavor, "l4".into(), "l4", false),
                (ObjectKind::LocalQueue, "ml/gpu".into(), "gpu", false),
                (ObjectKind::Budget, "resets".into(), "resets", false),
                (ObjectKind::Decision, id.into(), id, true),
            ]
        );
    }
}
