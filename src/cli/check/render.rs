//! A report as text.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use super::report::{Checked, Estimate, Located, Report, Subject};
use crate::cli::output::{BAD, BOLD, DIM, GOOD, WARN};
use crate::model::prose::{counted, joined, printable, quoted};
use crate::policy::finding::Action;

pub fn text(report: &Report) -> String {
    let mut out = String::new();
    // Writing to a String cannot fail.
    let _ = write_report(&mut out, report);
    out
}

fn write_report(out: &mut String, report: &Report) -> fmt::Result {
    for checked in &report.results {
        write_result(out, checked)?;
    }
    for subject in &report.not_checked {
        writeln!(
            out,
            "{}: {WARN}not checked{WARN:#}: gpugate does not judge this kind",
            heading(subject)
        )?;
    }
    write_skipped(out, report)?;

    let refused = report.results.iter().filter(|checked| !checked.allowed).count();
    let total = report.results.len();
    let gap = if out.is_empty() { "" } else { "\n" };
    write!(
        out,
        "{gap}{}: {} allowed, {refused} refused.",
        counted(total, "workload"),
        total - refused
    )?;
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

fn heading(subject: &Subject) -> String {
    format!("{}: {BOLD}{}{BOLD:#}", printable(&subject.source), printable(&subject.to_string()))
}

fn write_result(out: &mut String, checked: &Checked) -> fmt::Result {
    let (style, word) = if checked.allowed { (GOOD, "allowed") } else { (BAD, "refused") };
    let plural = if checked.gpus.as_u64() == Some(1) { "" } else { "s" };
    write!(
        out,
        "{}: {style}{word}{style:#}, {} GPU{plural}",
        heading(&checked.subject),
        checked.gpus
    )?;
    if let Some(queue) = checked.queue.as_ref().filter(|_| checked.allowed) {
        write!(out, ", queue {}", printable(queue))?;
    }
    writeln!(out, "{}", if checked.policies.is_empty() { ", no policy applies" } else { "" })?;
    if let Some(estimate) = checked.estimate.as_ref().filter(|_| checked.allowed) {
        writeln!(out, "  {DIM}estimate: {}{DIM:#}", describe(estimate))?;
    }
    for Located { finding, file, line } in &checked.findings {
        let (style, word) = match finding.action {
            Action::Deny => (BAD, "deny"),
            Action::Warn => (WARN, "warn"),
            Action::Audit => (DIM, "audit"),
            Action::Waived => (DIM, "waived"),
        };
        let (file, code, policy) = (printable(file), finding.code, finding.authority());
        writeln!(out, "  {file}:{line}: {style}{word} {code}{style:#} {DIM}({policy}){DIM:#}")?;
        finding.lines().iter().try_for_each(|line| writeln!(out, "    {line}"))?;
    }
    Ok(())
}

fn describe(estimate: &Estimate) -> String {
    let Estimate { run_time_seconds, gpu_hours, min_cost, max_cost, currency } = estimate;
    let cost = match min_cost.as_ref().zip(max_cost.as_ref()) {
        Some((least, most)) if least == most => format!(", {least} {currency}"),
        Some((least, most)) => format!(", {least} to {most} {currency}"),
        None => String::new(),
    };
    let over = run_time_seconds
        .map_or("for each hour that it runs".to_owned(), |time| format!("over {time}"));
    printable(&format!("{gpu_hours} GPU-hours{cost} {over}"))
}

/// Once for each missing fact, however many workloads it concerns.
fn write_skipped(out: &mut String, report: &Report) -> fmt::Result {
    let mut by_need: BTreeMap<(&str, &str), Vec<&str>> = BTreeMap::new();
    for skipped in report.results.iter().flat_map(|checked| &checked.skipped) {
        let rules = by_need.entry((&skipped.needs, &skipped.policy)).or_default();
        if !rules.contains(&skipped.rule) {
            rules.push(skipped.rule);
        }
    }
    for ((needs, policy), rules) in by_need {
        let (rules, policy, needs) = (joined(rules, "and"), quoted(policy), printable(needs));
        writeln!(
            out,
            "{WARN}skipped{WARN:#} for want of {needs}: what depends on it in {rules} (policy {policy})"
        )?;
    }
    Ok(())
}
