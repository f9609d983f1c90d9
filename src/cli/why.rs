//! `gpugate why`: why a job waits, who owns the reason, and what to do next.

use std::fmt::Write;

use anyhow::{Context, bail};
use clap::Args;

use super::output::{self, BAD, BOLD, DIM, Format, GOOD, WARN};
use super::{Home, Outcome};
use crate::cluster::now;
use crate::model::prose::{joined, printable, quoted};
use crate::views::diagnosis::{Diagnosis, diagnose};
use crate::views::gather::{self, Found};
use crate::views::installation;
use crate::views::stages::{Layer, State};

#[derive(Args)]
pub struct Options {
    /// Such as job/train, rayjob/tune or deploy/vllm. KIND NAME works too
    #[arg(value_name = "KIND/NAME", required = true, num_args = 1..=2)]
    job: Vec<String>,
    /// Its namespace. Without it, the context's
    #[arg(short, long)]
    namespace: Option<String>,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    home: Home,
}

pub async fn run(options: Options) -> anyhow::Result<Outcome> {
    let job = options.job.join("/");
    let (kind, name) = job
        .split_once('/')
        .with_context(|| format!("name the kind too, as in job/{}", printable(&job)))?;
    let mut survey = installation::reader(&options.home.open().await?, None).await?;
    let settings = std::sync::Arc::clone(&survey.snapshot.settings);
    let kinds =
        || settings.accelerators.kinds().map(|kind| kind.name).collect::<Vec<_>>().join(", ");
    let resource = gather::resource(&settings.accelerators, kind)
        .with_context(|| format!("{} is none of {} or Workload", quoted(kind), kinds()))?;
    let namespace = options.namespace.unwrap_or(survey.client.default_namespace().to_owned());
    let Found::Job(dossier) = gather::gather(&mut survey, resource, &namespace, name).await? else {
        bail!(
            "namespace {} has no {} named {}. One that was refused at apply was never stored",
            quoted(&namespace),
            resource.kind,
            quoted(name)
        );
    };
    let diagnosis = diagnose(&dossier, &settings.accelerators, now());
    match options.output {
        Format::Json => output::print_json(&diagnosis)?,
        Format::Text => print(&diagnosis)?,
    }
    Ok(match diagnosis.stage.layer {
        Layer::None => Outcome::Fine,
        Layer::Unknown => Outcome::CouldNotRun,
        _ => Outcome::Problem,
    })
}

fn print(diagnosis: &Diagnosis) -> std::io::Result<()> {
    let Diagnosis { kind, namespace, name, stage, summary, .. } = diagnosis;
    let style = match stage.layer {
        Layer::None => GOOD,
        _ if stage.state <= State::Unschedulable => BAD,
        _ => WARN,
    };
    let line = |label: &str, text: &str| format!("{DIM}{label:14}{DIM:#}{}\n", printable(text));
    let subject = printable(&format!("{kind} {namespace}/{name}"));
    let mut out =
        format!("{BOLD}{subject}{BOLD:#}: {style}{}{style:#}\n{summary}\n\n", stage.state);
    out += &line("Layer", stage.layer.title());
    if let Some(condition) = &stage.condition {
        let since = condition
            .since
            .map(|time| format!(", since {time} ({} ago)", now().since(time).roughly()));
        out += &line(
            "Condition",
            &format!("{}: {}{}", condition.kind, condition.reason, since.unwrap_or_default()),
        );
        out.extend((!condition.message.is_empty()).then(|| line("", &condition.message)));
    }
    out.extend(stage.pod.iter().map(|(pod, _)| line("Pod", pod)));
    out.extend(diagnosis.place.iter().map(|place| {
        line(
            "Place",
            &format!(
                "{} in its LocalQueue, {} in the ClusterQueue",
                place.in_local_queue, place.in_cluster_queue
            ),
        )
    }));
    out += &line("May change", &diagnosis.changes);
    for (index, link) in diagnosis.path.iter().enumerate() {
        let note = if link.note.is_empty() { String::new() } else { format!(" ({})", link.note) };
        out += &line(
            if index == 0 { "Through" } else { "" },
            &format!("{} {}{note}", link.kind, link.name),
        );
    }
    output::print(&format!("{out}\n"))?;

    if !diagnosis.requests.is_empty() {
        let rows = diagnosis.requests.iter().map(|row| {
            let known = [&row.used, &row.limit, &row.limited_by]
                .map(|cell| cell.clone().unwrap_or("-".to_owned()));
            [row.part.clone(), row.resource.clone(), row.asked.clone()]
                .into_iter()
                .chain(known)
                .collect()
        });
        output::print_table(&["PART", "RESOURCE", "ASKS", "IN USE", "LIMIT", "OF"], rows)?;
        output::print("\n")?;
    }
    let mut out = String::new();
    out.extend(
        (!diagnosis.not_allowed.is_empty()).then(|| {
            line("Not allowed", &format!("to see {}", joined(&diagnosis.not_allowed, "or")))
        }),
    );
    out.extend(diagnosis.unreachable.iter().map(|source| line("Unreachable", source)));
    let _ = writeln!(out, "{DIM}{:14}{DIM:#}{BOLD}{}{BOLD:#}", "Next", diagnosis.next);
    output::print(&out)
}
