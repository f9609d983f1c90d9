//! Typed reads from a JSON tree. Every error gives the path of the field.

use std::borrow::Cow;

use super::json::Json;
use super::labels::Labels;
use super::path::FieldPath;

/// A value that is not what Kubernetes would accept in its place.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field} {problem}")]
pub struct Malformed {
    pub field: FieldPath,
    pub problem: String,
}

/// The limit on the length of a list that a rule reads. The items of some lists are compared with
/// one another, so a long list would be slow.
const MAX_ITEMS: usize = 10_000;

pub type Read<T> = Result<T, Malformed>;

/// A position in the tree, which may hold no value. A field links to its parent, so that its path
/// is built only on request.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    value: &'a Json<'a>,
    origin: Origin<'a>,
}

impl serde::Serialize for Field<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

/// Where a field is in its object.
#[derive(Clone, Copy)]
enum Origin<'a> {
    Root,
    At(&'a FieldPath),
    Below(&'a Field<'a>, Step<'a>),
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Names(&'a str),
    Key(&'a str),
    Index(usize),
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Json<'a>) -> Self {
        Self { value, origin: Origin::Root }
    }

    /// Returns the field for a value that was taken from `path` in its object.
    pub fn located(value: &'a Json<'a>, path: &'a FieldPath) -> Self {
        Self { value, origin: Origin::At(path) }
    }

    /// Returns the field under these dot-separated names. If any of them is absent, the returned
    /// field is absent too.
    pub fn at(&'a self, names: &'a str) -> Read<Self> {
        let mut value = self.value;
        let mut walked: usize = 0;
        for name in names.split(['.']) {
            if !matches!(value, Json::Object(_) | Json::Null) {
                let parent = walked.checked_sub(1).and_then(|end| names.get(..end));
                let parent = parent.map_or(*self, |names| self.child(value, Step::Names(names)));
                return Err(parent.expected("a map"));
            }
            value = value.get(name).unwrap_or(&Json::Null);
            walked += name.len() + 1;
        }
        Ok(self.child(value, Step::Names(names)))
    }

    pub fn is_present(&self) -> bool {
        !matches!(self.value, Json::Null)
    }

    pub fn text(&self) -> Read<Option<&'a str>> {
        match self.value {
            Json::Null => Ok(None),
            Json::String(text) => Ok(Some(text)),
            _ => Err(self.expected("a string")),
        }
    }

    /// Returns the string under `names`, or an empty string if it is absent.
    pub fn string(&self, names: &str) -> Read<String> {
        Ok(self.at(names)?.text()?.unwrap_or_default().to_owned())
    }

    /// Returns a string or a number as text, because quantities are written both ways.
    pub fn scalar(&self) -> Read<Option<Cow<'a, str>>> {
        match self.value {
            Json::Number(number) => Ok(Some(number.to_string().into())),
            _ => Ok(self.text()?.map(Cow::Borrowed)),
        }
    }

    /// Returns the boolean under `names`, or false if it is absent.
    pub fn flag(&self, names: &str) -> Read<bool> {
        let field = self.at(names)?;
        match field.value {
            Json::Null => Ok(false),
            Json::Bool(flag) => Ok(*flag),
            _ => Err(field.expected("true or false")),
        }
    }

    /// Returns the whole number under `names`.
    pub fn count(&self, names: &str) -> Read<Option<u64>> {
        self.at(names)?.number()
    }

    pub fn number(&self) -> Read<Option<u64>> {
        match self.value {
            Json::Null => Ok(None),
            Json::Number(number) if number.is_u64() => Ok(number.as_u64()),
            _ => Err(self.expected("a whole number, 0 or more")),
        }
    }

    pub fn items(&'a self) -> Read<impl ExactSizeIterator<Item = Field<'a>>> {
        let items = match self.value {
            Json::Null => &[],
            Json::Array(items) if items.len() > MAX_ITEMS => {
                return Err(self.malformed("has more than 10,000 items"));
            }
            Json::Array(items) => items.as_slice(),
            _ => return Err(self.expected("a list")),
        };
        Ok(items.iter().enumerate().map(|(index, item)| self.child(item, Step::Index(index))))
    }

    pub fn members(&'a self) -> Read<impl Iterator<Item = (&'a str, Field<'a>)>> {
        let members = match self.value {
            Json::Null => &[],
            Json::Object(members) => members.as_slice(),
            _ => return Err(self.expected("a map")),
        };
        Ok(members.iter().map(|(key, value)| (key.as_ref(), self.child(value, Step::Key(key)))))
    }

    /// Visits every value under these keys and indexes. `*` matches every item of a list or a map.
    pub fn each(&self, steps: &[&str], visit: &mut dyn FnMut(&Field<'_>) -> Read<()>) -> Read<()> {
        match (steps, self.value) {
            (_, Json::Null) => Ok(()),
            ([], _) => visit(self),
            (["*", rest @ ..], Json::Array(_)) => {
                for item in self.items()? {
                    item.each(rest, visit)?;
                }
                Ok(())
            }
            (["*", rest @ ..], _) => {
                for (_, member) in self.members()? {
                    member.each(rest, visit)?;
                }
                Ok(())
            }
            ([key, rest @ ..], _) => self.key(key).each(rest, visit),
        }
    }

    /// Visits the members of every map at any depth. It goes into a member only if `visit` returns true.
    /// It stops where a path passes 256 bytes, so that each is cheap to copy. No operator reads that deep.
    pub fn walk(&self, visit: &mut impl FnMut(&str, &Field<'_>) -> bool) {
        self.walk_within(256, visit);
    }

    fn walk_within(&self, room: usize, visit: &mut impl FnMut(&str, &Field<'_>) -> bool) {
        match self.value {
            Json::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.child(item, Step::Index(index)).walk_within(room, visit);
                }
            }
            Json::Object(members) => {
                for (key, value) in members {
                    let member = self.child(value, Step::Key(key));
                    if visit(key, &member) && key.len() < room {
                        member.walk_within(room - key.len() - 1, visit);
                    }
                }
            }
            _ => {}
        }
    }

    /// Returns the field under one key or index. The key may contain any character, including dots.
    pub fn key(&'a self, key: &'a str) -> Self {
        self.child(self.value.get(key).unwrap_or(&Json::Null), Step::Key(key))
    }

    pub fn to_value(self) -> serde_json::Value {
        self.value.to_value()
    }

    pub fn to_whole_value(self) -> serde_json::Value {
        self.value.to_whole_value()
    }

    /// Reads each item of the list under `names`.
    pub fn list<T>(&self, names: &str, read: impl Fn(&Field<'_>) -> Read<T>) -> Read<Vec<T>> {
        let field = self.at(names)?;
        let items = field.items()?;
        // Allocate the exact size, because the leader keeps such lists for every Workload.
        let mut list = Vec::with_capacity(items.len());
        for item in items {
            list.push(read(&item)?);
        }
        Ok(list)
    }

    /// Returns the list of strings under `names`.
    pub fn strings(&self, names: &str) -> Read<Vec<String>> {
        self.list(names, |item| Ok(item.text()?.unwrap_or_default().to_owned()))
    }

    /// Returns the map of strings under `names`.
    pub fn labels(&self, names: &str) -> Read<Labels> {
        self.labels_where(names, |_| true)
    }

    /// Returns the entries of the map under `names` whose keys pass `keep`. The values of the other
    /// entries must still be strings.
    pub fn labels_where(&self, names: &str, keep: fn(&str) -> bool) -> Read<Labels> {
        let mut labels = Vec::new();
        for (key, value) in self.at(names)?.members()? {
            let value = value.text()?.unwrap_or_default();
            if keep(key) {
                labels.push((key.to_owned(), value.to_owned()));
            }
        }
        Ok(labels.into_iter().collect())
    }

    pub fn path(&self) -> FieldPath {
        let mut path = FieldPath::with_room();
        self.write_path(&mut path);
        path
    }

    fn write_path(&self, path: &mut FieldPath) {
        let (parent, step) = match self.origin {
            Origin::Root => return,
            Origin::At(start) => return path.append(start),
            Origin::Below(parent, step) => (parent, step),
        };
        parent.write_path(path);
        match step {
            Step::Names(names) => {
                for name in names.split(['.']) {
                    path.push(name);
                }
            }
            Step::Key(key) => path.push(key),
            Step::Index(index) => path.push(&index.to_string()),
        }
    }

    pub fn malformed(&self, problem: impl Into<String>) -> Malformed {
        Malformed { field: self.path(), problem: problem.into() }
    }

    fn child(&'a self, value: &'a Json<'a>, step: Step<'a>) -> Self {
        Self { value, origin: Origin::Below(self, step) }
    }

    /// Returns the error for a value that is not `wanted`, such as "a string".
    pub fn expected(&self, wanted: &str) -> Malformed {
        let found = match self.value {
            Json::Null => "nothing".to_owned(),
            Json::Bool(flag) => format!("the boolean {flag}"),
            Json::Number(number) => format!("the number {number}"),
            Json::String(_) => "a string".to_owned(),
            Json::Array(_) => "a list".to_owned(),
            Json::Object(_) | Json::Unread(_) => "a map".to_owned(),
        };
        // YAML reads `no`, `on` and `0123` as booleans and numbers, which surprises everyone once.
        let unquoted =
            wanted == "a string" && matches!(self.value, Json::Bool(_) | Json::Number(_));
        let hint = if unquoted { "; put it in quotes" } else { "" };
        self.malformed(format!("must be {wanted}, not {found}{hint}"))
    }
}
