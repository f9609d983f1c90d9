//! A check report as JUnit XML, with one test case for each workload, each object that was not
//! checked, each unreadable price, and each file with an error.

use crate::cli::junit::{CaseBody, Explanation, Suite, xml_lines, xml_safe};
use crate::views::check::{CheckReport, CheckResult, LocatedFinding, Strictness};

pub fn render(report: &CheckReport, strictness: Strictness) -> anyhow::Result<String> {
    let mut suite = Suite::default();
    for result in &report.results {
        suite.add(
            &result.target.source,
            &result.target.to_string(),
            result_body(result, strictness),
        );
    }
    for target in &report.not_checked {
        let reason = Explanation::new("gpugate does not judge this kind");
        let body = match strictness {
            Strictness::Strict => CaseBody::Failure(reason),
            Strictness::Normal => CaseBody::Skipped(reason),
        };
        suite.add(&target.source, &target.to_string(), Some(body));
    }
    for warning in &report.warnings {
        let body = match strictness {
            Strictness::Strict => CaseBody::Failure(Explanation::new(&warning.to_string())),
            Strictness::Normal => CaseBody::SystemOut(xml_safe(&warning.to_string())),
        };
        suite.add(warning.file.as_deref().unwrap_or("cluster"), "prices", Some(body));
    }
    suite.add_errors(&report.errors);
    suite.into_xml()
}

fn result_body(result: &CheckResult, strictness: Strictness) -> Option<CaseBody> {
    let findings = result.findings.iter().map(|LocatedFinding { finding, file, line }| {
        format!("{file}:{line}: {:?} {}", finding.action, finding.line())
    });
    let skipped = result.skipped.iter().map(|skipped| {
        format!("{} was not fully checked, because it needs {}", skipped.rule, skipped.needs)
    });
    let details: Vec<String> = findings.chain(skipped).collect();
    if result.fails(strictness) {
        let codes: Vec<String> = result
            .findings
            .iter()
            .map(|located| located.finding.code.with_rule(located.finding.rule_name()))
            .collect();
        Some(CaseBody::Failure(Explanation::with_lines(&codes.join(", "), details)))
    } else if details.is_empty() {
        None
    } else {
        Some(CaseBody::SystemOut(xml_lines(&details)))
    }
}
