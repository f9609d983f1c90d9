//! `gpugate archive`: copies the journal and each finished month to a bucket or a folder.

use clap::Args;

use super::output::{self, Format};
use super::usage::ReportArgs;
use super::{ExitStatus, InstallationArgs};
use crate::archive::{self, Bucket, MonthSettings, RunReport};
use crate::model::prose::{joined, printable};
use crate::views::usage::month_file;

#[derive(Args)]
pub struct Options {
    /// s3://bucket/folder, gs://bucket/folder, az://container/folder or file:///path
    url: String,
    #[command(flatten)]
    report: ReportArgs,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    installation: InstallationArgs,
}

pub async fn run(options: Options) -> anyhow::Result<ExitStatus> {
    let bucket = Bucket::open(&options.url)?;
    let (zone, provider) = options.report.or(MonthSettings::of(&bucket).await?)?;
    let cluster = options.installation.open().await?;
    let report =
        archive::run(&cluster, &bucket, &zone, &provider, async |journal, month, until| {
            month_file(journal, &cluster, month, until, &zone, &provider).await
        })
        .await?;
    if let Some(cause) = &report.postponed {
        output::warning(format_args!("a finished month is left for the next run, because {cause}"));
    }
    match options.output {
        Format::Json => output::print_json(&report)?,
        Format::Text => output::print(&describe(&report, &options.url))?,
    }
    Ok(ExitStatus::Success)
}

fn describe(report: &RunReport, url: &str) -> String {
    let entries = match report.entries {
        0 => None,
        1 => Some("1 entry".to_owned()),
        count => Some(format!("{count} entries")),
    };
    let months =
        (!report.months.is_empty()).then(|| format!("FOCUS for {}", joined(&report.months, "and")));
    let copied = match entries.into_iter().chain(months).collect::<Vec<_>>().join(", and ") {
        nothing if nothing.is_empty() => "Nothing is new".to_owned(),
        copied => format!("Copied {copied}"),
    };
    format!("{copied}.\n{} ends at entry {}.\nHead: {}\n", printable(url), report.last, report.hash)
}
