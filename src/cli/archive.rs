//! `gpugate archive`: copies the journal and each finished month to a bucket or a folder.

use anyhow::ensure;
use clap::Args;

use super::output::{self, Format};
use super::usage::ReportArgs;
use super::{ExitStatus, InstallationArgs};
use crate::archive::{self, Bucket, MonthSettings, RunReport};
use crate::cluster::archive_progress;
use crate::model::prose::{joined, printable, quoted};
use crate::views::usage::month_file;

#[derive(Args)]
pub struct Options {
    /// s3://bucket/folder, gs://bucket/folder, az://container/folder or file:///path
    url: String,
    /// Copy nothing, and make the cluster forget this archive: the retention no longer waits for it,
    /// and its months take charges again. The archive itself is not touched
    #[arg(long, conflicts_with_all = ["time_zone", "provider"])]
    forget: bool,
    #[command(flatten)]
    report: ReportArgs,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    installation: InstallationArgs,
}

pub async fn run(options: Options) -> anyhow::Result<ExitStatus> {
    if options.forget {
        return forget(&options).await;
    }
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
    for name in &report.missed_charges {
        output::warning(format_args!(
            "the charge {name} came after the file of its month was written, and only `usage --archive` has it"
        ));
    }
    match options.output {
        Format::Json => output::print_json(&report)?,
        Format::Text => output::print(&describe(&report, &options.url))?,
    }
    Ok(ExitStatus::Success)
}

async fn forget(options: &Options) -> anyhow::Result<ExitStatus> {
    let (cluster, url) =
        (options.installation.open().await?, archive_progress::key_of(&options.url));
    let known = archive_progress::read(&cluster).await?;
    ensure!(
        known.contains_key(url),
        "the cluster knows no archive at {}. It knows {}",
        quoted(url),
        if known.is_empty() {
            "none".to_owned()
        } else {
            joined(known.keys().map(|it| quoted(it)), "and")
        }
    );
    archive_progress::remove(&cluster, url).await?;
    match options.output {
        Format::Json => output::print_json(&serde_json::json!({"forgotten": url}))?,
        Format::Text => output::print(&format!("The cluster has forgotten {}.\n", printable(url)))?,
    }
    Ok(ExitStatus::Success)
}

fn describe(report: &RunReport, url: &str) -> String {
    let entries = match report.entries {
        0 => None,
        1 => Some("1 entry".to_owned()),
        count => Some(format!("{count} entries")),
    };
    let months = (!report.months.is_empty()).then(|| {
        format!("FOCUS for {}, which can take no more charges", joined(&report.months, "and"))
    });
    let copied = match entries.into_iter().chain(months).collect::<Vec<_>>().join(", and ") {
        nothing if nothing.is_empty() => "Nothing is new".to_owned(),
        copied => format!("Copied {copied}"),
    };
    format!("{copied}.\n{} ends at entry {}.\nHead: {}\n", printable(url), report.last, report.hash)
}
