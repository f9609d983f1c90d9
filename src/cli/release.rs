//! `gpugate release`: let go of everything that gpugate holds or gates. It needs no running gpugate.

use std::time::Duration;

use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};

use super::output::{self, Format};
use super::{Home, Outcome};
use crate::api::{REGISTRATIONS, Resource, WORKLOADS};
use crate::cluster::client::{ApiError, Client, key_of};
use crate::cluster::reader;
use crate::controller::gates::{our_gates, ungate_job};
use crate::controller::writes;
use crate::ledger::desk::{Step, Write};
use crate::model::catalogue::Catalogue;
use crate::model::facts::FactKind;
use crate::model::field::Field;
use crate::model::json::Json;
use crate::model::keys;

use crate::model::kueue::KueueWorkload;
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
    home: Home,
}

#[derive(Serialize)]
struct Released {
    kind: &'static str,
    /// `namespace/name`.
    name: String,
    was: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub async fn run(options: Options) -> anyhow::Result<Outcome> {
    let (client, namespace) = (options.home.connection.open().await?, options.namespace.as_deref());
    // This must work whatever state the installation is in.
    let settings = reader::settings(&client, &options.home.gpugate_namespace).await;
    let catalogue = settings.ok().flatten().unwrap_or_default().accelerators;
    let mut released = Vec::new();
    if options.unregister {
        released.extend(unregister(&client, options.dry_run).await?);
    }
    if options.detach {
        released.extend(detach(&client, options.dry_run).await?);
    }
    // Jobs first: Kueue would copy their gates back to their Workloads.
    for resource in catalogue.kinds().filter(|kind| kind.is_queued()).map(Resource::from) {
        for job in client.list(resource, namespace, |job| our_gates(job).is_some()).await? {
            let outcome =
                if options.dry_run { Ok(true) } else { ungate_job(&client, resource, &job).await };
            released.push(Released {
                kind: resource.kind,
                name: key_of(&job),
                was: "gated",
                error: outcome.err().map(explain),
            });
        }
    }
    let is_held = |workload: &Value| {
        workload.pointer("/metadata/labels").and_then(|labels| labels.get(keys::HELD)).is_some()
    };
    for workload in
        client.list(WORKLOADS, namespace, |w| is_held(w) || our_gates(w).is_some()).await?
    {
        let name = key_of(&workload);
        let error =
            if options.dry_run { None } else { release(&client, &catalogue, &name).await.err() };
        released.push(Released {
            kind: WORKLOADS.kind,
            name,
            was: if is_held(&workload) { "held" } else { "gated" },
            error,
        });
    }

    let failed = released.iter().filter(|released| released.error.is_some()).count();
    match options.output {
        Format::Json => {
            output::print_json(&json!({"dryRun": options.dry_run, "released": released}))?
        }
        Format::Text => output::print(&describe(&released, failed, &options))?,
    }
    Ok(if failed == 0 { Outcome::Fine } else { Outcome::Problem })
}

async fn unregister(client: &Client, is_dry: bool) -> Result<Vec<Released>, ApiError> {
    let mut removed = Vec::new();
    for (resource, name) in REGISTRATIONS {
        if client.get(resource, name).await?.is_some() {
            let error =
                if is_dry { None } else { client.delete(resource, name).await.err().map(explain) };
            removed.push(Released {
                kind: resource.kind,
                name: name.to_owned(),
                was: "registered",
                error,
            });
        }
    }
    if !is_dry && !removed.is_empty() {
        // The API server takes a moment to stop calling them, and does not say when it has.
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    Ok(removed)
}

async fn detach(client: &Client, is_dry: bool) -> Result<Vec<Released>, ApiError> {
    const CHECKS: &str = "/spec/admissionChecksStrategy/admissionChecks";
    let ours = client.list(FactKind::AdmissionCheck.into(), None, is_ours).await?;
    let is_theirs = |entry: &&Value| {
        ours.iter().all(|check| check.pointer("/metadata/name") != entry.get("name"))
    };
    let (queues, mut detached) = (Resource::from(FactKind::ClusterQueue), Vec::new());
    for queue in client.list(queues, None, |_| true).await? {
        let Some(all) = queue.pointer(CHECKS).and_then(Value::as_array) else { continue };
        let kept: Vec<&Value> = all.iter().filter(is_theirs).collect();
        if kept.len() < all.len() {
            let (name, strategy) =
                (key_of(&queue), (!kept.is_empty()).then(|| json!({"admissionChecks": kept})));
            let patch = json!({"spec": {"admissionChecksStrategy": strategy}});
            let error = if is_dry {
                None
            } else {
                client.patch(queues, &name, &patch).await.err().map(explain)
            };
            detached.push(Released { kind: queues.kind, name, was: "carrying the check", error });
        }
    }
    Ok(detached)
}

fn is_ours(check: &Value) -> bool {
    check.pointer("/spec/controllerName").is_some_and(|name| name == keys::CONTROLLER)
}

async fn release(client: &Client, catalogue: &Catalogue, key: &str) -> Result<(), String> {
    let mut last = String::new();
    // Kueue writes to it too, and a fresh hold takes Kueue a moment to act on.
    for attempt in 1..=10 {
        let Some(object) = client.get(WORKLOADS, key).await.map_err(explain)? else {
            return Ok(());
        };
        let workload = KueueWorkload::read(&Field::root(&Json::of(&object)), catalogue)
            .map_err(|bad| bad.to_string())?;
        if workload.admission.is_some() && !workload.is_active {
            last = "Kueue still shows quota for it, and would count that twice; try again once it has pods".to_owned();
        } else {
            let step = Step::Release {
                checks: waiting_checks(client, &workload).await.map_err(explain)?,
                is_held: workload.is_held(),
                gates: our_gates(&object).map(str::to_owned),
            };
            match writes::apply(client, catalogue, &Write::to(&workload, step)).await {
                Err(error) if error.has_code(409) => last = error.to_string(),
                other => return other.map(drop).map_err(explain),
            }
        }
        tokio::time::sleep(Duration::from_millis(50 * attempt)).await;
    }
    Err(last)
}

/// Our entries that would keep it out of its queue, those of a check that is gone included.
async fn waiting_checks(
    client: &Client,
    workload: &KueueWorkload,
) -> Result<Vec<String>, ApiError> {
    let mut ours = Vec::new();
    for entry in workload.checks.iter().filter(|entry| entry.state == "Retry") {
        let check = client.get(FactKind::AdmissionCheck.into(), &entry.name).await?;
        if check.as_ref().is_none_or(is_ours) {
            ours.push(entry.name.clone());
        }
    }
    Ok(ours)
}

fn explain(error: ApiError) -> String {
    match error.to_string() {
        text if text.contains("failed calling webhook") && text.contains(".gpugate.dev") => {
            "gpugate's webhook is registered and does not answer; add --unregister".to_owned()
        }
        text => text,
    }
}

fn describe(released: &[Released], failed: usize, options: &Options) -> String {
    let line = |Released { kind, name, was, error }: &Released| match error {
        Some(error) => printable(&format!("{kind} {name}: still {was}: {error}")) + "\n",
        None => format!("{kind} {name}: was {was}\n"),
    };
    let lines: String = released.iter().map(line).collect();
    let (verb, count) = (
        if options.dry_run { "Would release" } else { "Released" },
        counted(released.len() - failed, "object"),
    );
    let next =
        "While a ClusterQueue carries the check, its work waits for gpugate; see --detach.\n";
    format!("{lines}{verb} {count}; {failed} failed.\n{}", if options.detach { "" } else { next })
}
