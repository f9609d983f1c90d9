//! Removing gpugate's entry from the annotation with which Kueue lets controllers gate a job.

use serde_json::{Value, json};

use crate::api::Resource;
use crate::cluster::client::{ApiError, Client, key_of, version_of};
use crate::model::catalogue::Catalogue;
use crate::model::keys;
use crate::model::kueue::other_gates;
use crate::model::workload::Owner;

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

/// Takes our gate off a job. Returns whether the job had the gate.
pub async fn ungate_job(
    client: &Client,
    resource: Resource,
    job: &Value,
) -> Result<bool, ApiError> {
    let Some(gates) = our_gates(job) else { return Ok(false) };
    let mut patch = without_our_gate(gates);
    // Gates can be removed but never added. If ours is the only one, the patch cannot overwrite another
    // controller's change, and needs no resourceVersion.
    if gates != keys::CONTROLLER {
        json_patch::merge(&mut patch, &json!({"metadata": {"resourceVersion": version_of(job)}}));
    }
    client.patch(resource, &key_of(job), &patch).await?;
    Ok(true)
}

/// The value of the object's gate annotation, if our gate is in it.
pub fn our_gates(object: &Value) -> Option<&str> {
    let gates = object.pointer("/metadata/annotations")?.get(keys::GATED_BY)?.as_str()?;
    other_gates(gates).is_some().then_some(gates)
}

/// A merge patch that removes our gate from `gates`, and the whole annotation if no other is left.
pub(super) fn without_our_gate(gates: &str) -> Value {
    let others = other_gates(gates).filter(|others| !others.is_empty());
    json!({"metadata": {"annotations": {keys::GATED_BY: others}}})
}
