//! `evidence list` and `evidence show`.

use std::collections::VecDeque;
use std::path::PathBuf;

use anyhow::bail;
use clap::Args;
use serde_json::{Value, json};

use crate::cli::Outcome;
use crate::cli::output::{self, Format};
use crate::evidence::entry::Body;
use crate::model::prose::{printable, quoted};
use crate::views::decisions::Line;
use crate::views::decisions::export::Source;

#[derive(Args)]
pub struct Filter {
    /// Only this job's: NAME or KIND/NAME, or its Workload's name
    #[arg(value_name = "JOB")]
    job: Option<String>,
    /// Only this namespace's
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only this team's
    #[arg(long)]
    team: Option<String>,
    /// Only these outcomes
    #[arg(long, value_parser = ["ALLOW", "HOLD", "DENY"], ignore_case = true)]
    decision: Option<String>,
    /// Only the newest so many
    #[arg(long, value_name = "COUNT")]
    last: Option<usize>,
    /// Read an export, not the cluster
    #[arg(short, long)]
    pub file: Option<PathBuf>,
}

impl Filter {
    fn admits(&self, line: &Line) -> bool {
        let is_job = |job: &String| {
            line.owner.eq_ignore_ascii_case(job)
                || line.workload == *job
                || line.owner.split_once('/').is_some_and(|(_, name)| name == job)
        };
        self.job.as_ref().is_none_or(is_job)
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == line.namespace)
            && (self.team.is_none() || self.team == line.team)
            && self.decision.as_ref().is_none_or(|wanted| {
                wanted.eq_ignore_ascii_case(&line.decision.outcome.to_string())
            })
    }
}

pub fn list(source: Source, filter: &Filter, format: Format) -> anyhow::Result<Outcome> {
    let mut lines = VecDeque::new();
    source.entries(|entry, _| {
        if let Body::Decision(evidence) = &entry.body {
            lines.extend(Some(Line::of(&entry, evidence)).filter(|line| filter.admits(line)));
            if filter.last.is_some_and(|last| lines.len() > last) {
                lines.pop_front();
            }
        }
        Ok(())
    })?;
    let row = |line: &Line| {
        let (id, code) =
            (line.id.chars().take(12).collect(), line.decision.code.map(|code| code.to_string()));
        let team = line.team.clone().unwrap_or_default();
        vec![
            line.time.to_string(),
            id,
            line.namespace.clone(),
            line.owner.clone(),
            team,
            line.gpus.to_string(),
            line.decision.outcome.to_string(),
            code.unwrap_or_default(),
        ]
    };
    match format {
        Format::Json => output::print_json(&json!({"decisions": lines}))?,
        Format::Text if lines.is_empty() => output::print("No decisions found.\n")?,
        Format::Text => output::print_table(
            &["TIME", "ID", "NAMESPACE", "JOB", "TEAM", "GPUS", "DECISION", "CODE"],
            lines.iter().map(row),
        )?,
    }
    Ok(Outcome::Fine)
}

pub fn show(source: Source, id: &str, format: Format) -> anyhow::Result<Outcome> {
    let mut found = Vec::new();
    source.entries(|entry, value| {
        if let Body::Decision(evidence) = &entry.body {
            found.extend(
                Some((Line::of(&entry, evidence), value))
                    .filter(|(line, _)| line.id.starts_with(id) && found.len() < 2),
            );
        }
        Ok(())
    })?;
    let (line, entry) = match found.as_slice() {
        [one] => one,
        [] => {
            output::error(format_args!(
                "the journal has no decision {}. One made at `kubectl apply` is in gpugate's log instead",
                quoted(id)
            ));
            return Ok(Outcome::Problem);
        }
        _ => bail!("several decisions start with {}; give more of the id", quoted(id)),
    };
    if format == Format::Json {
        return Ok(output::print_json(entry).map(|()| Outcome::Fine)?);
    }
    let detail = |pointer: &str| match entry.pointer(pointer) {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Array(items)) => {
            items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
        }
        _ => String::new(),
    };
    let fields = [
        ("Decision", format!("{} {}", line.decision.outcome, line.id)),
        ("Time", line.time.to_string()),
        ("Job", format!("{} in {} (Workload {})", line.owner, line.namespace, line.workload)),
        ("Team", detail("/envelope/details/team")),
        ("Submitter", detail("/envelope/details/submitter")),
        ("GPUs", line.gpus.to_string()),
        ("Flavors", detail("/envelope/details/flavors")),
        ("Policies", detail("/envelope/details/policies")),
        ("Versions", detail("/envelope/policy_version")),
        ("Exceptions", detail("/envelope/details/exceptions")),
        ("Reason", line.decision.message.clone()),
        ("Entry", format!("{} {}", line.seq, detail("/hash"))),
    ];
    let shown = fields.iter().filter(|(_, value)| !value.is_empty());
    output::print(
        &shown
            .map(|(name, value)| format!("{:12}{}\n", format!("{name}:"), printable(value)))
            .collect::<String>(),
    )?;
    Ok(Outcome::Fine)
}
