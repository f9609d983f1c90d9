//! One policy, exception, budget or object of Kueue's: its status, its spec and what it is related to.

mod spec;

use serde::Deserialize;

pub use self::spec::SpecLine;
use super::listing::{Listing, Unavailable};
use super::overview::Overview;
use super::progress::Observation;
use super::relations;
use crate::api::meta::{Conditions, decode};
use crate::cluster::client::Client;
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::prose::quoted;

pub struct ObjectView {
    pub stored: Result<StoredObject, Unavailable>,
    /// These come from other objects too, so a viewer who may not read this one can have some.
    pub neighbours: Vec<(ObjectKind, Listing<ObjectRef>)>,
}

pub struct StoredObject {
    pub conditions: Vec<Observation>,
    pub warnings: Vec<String>,
    pub spec: Vec<SpecLine>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Conditions,
    warnings: Vec<String>,
}

impl ObjectView {
    pub async fn read(client: &Client, object: &ObjectRef, overview: &Overview) -> Self {
        let neighbours = relations::neighbours(object, overview);
        let is_named = neighbours.iter().any(|(_, related)| related.is_ok());
        let stored = read_stored(client, object).await.and_then(|stored| {
            let name = format!("{} named {}", object.kind, quoted(&object.name));
            stored.ok_or_else(|| match object.kind {
                ObjectKind::Cohort if is_named => Unavailable::Empty(
                    "This cohort has no object. It exists because others name it.".to_owned(),
                ),
                _ => Unavailable::Missing(format!("There is no {name}.")),
            })
        });
        Self { stored, neighbours }
    }
}

async fn read_stored(
    client: &Client,
    object: &ObjectRef,
) -> Result<Option<StoredObject>, Unavailable> {
    let is_key = object.name.contains('/') == (object.kind == ObjectKind::LocalQueue);
    let Some(resource) = relations::resource_of(object.kind).filter(|_| is_key) else {
        return Ok(None);
    };
    let stored = match client.get(resource, &object.name).await {
        Err(error) if error.has_code(403) => {
            return Err(Unavailable::Forbidden(format!("this {}", object.kind)));
        }
        answer => answer?,
    };
    Ok(stored.map(|stored| {
        let status: Status =
            stored.get("status").and_then(|it| decode(it.clone()).ok()).unwrap_or_default();
        StoredObject {
            conditions: status.conditions.0.iter().map(Observation::from).collect(),
            warnings: status.warnings,
            spec: stored.get("spec").map(spec::lines).unwrap_or_default(),
        }
    }))
}
