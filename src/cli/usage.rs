//! `gpugate usage`: who used how much, from the journal.

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};

use super::output::{self, DIM};
use super::{Home, Outcome};
use crate::cluster::now;
use crate::ledger::report::{By, Report, Totals};
use crate::model::amount::{Amount, Measure};
use crate::model::calendar::{Period, Window, Zone};
use crate::model::prose::quoted;
use crate::model::time::Time;
use crate::policy::assess::Account;
use crate::views::usage::{NONE, focus, to_csv, to_json};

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
    /// The zone of dates, days and months
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    time_zone: String,
    /// What to add up by: team, namespace, user, flavor, day, workload, price, or a required label's
    /// key. Several are joined by commas
    #[arg(long, value_name = "WHAT", value_delimiter = ',', default_value = "team")]
    by: Vec<By>,
    /// Only this namespace's use
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only this team's use
    #[arg(long)]
    team: Option<String>,
    /// The provider and billing account in a FOCUS export, such as the cluster's name
    #[arg(long, value_name = "NAME", default_value = "gpugate", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    provider: String,
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    home: Home,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    #[value(alias = "text")]
    Table,
    Json,
    Csv,
    /// CSV in FOCUS 1.2, with a line for each job, flavor and day, whatever --by says
    Focus,
}

pub async fn run(options: Options) -> anyhow::Result<Outcome> {
    let name = quoted(&options.time_zone);
    let zone = Zone::named(&options.time_zone)
        .with_context(|| format!("--time-zone {name} is not a zone such as Europe/Berlin"))?;
    let (now, by) = (
        now(),
        if options.output == Format::Focus { focus::BY.into() } else { options.by.clone() },
    );
    let window = options.window(&zone, now)?;
    let keep = |Account { holder, .. }: &Account| {
        options.namespace.as_ref().is_none_or(|namespace| *namespace == holder.namespace)
            && (options.team.is_none() || options.team == holder.team)
    };
    let cluster = options.home.open().await?;
    let (report, currency) = crate::views::installation::read_journal(&cluster, async |journal| {
        let mut report = Report::new(by.clone(), window, zone.clone());
        journal.report(&cluster, &mut report, keep, now).await?;
        Ok((report, journal.head.currency.clone()))
    })
    .await?;

    for (place, by) in by.iter().enumerate().filter(|(_, by)| matches!(by, By::Label(_))) {
        if !report.lines.is_empty() && report.lines.keys().all(|key| key.get(place) == Some(&None))
        {
            output::warning(format_args!(
                "no run has {by}; only the labels that a policy requires are recorded"
            ));
        }
    }
    match options.output {
        Format::Table => print_table(&report, &currency)?,
        Format::Json => output::print_json(&to_json(&report, &currency))?,
        Format::Csv => output::print(&to_csv(&report, &currency)?)?,
        Format::Focus => output::print(&focus::to_csv(&report, &currency, &options.provider)?)?,
    }
    Ok(Outcome::Fine)
}

impl Options {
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
        let end = read("--to", &self.to)?.unwrap_or(now.max(Time(start.0 + 1)));
        ensure!(start < end, "--to is {end}, which is not after --from, {start}");
        Ok(Window { start, end })
    }
}

fn print_table(report: &Report, currency: &str) -> std::io::Result<()> {
    let Window { start, end } = report.window;
    if report.lines.is_empty() {
        return output::print(&format!("No GPU use from {start} to {end}.\n"));
    }
    let row = |names: Vec<String>, totals: &Totals| {
        let amounts = [Measure::Hours, Measure::Cost].map(|measure| measure.show(totals.amount));
        names.into_iter().chain(amounts).chain([totals.runs.to_string()]).collect()
    };
    let lines = report.lines.iter().map(|(key, totals)| {
        row(key.iter().map(|value| value.as_deref().unwrap_or(NONE).to_owned()).collect(), totals)
    });
    let total = (0..report.by.len()).map(|place| if place == 0 { "TOTAL" } else { "" }.to_owned());
    let names =
        report.by.iter().map(|by| by.to_string().trim_start_matches("label:").to_uppercase());
    let header: Vec<String> =
        names.chain(["GPU-HOURS".into(), format!("COST ({currency})"), "RUNS".into()]).collect();
    output::print_table(&header, lines.chain([row(total.collect(), &report.total)]))?;

    let parts = [
        (report.total.running, "belong to runs that have not ended"),
        (report.total.unpriced, "have no price, and add no cost"),
        (report.total.estimated, "are estimated, because gpugate did not see their start or end"),
    ];
    let notes = parts.iter().filter(|(amount, _)| *amount != Amount::ZERO);
    let notes: String = notes
        .map(|(amount, what)| format!("\n{} GPU-hours {what}.", Measure::Hours.show(*amount)))
        .collect();
    output::print(&format!("\n{DIM}From {start} to {end}.{notes}{DIM:#}\n"))
}
