//! `gpugate release`: releases everything that gpugate holds or gates. It needs no running gpugate.

use clap::Args;

use super::output::{self, Format};
use super::{ExitStatus, InstallationArgs};
use crate::controller::release::{ReleaseReport, ReleaseRequest, ReleasedObject, release};
use crate::model::prose::{counted, printable};

#[derive(Args)]
pub struct Options {
    /// Only this namespace. Without it, all of them
    #[arg(short, long)]
    namespace: Option<String>,
    /// First delete both webhook registrations, so that nothing is refused
    #[arg(long, conflicts_with = "namespace")]
    unregister: bool,

    /// First take gpugate's AdmissionChecks off every ClusterQueue, so that nothing waits for them
    #[arg(long, conflicts_with = "namespace")]
    detach: bool,

    /// Only say what would be released
    #[arg(long)]
    dry_run: bool,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    installation: InstallationArgs,
}

pub async fn run(options: Options) -> anyhow::Result<ExitStatus> {
    let Options { namespace, unregister, detach, dry_run, .. } = options;
    let request = ReleaseRequest { namespace, unregister, detach, dry_run };
    let report = release(&options.installation.open().await?, &request).await?;
    match options.output {
        Format::Json => output::print_sorted_json(&report)?,
        Format::Text => output::print(&text(&report, &request))?,
    }
    Ok(if report.failed() == 0 { ExitStatus::Success } else { ExitStatus::Problem })
}

fn text(report: &ReleaseReport, request: &ReleaseRequest) -> String {
    let line = |ReleasedObject { kind, name, was, error, .. }: &ReleasedObject| match error {
        Some(error) => printable(&format!("{kind} {name}: still {was}: {error}")) + "\n",
        None if report.dry_run => format!("{kind} {name}: is {was}\n"),
        None => format!("{kind} {name}: was {was}\n"),
    };
    let mut text: String = report.released.iter().map(line).collect();
    let verb = if report.dry_run { "Would release" } else { "Released" };
    text +=
        &format!("{verb} {}; {} failed.\n", counted(report.succeeded(), "object"), report.failed());
    let undo: Vec<&str> = report.released.iter().filter_map(|it| it.undo.as_deref()).collect();
    if !undo.is_empty() {
        text += &format!("To attach the check again later, keep this:\n  {}\n", undo.join("\n  "));
    }
    if !request.detach {
        text +=
            "While a ClusterQueue carries the check, its work waits for gpugate; see --detach.\n";
    }
    text
}
