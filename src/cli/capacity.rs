//! `gpugate capacity`: how many GPUs of each flavor a team can start now, and what stops more.

use anyhow::bail;
use clap::Args;

use super::output::{self, BOLD, DIM, Format};
use super::{ExitStatus, InstallationArgs};
use crate::cluster::access::who_am_i;
use crate::cluster::now;
use crate::model::duration::Seconds;
use crate::model::prose::printable;
use crate::model::statement::MAX_TIME_LIMIT;
use crate::views::capacity::{CapacityQuery, CapacityReport, CapacityRow};
use crate::views::listing::Unavailable;
use crate::views::local_reconciler::LocalReconciler;

#[derive(Args)]
pub struct Options {
    /// Only this namespace. Without it, all of them, or the context's if you may not see all
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only where this team has work, a limit or a namespace. With -n, the team that the job gives
    #[arg(long)]
    team: Option<String>,
    /// How long the job runs, such as 90m, 8h or 2d. Without it, the policy's default
    #[arg(long, value_name = "DURATION", value_parser = parse_run_time)]
    run_time: Option<Seconds>,
    /// The submitter whose own caps and budgets count. Without it, you. It impersonates nobody
    #[arg(long = "as", value_name = "USER")]
    submitter: Option<String>,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    installation: InstallationArgs,
}

fn parse_run_time(text: &str) -> Result<Seconds, &'static str> {
    let parsed = Seconds::parse(text.trim()).filter(|time| *time <= MAX_TIME_LIMIT);
    parsed.ok_or("give a duration above zero, such as 90m, 8h or 2d")
}

pub async fn run(options: Options) -> anyhow::Result<ExitStatus> {
    let Options { namespace, team, run_time, submitter, output, installation } = options;
    let cluster = installation.open().await?;
    let submitter = match submitter {
        Some(name) => Some(name),
        None => who_am_i(&cluster.client).await?,
    };
    let query = CapacityQuery { namespace, team, submitter, run_time };
    let local = LocalReconciler::read(&cluster).await;
    let report = match CapacityReport::read(
        &cluster.client,
        local.as_ref().map_err(Clone::clone),
        &query,
        None,
    )
    .await
    {
        Ok(report) => report,
        Err(Unavailable::Forbidden(what)) => {
            bail!("you may not read {what}; name yours with -n, or ask for the role view there")
        }
        Err(reason) => bail!(reason.sentence()),
    };
    if report.rows.is_empty() && (query.namespace.is_some() || query.team.is_some()) {
        bail!(CapacityReport::if_empty(&query, local.as_ref().ok()));
    }
    match output {
        Format::Json => output::print_json(&report)?,
        Format::Text if report.rows.is_empty() => {
            output::print(&format!("{}\n", CapacityReport::if_empty(&query, local.as_ref().ok())))?
        }
        Format::Text => print(&report)?,
    }
    Ok(ExitStatus::Success)
}

fn print(report: &CapacityReport) -> std::io::Result<()> {
    let or_dash = |cell: &Option<String>| cell.clone().unwrap_or("-".to_owned());
    let cells = |row: &CapacityRow| {
        let CapacityRow { namespace, team, capacity, .. } = row;
        let (queue, run_time) = (or_dash(&capacity.queue), or_dash(&capacity.run_time));
        vec![
            namespace.clone(),
            or_dash(team),
            capacity.flavor.clone(),
            row.figure(),
            run_time,
            queue,
            capacity.bound.bound_by.clone(),
        ]
    };
    let header = ["NAMESPACE", "TEAM", "FLAVOR", "GPUS", "RUN TIME", "QUEUE", "BOUND BY"];
    output::print_table(&header, report.rows.iter().map(cells))?;
    // The details of many namespaces would bury the table.
    let is_one_namespace = report.rows.is_sorted_by(|one, next| one.namespace == next.namespace);
    let mut text = String::new();
    for CapacityRow { namespace, team, capacity, .. } in &report.rows {
        let detail =
            Some(&capacity.bound.detail).filter(|_| is_one_namespace || !capacity.is_known());
        let sentences: Vec<&str> =
            detail.into_iter().chain(&capacity.notes).map(String::as_str).collect();
        if !sentences.is_empty() {
            let whose =
                if is_one_namespace { team.as_ref().unwrap_or(namespace) } else { namespace };
            let subject = printable(&format!("{} for {whose}:", capacity.flavor));
            text += &format!("{BOLD}{subject}{BOLD:#} {}\n", printable(&sentences.join(" ")));
        }
    }
    let assumptions =
        report.assumptions(now()).into_iter().map(|it| format!("{DIM}{}{DIM:#}\n", printable(&it)));
    let separator = if text.is_empty() { "" } else { "\n" };
    output::print(&format!("\n{text}{separator}{}", assumptions.collect::<String>()))
}
