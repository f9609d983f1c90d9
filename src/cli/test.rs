//! `gpugate test`: runs PolicyTest suites.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::ExitStatus;
use super::junit::{CaseBody, Explanation, Suite};
use super::output::{self, BAD, BOLD, DIM, GOOD, WARN};
use crate::model::prose::{counted, printable};
use crate::policy::finding::NEEDS_USER;
use crate::views::policy_test::{CaseResult, Mismatch, TestReport};

#[derive(Args)]
pub struct Options {
    /// Files with a PolicyTest, or folders to search for them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Junit,
}

pub fn run(options: &Options) -> anyhow::Result<ExitStatus> {
    let report = TestReport::run(&options.paths);
    output::errors(&report.errors);
    match options.output {
        Format::Text => output::print(&text(&report))?,
        Format::Json => output::print_json(&report)?,
        Format::Junit => output::print(&junit(&report).into_xml()?)?,
    }
    Ok(if !report.errors.is_empty() {
        ExitStatus::CouldNotRun
    } else if report.failed > 0 {
        ExitStatus::Problem
    } else {
        ExitStatus::Success
    })
}

fn text(report: &TestReport) -> String {
    let mut lines = Vec::new();
    for cases in report.cases.chunk_by(|one, next| one.file == next.file) {
        lines.extend(cases.first().map(|case| format!("{BOLD}{}{BOLD:#}", printable(&case.file))));
        for case in cases {
            let name = printable(&case.name);
            if case.passed {
                let is_unjudged = case.results.iter().any(|result| result.policies.is_empty());
                let remark = if is_unjudged {
                    format!(" {WARN}(no policy applies){WARN:#}")
                } else {
                    String::new()
                };
                lines.push(format!("  {GOOD}ok{GOOD:#}    {name}{remark}"));
            } else {
                lines.push(format!("  {BAD}FAIL{BAD:#}  {name} {DIM}(line {}){DIM:#}", case.line));
                lines.extend(
                    explanation(case).iter().map(|line| format!("        {}", printable(line))),
                );
            }
        }
        let skipped =
            cases.iter().flat_map(|case| &case.results).flat_map(|result| &result.skipped);
        let others = skipped.filter(|it| !it.is_house_rule() && !it.is_whole_policy());
        for (rule, needs) in others.map(|it| (&it.rule, &it.needs)).collect::<BTreeSet<_>>() {
            let needs = printable(needs);
            lines.push(format!(
                "  {WARN}note{WARN:#}  {rule} was not fully checked, because it needs {needs}"
            ));
        }
    }
    let gap = if lines.is_empty() { "" } else { "\n" };
    let errors = match report.errors.len() {
        0 => String::new(),
        count => format!(" {BAD}{}.{BAD:#}", counted(count, "error")),
    };
    let TestReport { passed, failed, cases, .. } = report;
    lines.push(format!(
        "{gap}{}: {passed} passed, {failed} failed.{errors}\n",
        counted(cases.len(), "case")
    ));
    lines.join("\n")
}

/// Returns what was expected and what came, with the findings, for each workload that differs.
fn explanation(case: &CaseResult) -> Vec<String> {
    let mut lines = Vec::new();
    for result in &case.results {
        let workload = result.target.to_string();
        let mismatches: Vec<_> =
            case.mismatches.iter().filter(|it| it.workload == workload).collect();
        if mismatches.is_empty() {
            continue;
        }
        let no_policy =
            if result.policies.is_empty() { ", to which no policy applies" } else { "" };
        lines.push(format!("{workload}{no_policy}"));
        lines.extend(mismatches.into_iter().map(|it| format!("  {}", describe(it))));
        lines.extend(
            result
                .findings
                .iter()
                .map(|it| format!("  {:?} {}", it.finding.action, it.finding.line())),
        );
    }
    lines
}

fn describe(mismatch: &Mismatch) -> String {
    let Mismatch { field, expected, actual, .. } = mismatch;
    match *field {
        "skipped" if actual.to_string().contains(NEEDS_USER) => {
            format!("not run: {actual}. Set `as: USER` in the case.")
        }
        "skipped" => format!("not run: {actual}. Add that to a file under policies."),
        "message" => format!("message: expected one that contains {expected}, and none does"),
        _ => format!("{field}: expected {expected}, got {actual}"),
    }
}

fn junit(report: &TestReport) -> Suite {
    let mut suite = Suite::default();
    for case in &report.cases {
        let failure = case.mismatches.first().map(|first| {
            CaseBody::Failure(Explanation::with_lines(&describe(first), explanation(case)))
        });
        suite.add(&case.file, &case.name, failure);
    }
    suite.add_errors(&report.errors);
    suite
}
