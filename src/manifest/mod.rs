//! Kubernetes objects from files, read as kubectl reads them, each knowing its lines.

mod files;
mod lines;
pub mod load;
mod scalar;
mod text;
mod yaml;

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use self::lines::Lines;
pub use self::text::decode;
use crate::model::field::Malformed;
use crate::model::kinds::group_of;
use crate::model::path::FieldPath;
use crate::model::prose::printable;

/// A file that cannot be used, and why.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ManifestError {
    pub file: String,
    pub line: Option<usize>,
    pub cause: String,
}

impl fmt::Display for ManifestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        f.write_str(&printable(&format!("{}{line}: {}", self.file, self.cause)))
    }
}

impl std::error::Error for ManifestError {}

#[derive(Debug)]
pub struct Document {
    pub file: String,
    pub value: Value,
    lines: Lines,
}

impl Document {
    pub fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    pub fn group(&self) -> &str {
        group_of(self.text("/apiVersion"))
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn namespace_or<'a>(&'a self, default: &'a str) -> &'a str {
        Some(self.text("/metadata/namespace")).filter(|name| !name.is_empty()).unwrap_or(default)
    }

    /// `file:line`, where the object starts.
    pub fn source(&self) -> String {
        format!("{}:{}", self.file, self.lines.line)
    }

    /// The field's line or, for one that is absent, that of the nearest thing above it.
    pub fn line_of(&self, field: &FieldPath) -> usize {
        self.lines.find(field)
    }

    pub fn error_at(&self, malformed: &Malformed) -> ManifestError {
        let line = Some(self.line_of(&malformed.field));
        ManifestError {
            file: self.file.clone(),
            line,
            cause: malformed.to_string().trim_start().to_owned(),
        }
    }

    /// The object itself or, for a List, its items.
    fn unpack(mut self, found: &mut Vec<Result<Self, ManifestError>>) {
        let fail = |cause: &str| ManifestError {
            file: self.file.clone(),
            line: Some(self.lines.line),
            cause: cause.into(),
        };
        if !self.value.is_object() {
            return found.push(Err(fail(
                "this is not a Kubernetes object, which is a map with apiVersion and kind",
            )));
        }
        if let Some(key) =
            ["kind", "apiVersion"].iter().find(|key| self.text(&format!("/{key}")).is_empty())
        {
            return found.push(Err(fail(&format!("this object has no {key}"))));
        }
        // The items of a typed list, such as JobList, leave their kind to it.
        let inherited = [
            ("kind", self.kind().strip_suffix("List").unwrap_or_default().to_owned()),
            ("apiVersion", self.text("/apiVersion").to_owned()),
        ];
        let Some(items) = self.value.get_mut("items").and_then(Value::as_array_mut) else {
            return found.push(Ok(self));
        };
        let lines = self.lines.items("items");
        for (mut value, lines) in std::mem::take(items).into_iter().zip(lines) {
            if let Some(object) =
                value.as_object_mut().filter(|object| !object.contains_key("kind"))
            {
                object.extend(
                    inherited.iter().map(|(key, text)| (key.to_string(), text.as_str().into())),
                );
            }
            Self { file: self.file.clone(), value, lines }.unpack(found);
        }
    }
}

/// Every object in these files and folders, in order; `-` is standard input. One broken file or
/// document does not hide the others.
pub fn read(paths: &[PathBuf]) -> Vec<Result<Document, ManifestError>> {
    let mut found = Vec::new();
    for file in paths.iter().flat_map(|path| files::under(path)) {
        for document in file.map_or_else(|broken| vec![Err(broken)], |file| documents(&file)) {
            match document {
                Ok(document) => document.unpack(&mut found),
                Err(broken) => found.push(Err(broken)),
            }
        }
    }
    found
}

/// The bytes of every file under these paths, to notice a change by. None for a pipe, which can be
/// read only once.
pub fn contents(paths: &[PathBuf]) -> Option<Vec<Option<Vec<u8>>>> {
    let is_pipe = |path: &PathBuf| {
        path.as_os_str() == "-" || (path.exists() && !path.is_file() && !path.is_dir())
    };
    let files = paths.iter().flat_map(|path| files::under(path));
    (!paths.iter().any(is_pipe)).then(|| files.map(|file| files::bytes(&file.ok()?).ok()).collect())
}

/// The first document in some text.
pub fn parse_one(text: &str) -> Result<Value, String> {
    let first = text::parse(text).into_iter().next().transpose();
    let first = first.map_err(|(line, cause)| format!("line {line}: {cause}"))?;
    Ok(first.map_or_else(|| serde_json::json!({}), |(value, _)| value))
}

/// A file that holds at most one document of any shape.
pub fn read_one(path: &Path) -> Result<Option<Document>, ManifestError> {
    let mut all = documents(path).into_iter().collect::<Result<Vec<_>, _>>()?.into_iter();
    match (all.next(), all.next()) {
        (_, Some(extra)) => {
            let problem = "this is a second document, and the file may hold only one".to_owned();
            Err(extra.error_at(&Malformed { field: FieldPath::default(), problem }))
        }
        (first, None) => Ok(first),
    }
}

fn documents(path: &Path) -> Vec<Result<Document, ManifestError>> {
    let file = files::name(path);
    let text = match files::bytes(path).and_then(|bytes| text::decode(&bytes)) {
        Ok(text) => text,
        Err(cause) => return vec![Err(ManifestError { file, line: None, cause })],
    };
    let to_document = |parsed: Result<(Value, Lines), (usize, String)>| match parsed {
        Ok((value, lines)) => Ok(Document { file: file.clone(), value, lines }),
        Err((line, cause)) => Err(ManifestError { file: file.clone(), line: Some(line), cause }),
    };
    text::parse(&text).into_iter().map(to_document).collect()
}
