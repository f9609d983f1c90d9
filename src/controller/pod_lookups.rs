//! Reading the objects that the pod meter asks for.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::api::NODES;
use crate::cluster::backoff::Backoff;
use crate::cluster::client::{ApiError, Client};
use crate::cluster::owners;
use crate::metering::lookup::{Found, Lookup};
use crate::model::catalogue::Catalogue;
use crate::model::devices::Devices;
use crate::model::facts::{FactKind, Facts};
use crate::model::field::{Field, Read};
use crate::model::json::Json;
use crate::model::kinds::ReadContext;
use crate::model::workload::{Owner, Workload};

/// After this long, a pod is metered without the object that cannot be read.
const MAX_RETRY_TIME: Duration = Duration::from_secs(15);

pub async fn find(client: &Client, lookup: &Lookup, catalogue: &Catalogue) -> Found {
    let (started, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        match read(client, lookup, catalogue).await {
            Ok(found) => return found,
            Err(error) if error.has_code(403) || started.elapsed() >= MAX_RETRY_TIME => {
                tracing::warn!(?lookup, %error, "cannot read this; metering its pods without it");
                return Found::Nothing;
            }
            Err(_) => sleep(backoff.next()).await,
        }
    }
}

async fn read(client: &Client, lookup: &Lookup, catalogue: &Catalogue) -> Result<Found, ApiError> {
    let labels = |object: &Field<'_>| Ok(Found::Labels(object.labels("metadata.labels")?));
    let claim = |object: &Field<'_>| {
        Ok(Found::Claim { uid: object.string("metadata.uid")?, devices: Devices::read(object)? })
    };
    let (resource, key, read): (_, _, fn(&Field<'_>) -> Read<Found>) = match lookup {
        Lookup::Ancestors { namespace, controller } => {
            let facts = Facts::default();
            let context = ReadContext::new(namespace, catalogue, &facts);
            return ancestors(client, controller, context).await;
        }
        Lookup::Node { name } => (NODES, name, labels),
        Lookup::Namespace { name } => (FactKind::Namespace.into(), name, labels),
        Lookup::Claim { key, .. } => (FactKind::ResourceClaim.into(), key, claim),
    };
    let object = client.get(resource, key).await?;
    let found = object.and_then(|object| read(&Field::root(&Json::of(&object))).ok());
    Ok(found.unwrap_or(Found::Nothing))
}

async fn ancestors(
    client: &Client,
    controller: &Owner,
    context: ReadContext<'_>,
) -> Result<Found, ApiError> {
    let (mut owners, mut top) = (Vec::new(), None);
    let mut next = Some(controller.clone());
    while let Some(owner) = next.filter(|_| owners.len() < owners::MAX_ANCESTORS) {
        top = owners::read(client, &owner, context).await?.map(|(_, object)| object);
        next = top.as_ref().and_then(|object| object.controller.clone());
        owners.push(owner);
    }
    owners.shrink_to_fit();
    let top = top.map(|top| Workload { pod_sets: Vec::new(), ..top }.into());
    Ok(Found::Ancestors { owners, top })
}
