//! A check report as text.

use std::fmt::{self, Write};

use crate::cli::output::{BAD, BOLD, DIM, GOOD, WARN};
use crate::model::prose::{counted, joined, printable, quoted};
use crate::policy::finding::{Action, NEEDS_DRY_RUN, NEEDS_USER};
use crate::views::check::{CheckReport, CheckResult, CheckedObject, LocatedFinding};

pub fn render(report: &CheckReport) -> String {
    let mut out = String::new();
    // Writing to a String cannot fail.
    let _ = write_report(&mut out, report);
    out
}

fn write_report(out: &mut String, report: &CheckReport) -> fmt::Result {
    for result in &report.results {
        write_result(out, result)?;
    }
    for target in &report.not_checked {
        writeln!(
            out,
            "{}: {WARN}not checked{WARN:#}: gpugate does not judge this kind",
            heading(target)
        )?;
    }
    for warning in &report.warnings {
        writeln!(out, "{WARN}warning{WARN:#}: {}", printable(&warning.to_string()))?;
    }
    write_skipped(out, report)?;

    let (allowed, refused) = report.allowed_and_refused();
    let gap = if out.is_empty() { "" } else { "\n" };
    let total = counted(report.results.len(), "workload");
    write!(out, "{gap}{total}: {allowed} allowed, {refused} refused.")?;
    if !report.not_checked.is_empty() {
        write!(out, " {} not checked.", report.not_checked.len())?;
    }
    match report.passed_over.values().sum() {
        0 => {}
        others => write!(out, " {} passed over.", counted(others, "other object"))?,
    }
    if !report.errors.is_empty() {
        write!(out, " {BAD}{}.{BAD:#}", counted(report.errors.len(), "error"))?;
    }
    writeln!(out)
}

fn heading(target: &CheckedObject) -> String {
    format!("{}: {BOLD}{}{BOLD:#}", printable(&target.source), printable(&target.to_string()))
}

fn write_result(out: &mut String, result: &CheckResult) -> fmt::Result {
    let (style, word) = if result.allowed { (GOOD, "allowed") } else { (BAD, "refused") };
    let plural = if result.gpus.as_u64() == Some(1) { "" } else { "s" };
    write!(
        out,
        "{}: {style}{word}{style:#}{}, {} GPU{plural}",
        heading(&result.target),
        if result.update { " as an update" } else { "" },
        result.gpus
    )?;
    if result.allowed
        && let Some(queue) = &result.queue
    {
        write!(out, ", queue {}", printable(queue))?;
    }
    let basis = match (result.dry_run, result.policies.is_empty()) {
        (true, _) => ", by a dry run",
        _ if result.skipped.iter().any(|it| it.needs == NEEDS_DRY_RUN) => {
            ", by the allowance alone"
        }
        (false, true) => ", no policy applies",
        (false, false) => "",
    };
    writeln!(out, "{basis}")?;
    if result.allowed
        && let Some(estimate) = &result.estimate
    {
        writeln!(out, "  {DIM}estimate: {}{DIM:#}", printable(&estimate.to_string()))?;
    }
    if result.allowed && !result.steered_off.is_empty() {
        let flavors = printable(&joined(&result.steered_off, "and"));
        writeln!(out, "  {DIM}steered away from: {flavors}{DIM:#}")?;
    }
    for note in result.notes.iter().filter(|_| result.allowed) {
        writeln!(out, "  note: {}", printable(note))?;
    }
    for LocatedFinding { finding, file, line } in &result.findings {
        let (style, word) = match finding.action {
            Action::Deny => (BAD, "deny"),
            Action::Warn => (WARN, "warn"),
            Action::Audit => (DIM, "audit"),
            Action::Waived => (DIM, "waived"),
        };
        let (file, code, policy) = (printable(file), finding.code, finding.authority());
        writeln!(out, "  {file}:{line}: {style}{word} {code}{style:#} {DIM}({policy}){DIM:#}")?;
        for line in finding.lines() {
            writeln!(out, "    {line}")?;
        }
    }
    Ok(())
}

fn write_skipped(out: &mut String, report: &CheckReport) -> fmt::Result {
    for skipped in report.skipped_rules() {
        if skipped.needs == NEEDS_DRY_RUN {
            writeln!(
                out,
                "{WARN}skipped{WARN:#}: the budgets, and all rules that `gpugate balance` does not \
                 show, were not checked for the objects that you may not apply"
            )?;
            continue;
        }
        let (verb, need) =
            if skipped.rules.len() == 1 { ("was", "it needs") } else { ("were", "they need") };
        let hint = if skipped.needs == NEEDS_USER { ". Pass --as." } else { "" };
        writeln!(
            out,
            "{WARN}skipped{WARN:#}: {} of policy {} {verb} not fully checked, because {need} {}{hint}",
            joined(&skipped.rules, "and"),
            quoted(skipped.policy),
            printable(skipped.needs)
        )?;
    }
    Ok(())
}
