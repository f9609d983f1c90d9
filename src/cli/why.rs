//! `gpugate why`: why a job waits, who owns the reason, and what to do next.

use anyhow::{Context, bail};
use clap::Args;

use super::output::{self, BAD, BOLD, DIM, Format, GOOD, WARN};
use super::{ExitStatus, InstallationArgs, held_by_pods};
use crate::cluster::now;
use crate::model::prose::{joined, printable, quoted};
use crate::views::installation;
use crate::views::progress::{Layer, Severity};
use crate::views::why::{self, Diagnosis, Neighbour, RequestedResource};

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
    installation: InstallationArgs,
}

pub async fn run(options: Options) -> anyhow::Result<ExitStatus> {
    let job = options.job.join("/");
    let (kind, name) = job
        .split_once('/')
        .with_context(|| format!("name the kind too, as in job/{}", printable(&job)))?;
    let cluster = options.installation.open().await?;
    let reader = installation::reader(&cluster, None).await?;
    let catalogue = &reader.snapshot.settings.catalogue;
    let Some(resource) = why::find_resource(catalogue, kind) else {
        let known: Vec<&str> = catalogue.kinds().map(|kind| kind.name).collect();
        bail!("{} is none of {} or Workload", quoted(kind), known.join(", "));
    };
    let namespace = options.namespace.unwrap_or(reader.client.default_namespace().to_owned());
    let Some(diagnosis) = why::explain(&cluster, reader, resource, &namespace, name).await? else {
        bail!(
            "namespace {} has no {} named {}. A job that is refused at apply is never stored",
            quoted(&namespace),
            resource.kind,
            quoted(name)
        );
    };
    match options.output {
        Format::Json => output::print_json(&diagnosis)?,
        Format::Text => print(&diagnosis)?,
    }
    Ok(match diagnosis.status.layer {
        Layer::None => ExitStatus::Success,
        Layer::Unknown => ExitStatus::CouldNotRun,
        _ => ExitStatus::Problem,
    })
}

fn print(diagnosis: &Diagnosis) -> std::io::Result<()> {
    let Diagnosis { kind, namespace, name, status, advice, .. } = diagnosis;
    let style = match status.severity() {
        Severity::Good | Severity::Idle => GOOD,
        Severity::Bad => BAD,
        Severity::Held | Severity::Waiting | Severity::Unknown => WARN,
    };
    let job = printable(&format!("{kind} {namespace}/{name}"));
    output::print(&format!(
        "{BOLD}{job}{BOLD:#}: {style}{}{style:#}\n{}\n\n",
        status.state, advice.summary
    ))?;
    print_field("Layer", status.layer.title())?;
    if let Some(condition) = &status.condition {
        let mut text = format!("{}: {}", condition.kind, condition.reason);
        if let Some(time) = condition.since {
            text += &format!(", since {}", time.with_distance(now()));
        }
        print_field("Condition", &text)?;
        if !condition.message.is_empty() {
            print_field("", &condition.message)?;
        }
    }
    if let Some(pod) = &status.pod {
        print_field("Pod", pod)?;
    }
    if let Some(position) = &diagnosis.position {
        print_field("Place", &position.to_string())?;
    }
    if let Some(plan) = &diagnosis.planned_start {
        print_field("Plan", &plan.to_string())?;
    }
    for (index, Neighbour { job, gpus, until, waits }) in diagnosis.behind.iter().enumerate() {
        let until = until.map_or("with no time limit".to_owned(), |it| {
            format!("until {}", it.with_distance(now()))
        });
        let state = if *waits {
            format!("waits for {gpus} GPUs")
        } else {
            format!("has {gpus} of those GPUs, {until}")
        };
        let text = format!("{}/{} {state}", job.kind, job.name);
        print_field(if index == 0 { "Behind" } else { "" }, &text)?;
    }
    print_field("May change", &advice.changes)?;
    if let Some(notice) = &diagnosis.default_time_limit {
        print_field("Time limit", notice)?;
    }
    for (index, object) in diagnosis.related.iter().enumerate() {
        let mut text = format!("{} {}", object.kind, object.name);
        if !object.note.is_empty() {
            text += &format!(" ({})", object.note);
        }
        print_field(if index == 0 { "Through" } else { "" }, &text)?;
    }
    output::print("\n")?;

    if !diagnosis.requests.is_empty() {
        let header = ["PART", "RESOURCE", "ASKS", "IN USE", "LIMIT", "OF"];
        output::print_table(&header, diagnosis.requests.iter().map(request_cells))?;
        output::print("\n")?;
    }
    held_by_pods::print(&diagnosis.held_by_pods)?;
    if !diagnosis.not_allowed.is_empty() {
        print_field("Not allowed", &format!("to see {}", joined(&diagnosis.not_allowed, "or")))?;
    }
    for server in &diagnosis.unreachable {
        print_field("Unreachable", server)?;
    }
    output::print(&format!("{DIM}{:14}{DIM:#}{BOLD}{}{BOLD:#}\n", "Next", advice.next))
}

fn print_field(label: &str, text: &str) -> std::io::Result<()> {
    output::print(&format!("{DIM}{label:14}{DIM:#}{}\n", printable(text)))
}

fn request_cells(request: &RequestedResource) -> Vec<String> {
    let or_dash = |cell: &Option<String>| cell.clone().unwrap_or("-".to_owned());
    vec![
        request.pod_set.clone(),
        request.resource.clone(),
        request.asked.clone(),
        or_dash(&request.used),
        or_dash(&request.limit),
        or_dash(&request.limited_by),
    ]
}
