//! Carrying out a step on a Workload and its job. Each write to a Workload names the version that
//! it was decided on, so a late one fails rather than starts a job.

use k8s_openapi::api::core::v1::ObjectReference;
use serde_json::{Value, json};

use super::events::{self, EventType, Notice};
use crate::api::{Resource, WORKLOADS};
use crate::cluster::client::{ApiError, Client, version_of};
use crate::cluster::{now, owners};
use crate::ledger::decision::Outcome;
use crate::ledger::desk::{OwnerRead, Step, Write};
use crate::ledger::note::Note;
use crate::model::catalogue::Catalogue;
use crate::model::facts::Facts;
use crate::model::keys;
use crate::model::kinds::Context;
use crate::model::kueue::other_gates;
use crate::model::workload::{Owner, Workload};
use crate::policy::pod_group;

/// Returns the Workload's version afterwards.
pub async fn apply(
    client: &Client,
    catalogue: &Catalogue,
    write: &Write,
) -> Result<String, ApiError> {
    let mut target = Target { client, write, version: write.version.clone() };
    match &write.step {
        Step::Answer { note, annotates, checks } => {
            if *annotates {
                target.annotate(note, &json!({})).await?;
            }
            target.set_checks(checks, note.state(), &note.message()).await?;
        }
        Step::Stop { note } => target.annotate(note, &json!({"active": false})).await?,
        Step::StopAtRunTime { run_time } => {
            let message =
                format!("gpugate stopped this pod group at the end of its run time of {run_time}.");
            let id = format!("run-time-{}-{}", write.uid, run_time.0);
            target.tell(&id, EventType::Warning, "RunTimeExceeded", &message).await;
            let annotations = json!({keys::RUN_TIME_EXCEEDED: run_time.0.to_string()});
            target
                .patch(json!({"metadata": {"annotations": annotations}, "spec": {"active": false}}))
                .await?;
        }
        Step::Release { checks, is_held, gates } => {
            target.set_checks(checks, "Pending", "").await?;
            if *is_held {
                let metadata =
                    json!({"labels": {keys::HELD: null}, "annotations": {keys::DECISION: null}});
                target.patch(json!({"metadata": metadata, "spec": {"active": true}})).await?;
                target
                    .tell(
                        &format!("resumed-{}", target.version),
                        EventType::Normal,
                        "Resumed",
                        "gpugate no longer holds this job. It is back in its queue.",
                    )
                    .await;
            }
            if let Some(gates) = gates {
                target.ungate(gates, catalogue).await?;
            }
        }
    }
    Ok(target.version)
}

struct Target<'a> {
    client: &'a Client,
    write: &'a Write,
    version: String,
}

impl Target<'_> {
    fn names(&self) -> (&str, &str) {
        self.write.key.split_once('/').unwrap_or_default()
    }

    async fn patch(&mut self, mut patch: Value) -> Result<(), ApiError> {
        json_patch::merge(&mut patch, &json!({"metadata": {"resourceVersion": self.version}}));
        let stored = self.client.patch(WORKLOADS, &self.write.key, &patch).await?;
        self.version = version_of(&stored).unwrap_or_default().to_owned();
        Ok(())
    }

    /// The Event goes first: its name makes a repeat harmless, while nothing would repeat a lost one.
    async fn annotate(&mut self, note: &Note, spec: &Value) -> Result<(), ApiError> {
        let reason = match note.decision.outcome {
            Outcome::Allow => note.decision.figures.as_ref().map(|_| "OverLimit"),
            Outcome::Hold => Some("Held"),
            Outcome::Deny => Some("Rejected"),
        };
        if let Some(reason) = reason {
            self.tell(&note.id, EventType::Warning, reason, &note.message()).await;
        }
        let labels = json!({keys::HELD: note.is(Outcome::Hold).then_some("true")});
        let annotations = json!({keys::DECISION: json!(note).to_string()});
        self.patch(
            json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}),
        )
        .await
    }

    async fn set_checks(
        &mut self,
        checks: &[String],
        state: &str,
        message: &str,
    ) -> Result<(), ApiError> {
        if checks.is_empty() {
            return Ok(());
        }
        let entry = |name| json!({"name": name, "state": state, "message": message, "lastTransitionTime": now()});
        let (namespace, name) = self.names();
        let metadata = json!({"namespace": namespace, "name": name, "uid": self.write.uid, "resourceVersion": self.version});
        let status = json!({"admissionChecks": checks.iter().map(entry).collect::<Vec<_>>()});
        let stored = self.client.apply_status(WORKLOADS, &metadata, &status).await?;
        self.version = version_of(&stored).unwrap_or_default().to_owned();
        Ok(())
    }

    /// On the job where it has the gate, because Kueue copies the job's gates back to the Workload.
    async fn ungate(&mut self, gates: &str, catalogue: &Catalogue) -> Result<(), ApiError> {
        if let Some(owner) = &self.write.owner
            && ungate_owner(self.client, &self.write.key, owner, catalogue).await?
        {
            return Ok(());
        }
        self.patch(without_our_gate(gates)).await
    }

    /// Sends an Event on the job, which is where its owner looks. With no job, it goes on the Workload.
    async fn tell(&self, id: &str, event_type: EventType, reason: &str, message: &str) {
        let (namespace, name) = self.names();
        let mut subject = match &self.write.owner {
            Some(owner) => ObjectReference {
                api_version: Some(owner.api_version.clone()),
                kind: Some(owner.kind.clone()),
                name: Some(owner.name.clone()),
                uid: Some(owner.uid.clone()),
                ..ObjectReference::default()
            },
            None => events::reference(WORKLOADS, name, &self.write.uid),
        };
        subject.namespace = Some(namespace.to_owned());
        events::send(self.client, subject, Notice { id, event_type, reason, message }).await;
    }
}

/// Takes our gate off the job of the Workload at `key`. Returns whether the job had the gate.
pub async fn ungate_owner(
    client: &Client,
    key: &str,
    owner: &Owner,
    catalogue: &Catalogue,
) -> Result<bool, ApiError> {
    let Some(kind) = catalogue.kind_of(owner) else { return Ok(false) };
    let (namespace, _) = key.split_once('/').unwrap_or_default();
    match client.get(kind.into(), &format!("{namespace}/{}", owner.name)).await? {
        // A new job that has taken the owner's name keeps its own gate.
        Some(job) if job.pointer("/metadata/uid").is_some_and(|uid| *uid == owner.uid) => {
            ungate_job(client, kind.into(), &job).await
        }
        _ => Ok(false),
    }
}

/// Takes our gate off a job. False if it has none.
pub async fn ungate_job(
    client: &Client,
    resource: Resource,
    job: &Value,
) -> Result<bool, ApiError> {
    let Some(gates) = our_gates(job) else { return Ok(false) };
    let mut patch = without_our_gate(gates);
    // Gates can only be removed, so with ours alone there is nobody's change to overwrite.
    if gates != keys::CONTROLLER {
        json_patch::merge(&mut patch, &json!({"metadata": {"resourceVersion": version_of(job)}}));
    }
    client.patch(resource, &crate::cluster::client::key_of(job), &patch).await.map(|_| true)
}

/// The object's gates, if ours is among them.
pub fn our_gates(object: &Value) -> Option<&str> {
    let gates = object.pointer("/metadata/annotations")?.get(keys::GATED_BY)?.as_str()?;
    other_gates(gates).map(|_| gates)
}

fn without_our_gate(gates: &str) -> Value {
    json!({"metadata": {"annotations": {keys::GATED_BY: other_gates(gates).filter(|rest| !rest.is_empty())}}})
}

/// The metadata of the job behind the Workload at `key`. For a Deployment's pod, the Deployment's.
/// Only a pod group has several `references`.
pub async fn read_owner(
    client: &Client,
    key: &str,
    references: &[Owner],
    catalogue: &Catalogue,
) -> OwnerRead {
    let (namespace, _) = key.split_once('/').unwrap_or_default();
    let context = Context { namespace, catalogue, facts: &Facts::default() };
    let read = async {
        let mut found = Vec::new();
        for owner in references {
            found.extend(owners::read(client, owner, context).await?.map(|(_, job)| job));
        }
        let Some(job) = pod_group::representative(&found) else { return Ok(None) };
        let deployment = owners::grandparent(client, &job, owners::OF_DEPLOYMENT, context).await?;
        Ok::<_, ApiError>(Some(deployment.map_or(job, |(_, deployment)| deployment)))
    };
    match read.await {
        Ok(Some(job)) => OwnerRead::Found(Workload { pod_sets: Vec::new(), ..job }.into()),
        Ok(None) => OwnerRead::Gone,
        Err(error) => {
            tracing::warn!(workload = key, %error, "cannot read this Workload's job; trying again");
            if error.has_code(403) { OwnerRead::Forbidden } else { OwnerRead::Failed }
        }
    }
}
