//! A check report for GitHub Actions.

use super::text;
use crate::model::prose::printable;
use crate::policy::finding::Action;
use crate::views::check::{CheckReport, LocatedFinding};

/// Renders a workflow command for each error and finding, which GitHub shows at its file and line,
/// and then the usual text.
pub fn render(report: &CheckReport) -> String {
    let mut commands = String::new();
    for error in &report.errors {
        commands +=
            &command("error", &error.file, error.line.unwrap_or(1), "gpugate", &error.cause);
    }
    for warning in &report.warnings {
        if let Some((file, line)) = warning.file.as_ref().zip(warning.line) {
            commands += &command("warning", file, line, "gpugate", &warning.message);
        }
    }
    for LocatedFinding { finding, file, line } in
        report.results.iter().flat_map(|result| &result.findings)
    {
        let level = match finding.action {
            Action::Deny => "error",
            Action::Warn => "warning",
            Action::Audit | Action::Waived => "notice",
        };
        commands += &command(level, file, *line, &finding.code.to_string(), &finding.line());
    }
    // The text holds names from the files, so commands are turned off while it is printed.
    let token = hex::encode(fastrand::u128(..).to_be_bytes());
    format!("{commands}::stop-commands::{token}\n{}::{token}::\n", text::render(report))
}

fn command(level: &str, file: &str, line: usize, title: &str, message: &str) -> String {
    let file = escape_property(file.strip_prefix("./").unwrap_or(file));
    let (title, message) = (escape_property(title), escape_data(message));
    format!("::{level} file={file},line={line},title={title}::{message}\n")
}

fn escape_data(text: &str) -> String {
    printable(text).replace('%', "%25")
}

fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}
