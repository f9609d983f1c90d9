//! JUnit XML, which CI systems show as a list of tests.

use serde::Serialize;

use crate::manifest::ManifestError;
use crate::model::prose::printable;

const DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8"?>"#;

/// The `testsuites` element, or the one `testsuite` inside it. Both carry the same counts.
#[derive(Default, Serialize)]
pub struct Suite {
    #[serde(rename = "@name", skip_serializing_if = "Option::is_none")]
    name: Option<&'static str>,
    #[serde(rename = "@tests")]
    tests: usize,
    #[serde(rename = "@failures")]
    failures: usize,
    #[serde(rename = "@errors")]
    errors: usize,
    #[serde(rename = "@skipped")]
    skipped: usize,
    testsuite: Vec<Suite>,
    testcase: Vec<TestCase>,
}

#[derive(Serialize)]
struct TestCase {
    #[serde(rename = "@classname")]
    class_name: String,
    #[serde(rename = "@name")]
    name: String,
    /// A case that passes silently has no child element.
    #[serde(rename = "$value", skip_serializing_if = "Option::is_none")]
    body: Option<CaseBody>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CaseBody {
    Failure(Explanation),
    Error(Explanation),
    Skipped(Explanation),
    SystemOut(String),
}

#[derive(Serialize)]
pub struct Explanation {
    #[serde(rename = "@message")]
    message: String,
    #[serde(rename = "$text", skip_serializing_if = "String::is_empty")]
    details: String,
}

impl Suite {
    pub fn add(&mut self, class_name: &str, name: &str, body: Option<CaseBody>) {
        self.tests += 1;
        match body {
            Some(CaseBody::Failure(_)) => self.failures += 1,
            Some(CaseBody::Error(_)) => self.errors += 1,
            Some(CaseBody::Skipped(_)) => self.skipped += 1,
            Some(CaseBody::SystemOut(_)) | None => {}
        }
        self.testcase.push(TestCase {
            class_name: xml_safe(class_name),
            name: xml_safe(name),
            body,
        });
    }

    pub fn add_errors(&mut self, errors: &[ManifestError]) {
        for error in errors {
            self.add(
                &error.file,
                "readable",
                Some(CaseBody::Error(Explanation::new(&error.to_string()))),
            );
        }
    }

    pub fn into_xml(self) -> anyhow::Result<String> {
        let mut root = Self { name: None, testsuite: Vec::new(), testcase: Vec::new(), ..self };
        root.testsuite.push(Self { name: Some("gpugate"), ..self });
        let xml = quick_xml::se::to_string_with_root("testsuites", &root)?;
        Ok(format!("{DECLARATION}\n{xml}\n"))
    }
}

impl Explanation {
    pub fn new(message: &str) -> Self {
        Self::with_lines(message, Vec::new())
    }

    pub fn with_lines(message: &str, lines: Vec<String>) -> Self {
        Self { message: xml_safe(message), details: xml_lines(&lines) }
    }
}

pub fn xml_lines(lines: &[String]) -> String {
    lines.iter().map(|line| xml_safe(line) + "\n").collect()
}

/// Replaces the characters that XML cannot hold even when escaped: control characters, U+FFFE and
/// U+FFFF.
pub fn xml_safe(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
