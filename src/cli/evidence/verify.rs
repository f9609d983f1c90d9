//! `evidence verify` and `evidence replay`.

use std::path::PathBuf;

use anyhow::ensure;

use crate::archive::ArchiveSummary;
use crate::cli::ExitStatus;
use crate::cli::output::{self, BAD, Format, GOOD};
use crate::manifest::{self, load};
use crate::model::prose::{counted, joined, printable};
use crate::reconcile::decision::Decision;
use crate::views::decisions::{
    self, JournalExport, ReplayReport, Verification, VerificationResult,
};

pub fn print(verification: &Verification, format: Format) -> anyhow::Result<ExitStatus> {
    match format {
        Format::Json => output::print_sorted_json(verification)?,
        Format::Text => output::print(&describe(verification))?,
    }
    Ok(if verification.intact { ExitStatus::Success } else { ExitStatus::Problem })
}

fn describe(verification: &Verification) -> String {
    match &verification.result {
        VerificationResult::Damaged { problem, .. } => {
            format!("{BAD}Not intact:{BAD:#} {}\n", printable(problem))
        }
        VerificationResult::Intact { signed: false, summary, .. } => format!(
            "{GOOD}Intact but unsigned:{GOOD:#} {}. A digest shows no damage; it does not show who \
             wrote it.\n",
            counted(summary.unsigned_envelopes as usize, "envelope")
        ),
        VerificationResult::Intact { keys_trusted, summary, archive, .. } => {
            let range = match (summary.first, &summary.tip) {
                (Some(first), Some(tip)) => format!(
                    "entries {first} to {}, with {}.\nHead: {}",
                    tip.last,
                    counted(summary.decisions as usize, "decision"),
                    tip.hash
                ),
                _ => "no entries.".to_owned(),
            };
            let caveat = match (keys_trusted, archive) {
                (true, _) => "",
                (false, None) => {
                    ", as the file itself says. Pass --key to accept only keys that you trust"
                }
                (false, Some(_)) => {
                    ". The keys came from the archive itself. Pass --key to accept only keys that you trust"
                }
            };
            let pieces = archive.as_ref().map(describe_archive).unwrap_or_default();
            let keys = joined(&summary.keys, "and");
            format!("{GOOD}Intact:{GOOD:#} {range}\n{pieces}Signed by {keys}{caveat}.\n")
        }
    }
}

fn describe_archive(ArchiveSummary { pieces, months, without_receipt }: &ArchiveSummary) -> String {
    let months = match months.as_slice() {
        [] => "no finished month".to_owned(),
        [only] => format!("the month {only}"),
        [first, .., last] => format!("{} from {first} to {last}", counted(months.len(), "month")),
    };
    let mut text = format!("The archive has {}, with {months}.\n", counted(*pieces, "piece"));
    if !without_receipt.is_empty() {
        let names = joined(without_receipt, "and");
        text += &format!(
            "No receipt lists {names}: the last run has not finished, or its receipt is lost.\n"
        );
    }
    text
}

pub fn replay(
    export: JournalExport,
    policy_paths: &[PathBuf],
    format: Format,
) -> anyhow::Result<ExitStatus> {
    let mut errors = Vec::new();
    let documents = load::readable(manifest::read(policy_paths), &mut errors);
    let trial_policies = load::policies(&documents, &mut errors);
    output::errors(&errors);
    ensure!(
        errors.is_empty() && trial_policies.is_empty() == policy_paths.is_empty(),
        "--policy must name at least one valid GPUAdmissionPolicy"
    );
    let report = decisions::replay(export, trial_policies)?;
    match format {
        Format::Json => output::print_sorted_json(&report)?,
        Format::Text => print_replay(&report)?,
    }
    Ok(if report.changed.is_empty() { ExitStatus::Success } else { ExitStatus::Problem })
}

fn print_replay(report: &ReplayReport) -> std::io::Result<()> {
    let outcome = |decision: &Decision| match decision.code {
        Some(code) => format!("{} {}", decision.outcome, code.with_rule(decision.rule.as_deref())),
        None => decision.outcome.to_string(),
    };
    if !report.changed.is_empty() {
        let rows = report.changed.iter().map(|change| {
            vec![
                change.recorded.short_id(),
                change.recorded.namespace.clone(),
                change.recorded.owner.clone(),
                outcome(&change.recorded.decision),
                outcome(&change.replayed),
            ]
        });
        output::print_table(&["ID", "NAMESPACE", "JOB", "WAS", "WOULD BE"], rows)?;
    }
    for (cause, count) in &report.not_replayable_because {
        output::print(&format!(
            "Not replayable: {}, because {}.\n",
            counted(*count, "decision"),
            printable(cause)
        ))?;
    }
    for rule in &report.not_replayable_rules {
        output::print(&format!(
            "Not replayable: rule {rule}, which is judged at apply only. Try it with gpugate audit.\n"
        ))?;
    }
    output::print(&format!(
        "Replayed {}: {} the same, {} different.\n",
        counted(report.decisions, "decision"),
        report.unchanged(),
        report.changed.len()
    ))
}
