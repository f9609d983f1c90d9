//! Following ownerReferences to the objects that they name.

use serde_json::Value;

use super::client::{ApiError, Client};
use crate::model::json::Json;
use crate::model::kinds::ReadContext;
use crate::model::workload::{Owner, Workload};

/// The kinds above a Deployment's pod, for [`grandparent`].
pub const OF_DEPLOYMENT: [&str; 2] = ["ReplicaSet", "Deployment"];

/// Reads an owner, and returns it both as stored and as the rules see it. Returns None if it is gone,
/// if another object has taken its name, or if gpugate does not know its kind.
pub async fn read(
    client: &Client,
    owner: &Owner,
    context: ReadContext<'_>,
) -> Result<Option<(Value, Workload)>, ApiError> {
    let Some(kind) = context.catalogue.kind_of(owner) else { return Ok(None) };
    let Some(object) =
        client.get(kind.into(), &format!("{}/{}", context.namespace, owner.name)).await?
    else {
        return Ok(None);
    };
    let workload =
        kind.read(&Json::of(&object), context).ok().filter(|workload| workload.uid == owner.uid);
    Ok(workload.map(|workload| (object, workload)))
}

/// Reads the controller of a pod's controller. Returns None unless the parent and the grandparent are
/// of the two `kinds`, in that order.
pub async fn grandparent(
    client: &Client,
    pod: &Workload,
    kinds: [&str; 2],
    context: ReadContext<'_>,
) -> Result<Option<(Value, Workload)>, ApiError> {
    let [parent, grandparent] = kinds;
    let Some(owner) = pod.controller.as_ref().filter(|owner| owner.kind == parent) else {
        return Ok(None);
    };
    match read(client, owner, context).await?.and_then(|(_, parent)| parent.controller) {
        Some(owner) if owner.kind == grandparent => read(client, &owner, context).await,
        _ => Ok(None),
    }
}
