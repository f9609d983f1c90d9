//! The journal's ConfigMaps as plain JSON, read with none of gpugate's own types.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::MultiGzDecoder;
use serde_json::Value;

use super::state::decision;
use crate::ValueExt;
use crate::api::Api;
use crate::cluster::NAMESPACE;

/// Maps whose keys are not gpugate's to choose: Kueue sets them, or they are uids.
const FREE_FORM_MAPS: [&str; 8] = [
    "labels",
    "annotations",
    "open",
    "hasRun",
    "vacancies",
    "lostReplicas",
    "chargedUntil",
    "endedRuns",
];

pub fn config_maps(api: &Api) -> Result<Vec<Value>> {
    api.list(&format!(
        "/api/v1/namespaces/{NAMESPACE}/configmaps?labelSelector=gpugate.dev/journal"
    ))
}

pub fn head(api: &Api) -> Result<Value> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/gpugate-journal");
    Ok(serde_json::from_str(api.get(&path)?.text("/data/head.json"))?)
}

/// A journal with every blob unpacked.
pub struct StoredJournal {
    pub head: Value,
    /// The GPUs in use, which the head's ConfigMap lists.
    pub in_use: Vec<Value>,
    pub checkpoint: Value,
    pub usage_blocks: Vec<Value>,
    /// The entries before the checkpoint.
    pub archived: Vec<Value>,
    /// The entries after the checkpoint.
    pub tail: Vec<Value>,
}

impl StoredJournal {
    /// Unpacks a journal that has a checkpoint, and is so small that each blob is one ConfigMap.
    pub fn unpack(config_maps: &[Value]) -> Result<Self> {
        let named = |name: &str| {
            let found = config_maps.iter().find(|config_map| config_map.name() == name);
            found.with_context(|| format!("ConfigMap {name} is missing"))
        };
        let blobs = |references: &[Value], name_pointer: &str| {
            let mut values = Vec::new();
            for reference in references {
                let part = named(&format!("{}-0", reference.text(name_pointer)))?;
                values.extend(gunzip_json(part.text("/binaryData/gz"))?);
            }
            anyhow::Ok(values)
        };
        let head_map = named("gpugate-journal")?;
        let head: Value = serde_json::from_str(head_map.text("/data/head.json"))?;
        let checkpoint = blobs(std::slice::from_ref(&head), "/checkpoint/name")?.pop();
        let checkpoint = checkpoint.context("the checkpoint is empty")?;
        Ok(Self {
            in_use: match head_map.text("/binaryData/in-use.json.gz") {
                "" => Vec::new(),
                encoded => gunzip_json(encoded)?,
            },
            usage_blocks: blobs(checkpoint.items("/usage"), "/blob/name")?,
            archived: blobs(checkpoint.items("/archives"), "/blob/name")?,
            tail: blobs(head.items("/segments"), "/name")?,
            checkpoint,
            head,
        })
    }

    pub fn read(api: &Api) -> Result<Self> {
        Self::unpack(&config_maps(api)?)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Value> {
        self.archived.iter().chain(&self.tail)
    }

    /// The path and JSON type of every value in the journal and in these Workloads' decision
    /// annotations, such as `head.segments[].bytes: number`.
    pub fn keys(&self, workloads: &[Value]) -> BTreeSet<String> {
        let mut keys = BTreeSet::new();
        add_keys(&mut keys, "head", &self.head);
        add_keys(&mut keys, "checkpoint", &self.checkpoint);
        for list in &self.in_use {
            add_keys(&mut keys, "in-use", list);
        }
        for block in &self.usage_blocks {
            add_keys(&mut keys, "usage", block);
        }
        for entry in self.entries() {
            // Which entry ends a write, and so has a signature, depends on timing.
            let mut unsigned = entry.clone();
            let signature = unsigned.as_object_mut().and_then(|entry| entry.remove("signature"));
            add_keys(&mut keys, "entry.signature", &signature.unwrap_or_default());
            let kind = entry.at("/event").as_str().unwrap_or(entry.text("/type"));
            add_keys(&mut keys, &format!("entry({kind})"), &unsigned);
        }
        for annotation in workloads.iter().map(decision).filter(Value::is_object) {
            let outcome = annotation.text("/decision");
            add_keys(&mut keys, &format!("annotation({outcome})"), &annotation);
        }
        keys
    }
}

/// The JSON values in a gzip stream, which is given in base64.
fn gunzip_json(encoded: &str) -> Result<Vec<Value>> {
    let mut text = String::new();
    MultiGzDecoder::new(BASE64_STANDARD.decode(encoded)?.as_slice()).read_to_string(&mut text)?;
    Ok(serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>()?)
}

fn add_keys(keys: &mut BTreeSet<String>, path: &str, value: &Value) {
    let json_type = match value {
        Value::Object(members) => {
            let own_name = path.rsplit('.').next().unwrap_or(path);
            for (name, member) in members {
                let name = if FREE_FORM_MAPS.contains(&own_name) { "*" } else { name };
                add_keys(keys, &format!("{path}.{name}"), member);
            }
            "object"
        }
        Value::Array(items) => {
            for item in items {
                add_keys(keys, &format!("{path}[]"), item);
            }
            "array"
        }
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        Value::Null => "null",
    };
    keys.insert(format!("{path}: {json_type}"));
}
