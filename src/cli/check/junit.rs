//! A check report as JUnit XML, with one test case for each workload, each object that was not
//! checked, each unreadable price, and each file with an error.

use serde::Serialize;

use crate::model::prose::printable;
use crate::views::check::{CheckReport, CheckResult, LocatedFinding, Strictness};

const DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8"?>"#;

/// The `testsuites` element, or the one `testsuite` inside it. Both carry the same counts.
#[derive(Default, Serialize)]
struct Suite {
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
enum CaseBody {
    Failure(Explanation),
    Error(Explanation),
    Skipped(Explanation),
    SystemOut(String),
}

#[derive(Serialize)]
struct Explanation {
    #[serde(rename = "@message")]
    message: String,
    #[serde(rename = "$text", skip_serializing_if = "String::is_empty")]
    details: String,
}

pub fn render(report: &CheckReport, strictness: Strictness) -> anyhow::Result<String> {
    let mut suite = Suite { name: Some("gpugate"), ..Suite::default() };
    let explanation =
        |message: &str| Explanation { message: xml_safe(message), details: String::new() };
    for result in &report.results {
        suite.add(
            &result.target.source,
            &result.target.to_string(),
            result_body(result, strictness),
        );
    }
    for target in &report.not_checked {
        let reason = explanation("gpugate does not judge this kind");
        let body = match strictness {
            Strictness::Strict => CaseBody::Failure(reason),
            Strictness::Normal => CaseBody::Skipped(reason),
        };
        suite.add(&target.source, &target.to_string(), Some(body));
    }
    for warning in &report.warnings {
        let body = match strictness {
            Strictness::Strict => CaseBody::Failure(explanation(&warning.to_string())),
            Strictness::Normal => CaseBody::SystemOut(xml_safe(&warning.to_string())),
        };
        suite.add(warning.file.as_deref().unwrap_or("cluster"), "prices", Some(body));
    }
    for error in &report.errors {
        suite.add(&error.file, "readable", Some(CaseBody::Error(explanation(&error.to_string()))));
    }

    let mut root = Suite { name: None, testsuite: Vec::new(), testcase: Vec::new(), ..suite };
    root.testsuite.push(suite);
    let xml = quick_xml::se::to_string_with_root("testsuites", &root)?;
    Ok(format!("{DECLARATION}\n{xml}\n"))
}

impl Suite {
    fn add(&mut self, class_name: &str, name: &str, body: Option<CaseBody>) {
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
}

fn result_body(result: &CheckResult, strictness: Strictness) -> Option<CaseBody> {
    let findings = result.findings.iter().map(|LocatedFinding { finding, file, line }| {
        format!("{file}:{line}: {:?} {}", finding.action, finding.line())
    });
    let skipped = result.skipped.iter().map(|skipped| {
        format!("{} was not fully checked, because it needs {}", skipped.rule, skipped.needs)
    });
    let details: String = findings.chain(skipped).map(|line| xml_safe(&line) + "\n").collect();
    if result.fails(strictness) {
        let codes: Vec<String> =
            result.findings.iter().map(|located| located.finding.code.to_string()).collect();
        Some(CaseBody::Failure(Explanation { message: codes.join(", "), details }))
    } else if details.is_empty() {
        None
    } else {
        Some(CaseBody::SystemOut(details))
    }
}

/// Replaces the characters that XML cannot hold even when escaped: control characters, U+FFFE and
/// U+FFFF.
fn xml_safe(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
