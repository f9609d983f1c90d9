//! Reading a cluster once, with the caller's own rights, for a command or a console page.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use super::cache::with_live;
use super::client::{ApiError, Client, key_of};
use crate::api::Resource;
use crate::api::snapshot_builder::{InputKind, SnapshotBuilder};
use crate::manifest;
use crate::model::facts::{FactKind, MissingFact};
use crate::policy::settings::Settings;
use crate::policy::snapshot::{FactSource, Snapshot};

const SETTINGS: &str = "gpugate-settings";

/// Reads what the caller is allowed to read, and keeps a list of what was forbidden.
pub struct ClusterReader {
    pub client: Client,
    /// A fact that the caller may not read is missing here, so the rules that need it are skipped.
    pub snapshot: Snapshot,
    /// Descriptions of what the caller was not allowed to read.
    pub forbidden: Vec<String>,
    /// The kinds of fact that the caller may not list.
    pub unlisted: Vec<FactKind>,
    /// The facts that have been requested by name, so that none is requested twice.
    tried: HashSet<MissingFact>,
}

/// Reads the settings that the chart gave the server. Returns None if there are none, or if the
/// caller may not read them.
pub async fn settings(client: &Client, namespace: &str) -> Result<Option<Settings>, ApiError> {
    let stored = match client.namespaced::<ConfigMap>(namespace).get(SETTINGS).await {
        Err(error) if error.has_code(403) => None,
        other => other?,
    };
    let Some(text) = stored.and_then(|stored| stored.data?.remove("settings.yaml")) else {
        return Ok(None);
    };
    manifest::parse_one(&text)
        .and_then(|value| Settings::read(&value).map_err(|error| error.to_string()))
        .map(Some)
        .map_err(|cause| ApiError::Config(format!("ConfigMap {namespace}/{SETTINGS}: {cause}")))
}

impl ClusterReader {
    pub fn new(client: Client, settings: Arc<Settings>) -> Self {
        Self {
            client,
            // As with files, a rule is skipped if its fact is missing, which here means forbidden.
            snapshot: Snapshot::new(FactSource::Files, settings),
            forbidden: Vec::new(),
            unlisted: Vec::new(),
            tried: HashSet::new(),
        }
    }

    /// Starts again from this snapshot, so that any fact which it lacks is asked for again.
    pub fn use_snapshot(&mut self, snapshot: Snapshot) {
        self.snapshot = snapshot;
        self.tried.clear();
    }

    /// Reads the policies, budgets and exceptions, and the facts of one namespace or of all.
    pub async fn read_rules(&mut self, namespace: Option<&str>) -> Result<(), ApiError> {
        let mut builder = SnapshotBuilder::new(self.snapshot.clone());
        for kind in InputKind::listed() {
            let objects = match kind {
                InputKind::Fact(fact) => {
                    let namespace = if fact.is_namespaced() { namespace } else { None };
                    match self.client.list(kind.into(), namespace, |_| true).await {
                        // The caller may still be allowed to read one by name when a rule needs it.
                        Err(error) if error.has_code(403) => {
                            self.unlisted.push(fact);
                            continue;
                        }
                        other => other?,
                    }
                }
                _ => self.list(kind.into(), None).await?,
            };
            for object in objects {
                // An unreadable fact stays unknown. Its error is reported if a rule needs it.
                let _ = builder.put(kind, &key_of(&object), &object);
            }
        }
        self.snapshot = builder.build();
        Ok(())
    }

    /// Lists a resource. If the caller may not, the list is empty and the resource is added to
    /// `forbidden`.
    pub async fn list(
        &mut self,
        resource: Resource,
        namespace: Option<&str>,
    ) -> Result<Vec<Value>, ApiError> {
        let listed = self.client.list(resource, namespace, |_| true).await;
        Ok(self.if_allowed(resource.plural, listed)?.unwrap_or_default())
    }

    /// Turns a 403 into None, and adds `what` to `forbidden`.
    pub fn if_allowed<T>(
        &mut self,
        what: &str,
        answer: Result<T, ApiError>,
    ) -> Result<Option<T>, ApiError> {
        match answer {
            Err(error) if error.has_code(403) => {
                if !self.forbidden.iter().any(|known| known == what) {
                    self.forbidden.push(what.to_owned());
                }
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Reads by name the needed facts that have not been requested yet. Returns whether there were
    /// any, in which case the caller should evaluate again.
    pub async fn read_missing(
        &mut self,
        needs: impl IntoIterator<Item = MissingFact>,
    ) -> Result<bool, ApiError> {
        let before = self.tried.len();
        for need in needs {
            if !self.tried.contains(&need) {
                let extended =
                    with_live(&self.client, &self.snapshot, std::slice::from_ref(&need)).await;
                if let Some(extended) = self.if_allowed(&need.to_string(), extended)? {
                    self.snapshot = extended;
                }
                self.tried.insert(need);
            }
        }
        Ok(self.tried.len() > before)
    }
}
