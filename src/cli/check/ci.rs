//! A report for a CI system.

use std::fmt::Write;

use super::render;
use super::report::{Checked, Located, Report};
use crate::model::prose::printable;
use crate::policy::finding::Action;

/// Workflow commands, each of which GitHub shows at its file and line, and then the usual text.
pub fn github(report: &Report) -> String {
    let data = |text: &str| printable(text).replace('%', "%25");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let annotation = |level: &str, file: &str, line: Option<usize>, title: &str, message: &str| {
        let file = file.strip_prefix("./").unwrap_or(file);
        format!(
            "::{level} file={},line={},title={}::{}\n",
            property(file),
            line.unwrap_or(1),
            property(title),
            data(message)
        )
    };
    let errors = report
        .errors
        .iter()
        .map(|error| annotation("error", &error.file, error.line, "gpugate", &error.cause));
    let findings = report.results.iter().flat_map(|checked| &checked.findings).map(
        |Located { finding, file, line }| {
            let level = match finding.action {
                Action::Deny => "error",
                Action::Warn => "warning",
                Action::Audit | Action::Waived => "notice",
            };
            annotation(level, file, Some(*line), &finding.code.to_string(), &finding.line())
        },
    );
    // The text holds names from the files, and none of them may pass for a command.
    let token = format!("{:032x}", fastrand::u128(..));
    let annotations: String = errors.chain(findings).collect();
    format!("{annotations}::stop-commands::{token}\n{}::{token}::\n", render::text(report))
}

/// One test case for each workload, each object that was not checked, and each broken file.
pub fn junit(report: &Report, strict: bool) -> String {
    let case = |class: &str, name: &str, body: String| {
        format!(
            "    <testcase classname=\"{}\" name=\"{}\">{body}</testcase>\n",
            xml(class),
            xml(name)
        )
    };
    let (mut cases, mut failures) = (String::new(), 0);
    for checked in &report.results {
        let fails = !checked.allowed || (strict && checked.has_doubts());
        failures += usize::from(fails);
        cases +=
            &case(&checked.subject.source, &checked.subject.to_string(), outcome(checked, fails));
    }
    for subject in &report.not_checked {
        let tag = if strict { "failure" } else { "skipped" };
        cases += &case(
            &subject.source,
            &subject.to_string(),
            format!("<{tag} message=\"gpugate does not judge this kind\"/>"),
        );
    }
    for error in &report.errors {
        cases += &case(
            &error.file,
            "readable",
            format!("<error message=\"{}\"/>", xml(&error.to_string())),
        );
    }
    let (unchecked, errors) = (report.not_checked.len(), report.errors.len());
    let (failures, skipped) =
        if strict { (failures + unchecked, 0) } else { (failures, unchecked) };
    let tests = report.results.len() + unchecked + errors;
    let counts = format!(
        "tests=\"{tests}\" failures=\"{failures}\" errors=\"{errors}\" skipped=\"{skipped}\""
    );
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite name=\"gpugate\" {counts}>\n{cases}  </testsuite>\n</testsuites>\n"
    )
}

fn outcome(checked: &Checked, fails: bool) -> String {
    let mut lines = String::new();
    for Located { finding, file, line } in &checked.findings {
        let _ = writeln!(
            lines,
            "{}",
            xml(&format!("{file}:{line}: {:?} {}", finding.action, finding.line()))
        );
    }
    for skipped in &checked.skipped {
        let _ = writeln!(
            lines,
            "{}",
            xml(&format!("Skipped {} for want of {}", skipped.rule, skipped.needs))
        );
    }
    let codes: Vec<String> =
        checked.findings.iter().map(|located| located.finding.code.to_string()).collect();
    match (fails, lines.is_empty()) {
        (true, _) => format!("<failure message=\"{}\">{lines}</failure>", codes.join(", ")),
        (false, false) => format!("<system-out>{lines}</system-out>"),
        (false, true) => String::new(),
    }
}

/// XML has no way at all to write a control character, U+FFFE or U+FFFF.
fn xml(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
