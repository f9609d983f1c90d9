//! `gpugate usage`: who used how much, from the journal.

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};

use super::output::{self, DIM};
use super::{ExitStatus, JournalArgs};
use crate::archive::{Archive, MonthSettings};
use crate::cluster::now;
use crate::ledger::report::GroupBy;
use crate::model::calendar::{Period, Window, Zone};
use crate::model::prose::{printable, quoted};
use crate::model::time::Time;
use crate::views::filter::ViewFilter;
use crate::views::usage::{
    FOCUS_GROUPS, NO_VALUE, ReportedAdjustment, RoundedUsage, UsageQuery, UsageView, to_focus_csv,
};

#[derive(Args)]
pub struct Options {
    /// The first moment: 2026-12, 2026-12-24 or 2026-12-24T18:00:00Z. Without it, this month's start
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The moment at which to stop, which is not included. Without it, now
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// One whole month, such as 2026-11
    #[arg(long, value_name = "MONTH", conflicts_with_all = ["from", "to"])]
    month: Option<String>,
    /// What to add up by: team, namespace, user, flavor, day, workload, price, source, priority-class,
    /// price-factor, best-effort, adjustment, usage-month, or a required label's key. Several are joined by commas
    #[arg(long, value_name = "WHAT", value_delimiter = ',', default_value = "team")]
    by: Vec<GroupBy>,
    /// Only this namespace's use
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only this team's use
    #[arg(long)]
    team: Option<String>,
    #[command(flatten)]
    report: ReportArgs,
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    journal: JournalArgs,
}

// The flags that `archive` has too.
#[derive(Args)]
pub struct ReportArgs {
    /// The zone of dates, days and months. Without it, the archive's, or else UTC
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// The provider and billing account in a FOCUS export, such as the cluster's name. Without it,
    /// the archive's, or else gpugate
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    provider: Option<String>,
}

impl ReportArgs {
    /// Returns the zone and the provider.
    pub fn or(&self, defaults: MonthSettings) -> anyhow::Result<(Zone, String)> {
        let name = self.time_zone.as_ref().unwrap_or(&defaults.time_zone);
        let zone = Zone::named(name).with_context(|| {
            format!("--time-zone {} is not a zone such as Europe/Berlin", quoted(name))
        })?;
        Ok((zone, self.provider.clone().unwrap_or(defaults.provider)))
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    #[value(alias = "text")]
    Table,
    Json,
    Csv,
    /// CSV in FOCUS 1.2, with a line for each job, flavor, source and day, whatever --by says
    Focus,
}

pub async fn run(options: Options) -> anyhow::Result<ExitStatus> {
    let (archive, now) = (options.journal.open_archive().await?, now());
    let defaults = archive.as_ref().map(Archive::month_settings).unwrap_or_default();
    let (zone, provider) = options.report.or(defaults)?;
    let filter = ViewFilter {
        namespace: options.namespace.clone(),
        team: options.team.clone(),
        ..ViewFilter::default()
    };
    let query = UsageQuery {
        by: if options.output == Format::Focus { &FOCUS_GROUPS } else { &options.by },
        window: options.window(&zone, now)?,
        zone,
        filter: &filter,
        budget: None,
    };
    let usage = match archive {
        Some(archive) => UsageView::from_archive(archive, &query, now).await?,
        None => UsageView::read(&options.journal.installation.open().await?, &query, now).await?,
    };

    for label in usage.unrecorded_labels() {
        output::warning(format_args!(
            "no run has {label}; only the labels that a policy requires are recorded"
        ));
    }
    // A CSV file has no place for these.
    if matches!(options.output, Format::Csv | Format::Focus) {
        for span in &usage.unseen {
            output::warning(span.sentence());
        }
    }
    match options.output {
        Format::Table => print_table(&usage, &query)?,
        Format::Json => output::print_json(&usage)?,
        Format::Csv => output::print(&usage.to_csv()?)?,
        Format::Focus => output::print(&to_focus_csv(&usage, &provider)?)?,
    }
    Ok(ExitStatus::Success)
}

impl Options {
    /// The time range that `--month`, or `--from` and `--to`, ask for.
    fn window(&self, zone: &Zone, now: Time) -> anyhow::Result<Window> {
        let read = |flag: &str, text: &Option<String>| {
            let unreadable = |text| {
                format!(
                    "{flag} {} is not a month, a date or a time such as 2026-12-24T18:00:00Z",
                    quoted(text)
                )
            };
            text.as_deref()
                .map(|text| zone.parse(text).with_context(|| unreadable(text)))
                .transpose()
        };
        if let Some(time) = read("--month", &self.month)? {
            return Ok(zone.window(Period::Monthly, time));
        }
        let start = read("--from", &self.from)?.unwrap_or(zone.window(Period::Monthly, now).start);
        let end = read("--to", &self.to)?.unwrap_or(Window::through(start, now).end);
        ensure!(start < end, "--to is {end}, which is not after --from, {start}");
        Ok(Window { start, end })
    }
}

fn print_table(usage: &UsageView, query: &UsageQuery<'_>) -> std::io::Result<()> {
    let Window { start, end } = query.window;
    let groups = usage.groups();
    if groups.is_empty() {
        let none = if usage.unseen.is_empty() { "No GPU use" } else { "No GPU use was recorded" };
        let coverage = usage.coverage().join("\n");
        return output::print(&format!("{none} from {start} to {end}.\n{DIM}{coverage}{DIM:#}\n"));
    }
    let mut header: Vec<String> = query
        .by
        .iter()
        .map(|by| by.to_string().trim_start_matches("label:").to_uppercase())
        .collect();
    header.extend(["GPU-HOURS".into(), format!("COST ({})", usage.currency), "RUNS".into()]);
    let mut total = RoundedUsage { key: vec![Some("TOTAL".to_owned())], ..usage.total() };
    total.key.resize(query.by.len(), Some(String::new()));
    let rows = groups.into_iter().chain([total]).map(|group| {
        let names = group.key.into_iter().map(|value| value.unwrap_or(NO_VALUE.to_owned()));
        names.chain([group.gpu_hours, group.cost, group.runs.to_string()]).collect()
    });
    output::print_table(&header, rows)?;

    let mut footer = vec![format!("From {start} to {end}.")];
    footer.extend(usage.adjustments().iter().map(|it| {
        let ReportedAdjustment { change, name, with_units, author, reason, .. } = it;
        printable(&format!("Includes {change} {name} ({with_units}) by {author}: {reason}"))
    }));
    footer.extend(usage.caveats());
    footer.extend(usage.coverage());
    output::print(&format!("\n{DIM}{}{DIM:#}\n", footer.join("\n")))
}
