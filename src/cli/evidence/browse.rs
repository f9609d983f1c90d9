//! `evidence list` and `evidence show`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use crate::cli::ExitStatus;
use crate::cli::output::{self, Format};
use crate::model::prose::{printable, quoted};
use crate::views::decisions::{
    self, DecisionDetail, DecisionFilter, DecisionSummary, JournalExport,
};
use crate::views::filter::ViewFilter;

#[derive(Args)]
pub struct ListOptions {
    /// Only the decisions on this job: NAME or KIND/NAME, or its Workload's name
    #[arg(value_name = "JOB")]
    job: Option<String>,
    /// Only the decisions in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only this team's decisions
    #[arg(long)]
    team: Option<String>,
    /// Only the decisions with this outcome
    #[arg(long, value_parser = ["ALLOW", "HOLD", "DENY"], ignore_case = true)]
    decision: Option<String>,
    /// Only this many of the newest decisions
    #[arg(long, value_name = "COUNT")]
    last: Option<usize>,
    /// Read an export, not the cluster
    #[arg(short, long)]
    pub file: Option<PathBuf>,
}

pub fn list(
    export: JournalExport,
    options: ListOptions,
    format: Format,
) -> anyhow::Result<ExitStatus> {
    let ListOptions { job, namespace, team, decision, last, .. } = options;
    let owner = ViewFilter { namespace, team, ..ViewFilter::default() };
    let decisions =
        decisions::list(export, &DecisionFilter { job, owner, outcome: decision, last })?;
    match format {
        Format::Json => output::print_json(&json!({"decisions": decisions}))?,
        Format::Text if decisions.is_empty() => output::print("No decisions found.\n")?,
        Format::Text => output::print_table(
            &["TIME", "ID", "NAMESPACE", "JOB", "TEAM", "GPUS", "DECISION", "CODE"],
            decisions.iter().map(cells),
        )?,
    }
    Ok(ExitStatus::Success)
}

fn cells(summary: &DecisionSummary) -> Vec<String> {
    vec![
        summary.time.to_string(),
        summary.short_id(),
        summary.namespace.clone(),
        summary.owner.clone(),
        summary.team.clone().unwrap_or_default(),
        summary.gpus.to_string(),
        summary.decision.outcome.to_string(),
        summary.code_name().unwrap_or_default(),
    ]
}

pub fn show(export: JournalExport, id: &str, format: Format) -> anyhow::Result<ExitStatus> {
    let Some(detail) = decisions::find(export, id)? else {
        output::error(format_args!(
            "the journal has no decision {}. A decision made at `kubectl apply` is in gpugate's \
             log instead",
            quoted(id)
        ));
        return Ok(ExitStatus::Problem);
    };
    match format {
        Format::Json => output::print_json(&detail.entry)?,
        Format::Text => print_detail(detail)?,
    }
    Ok(ExitStatus::Success)
}

fn print_detail(detail: DecisionDetail) -> std::io::Result<()> {
    let DecisionDetail { summary, context, hash, .. } = detail;
    let fields = [
        ("Decision:", format!("{} {}", summary.decision.outcome, summary.id)),
        ("Time:", summary.time.to_string()),
        (
            "Job:",
            format!("{} in {} (Workload {})", summary.owner, summary.namespace, summary.workload),
        ),
        ("Team:", summary.team.unwrap_or_default()),
        ("Submitter:", context.submitter),
        ("GPUs:", summary.gpus.to_string()),
        ("Flavors:", context.flavors.join(", ")),
        ("Policies:", context.policies.join(", ")),
        ("Versions:", context.policy_versions),
        ("Exceptions:", context.exceptions.join(", ")),
        ("Reason:", summary.decision.message),
        ("Entry:", format!("{} {hash}", summary.seq)),
    ];
    for (label, value) in fields {
        if !value.is_empty() {
            output::print(&format!("{label:12}{}\n", printable(&value)))?;
        }
    }
    Ok(())
}
