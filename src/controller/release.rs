//! Releasing everything that gpugate holds or gates, with the caller's rights and without a running
//! gpugate. It is for an emergency or an uninstall.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::gates::{our_gates, ungate_job};
use super::writes;
use crate::api::kueue::{self, AdmissionCheck, ClusterQueue};
use crate::api::meta::{MetadataOnly, decode};
use crate::api::{REGISTRATIONS, Resource, WORKLOADS};
use crate::cluster::client::{ApiError, Client, NamespacedClient, key_of};
use crate::cluster::reader;
use crate::model::catalogue::Catalogue;
use crate::model::facts::FactKind;
use crate::model::keys;
use crate::model::kueue::KueueWorkload;
use crate::reconcile::write::{WorkloadChange, WorkloadWrite};

const ATTEMPTS_PER_WORKLOAD: u64 = 10;

pub struct ReleaseRequest {
    /// If this is None, all namespaces are released.
    pub namespace: Option<String>,
    /// Whether to delete the webhook registrations first.
    pub unregister: bool,
    /// Whether to take gpugate's AdmissionChecks off every ClusterQueue first.
    pub detach: bool,
    pub dry_run: bool,
}

/// The JSON form is the output of `release -o json`, and must stay stable.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseReport {
    pub dry_run: bool,
    pub released: Vec<ReleasedObject>,
}

#[derive(Serialize)]
pub struct ReleasedObject {
    pub kind: &'static str,
    /// `namespace/name`, or `name` for a cluster-scoped object.
    pub name: String,
    /// Its state before, such as `held` or `gated`.
    pub was: &'static str,
    /// Why it is still in that state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// For a ClusterQueue, the command that gives it its checks back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<String>,
}

impl ReleaseReport {
    pub fn failed(&self) -> usize {
        self.released.iter().filter(|object| object.error.is_some()).count()
    }

    pub fn succeeded(&self) -> usize {
        self.released.len() - self.failed()
    }

    /// Makes one change, unless this is a dry run, and records how it went. One failure does not
    /// stop the rest from being released.
    async fn attempt<T, E: ToString>(
        &mut self,
        resource: Resource,
        name: &str,
        was: &'static str,
        change: impl Future<Output = Result<T, E>>,
    ) -> &mut ReleasedObject {
        let error = if self.dry_run { None } else { change.await.err() };
        let error = error.map(|error| with_hint(error.to_string()));
        self.released.push_mut(ReleasedObject {
            kind: resource.kind,
            name: name.to_owned(),
            was,
            error,
            undo: None,
        })
    }
}

pub async fn release(
    cluster: &NamespacedClient,
    request: &ReleaseRequest,
) -> Result<ReleaseReport, ApiError> {
    let (client, namespace) = (&cluster.client, request.namespace.as_deref());
    // This must work in a broken installation, so unreadable settings give way to the defaults.
    let settings = reader::settings(client, &cluster.namespace).await;
    let catalogue = settings.ok().flatten().unwrap_or_default().catalogue;
    let mut report = ReleaseReport { dry_run: request.dry_run, released: Vec::new() };
    // A running gpugate releases a Workload by itself once its queue has lost the check. So they are listed first.
    let mut blocked = blocked_workloads(client, namespace).await?;
    if request.unregister {
        unregister(client, &mut report).await?;
    }
    if request.detach {
        detach(client, &mut report).await?;
    }
    // Jobs come first, because Kueue would copy their gates back to their Workloads.
    for resource in catalogue.kinds().filter(|kind| kind.is_queued()).map(Resource::from) {
        for job in client.list(resource, namespace, |job| our_gates(job).is_some()).await? {
            report
                .attempt(resource, &key_of(&job), "gated", ungate_job(client, resource, &job))
                .await;
        }
    }
    for (key, state) in blocked_workloads(client, namespace).await? {
        blocked.entry(key).or_insert(state);
    }
    for (key, was) in blocked {
        report.attempt(WORKLOADS, &key, was, release_workload(client, &catalogue, &key)).await;
    }
    Ok(report)
}

/// Returns whether each blocked Workload is `held` or `gated`, by its namespace and name.
async fn blocked_workloads(
    client: &Client,
    namespace: Option<&str>,
) -> Result<BTreeMap<String, &'static str>, ApiError> {
    let state = |workload: &Value| if is_held(workload) { "held" } else { "gated" };
    let blocked = client.list(WORKLOADS, namespace, is_blocked).await?;
    Ok(blocked.iter().map(|workload| (key_of(workload), state(workload))).collect())
}

fn is_blocked(workload: &Value) -> bool {
    is_held(workload) || our_gates(workload).is_some()
}

fn is_held(workload: &Value) -> bool {
    decode(workload.clone())
        .is_ok_and(|MetadataOnly { metadata }| metadata.labels.contains_key(keys::HELD))
}

async fn unregister(client: &Client, report: &mut ReleaseReport) -> Result<(), ApiError> {
    let mut was_registered = false;
    for (resource, name) in REGISTRATIONS {
        if client.get(resource, name).await?.is_some() {
            was_registered = true;
            report.attempt(resource, name, "registered", client.delete(resource, name)).await;
        }
    }
    if was_registered && !report.dry_run {
        // The API server takes a moment to stop calling the webhooks, and does not say when it has.
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    Ok(())
}

async fn detach(client: &Client, report: &mut ReleaseReport) -> Result<(), ApiError> {
    let checks = client.list(FactKind::AdmissionCheck.into(), None, is_our_check).await?;
    let our_names: Vec<String> = checks.iter().map(key_of).collect();
    let resource = Resource::from(FactKind::ClusterQueue);
    for object in client.list(resource, None, |_| true).await? {
        let Ok(queue) = decode::<ClusterQueue>(object) else { continue };
        let mut kept = queue.checks().to_vec();
        kept.retain(|rule| !our_names.contains(&rule.name));
        if kept.len() < queue.checks().len() {
            let strategy = (!kept.is_empty()).then(|| json!({"admissionChecks": kept}));
            let patch = json!({"spec": {"admissionChecksStrategy": strategy}});
            let name = &queue.metadata.name;
            let change = client.patch(resource, name, &patch);
            let detached = report.attempt(resource, name, "carrying the check", change).await;
            let back =
                json!({"spec": {"admissionChecksStrategy": {"admissionChecks": queue.checks()}}});
            detached.undo =
                Some(format!("kubectl patch clusterqueue {name} --type=merge -p '{back}'"));
        }
    }
    Ok(())
}

fn is_our_check(check: &Value) -> bool {
    decode(check.clone()).is_ok_and(|check: AdmissionCheck| check.is_ours())
}

/// Retries for a while, because Kueue writes to the Workload too, and takes a moment to withdraw the
/// quota of one that has just been held.
async fn release_workload(client: &Client, catalogue: &Catalogue, key: &str) -> anyhow::Result<()> {
    let mut last_obstacle = String::new();
    for attempt in 1..=ATTEMPTS_PER_WORKLOAD {
        let Some(object) = client.get(WORKLOADS, key).await?.filter(is_blocked) else {
            return Ok(());
        };
        let workload = decode::<kueue::Workload>(object.clone())?.to_model(catalogue);
        if workload.admission.is_some() && !workload.is_active {
            last_obstacle =
                "Kueue still shows quota for it, and would count that twice; try again once it has pods"
                    .to_owned();
        } else {
            let change = WorkloadChange::Release {
                checks: checks_to_reset(client, &workload).await?,
                is_held: workload.is_held(),
                was_preempted: workload.was_preempted(),
                gates: our_gates(&object).map(str::to_owned),
            };
            match writes::apply(client, catalogue, &WorkloadWrite::to(&workload, change)).await {
                Ok(_) => return Ok(()),
                Err(error) if error.has_code(409) => last_obstacle = error.to_string(),
                Err(error) => return Err(error.into()),
            }
        }
        tokio::time::sleep(Duration::from_millis(50 * attempt)).await;
    }
    anyhow::bail!(last_obstacle)
}

/// The Workload's check entries in state Retry that are ours, or whose AdmissionCheck no longer
/// exists. Each would keep it out of its queue.
async fn checks_to_reset(
    client: &Client,
    workload: &KueueWorkload,
) -> Result<Vec<String>, ApiError> {
    let mut names = Vec::new();
    for entry in workload.checks.iter().filter(|entry| entry.state == "Retry") {
        let check = client.get(FactKind::AdmissionCheck.into(), &entry.name).await?;
        if check.as_ref().is_none_or(is_our_check) {
            names.push(entry.name.clone());
        }
    }
    Ok(names)
}

/// Replaces the API server's error about our own webhook with what to do about it.
fn with_hint(error: String) -> String {
    if error.contains("failed calling webhook") && error.contains(".gpugate.dev") {
        "gpugate's webhook is registered and does not answer; add --unregister".to_owned()
    } else {
        error
    }
}
