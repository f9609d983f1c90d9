//! One look at a cluster with the caller's own rights, for a command.

use std::sync::Arc;

use serde_json::Value;

use super::cache::with_live;
use super::client::{ApiError, Client, key_of};
use crate::api::{BUDGETS, CONFIG_MAPS, EXCEPTIONS, POLICIES, Resource};
use crate::manifest;
use crate::model::facts::{FactKind, Need};
use crate::model::field::Field;
use crate::model::json::Json;
use crate::policy::budget::Budget;
use crate::policy::budget::balance::Balance;
use crate::policy::compile::Policy;
use crate::policy::exception::Exception;
use crate::policy::settings::Settings;
use crate::policy::snapshot::{Snapshot, Source};

pub struct ClusterReader {
    pub client: Client,
    /// A fact that the caller may not read is missing from it, as from files that leave it out.
    pub snapshot: Snapshot,
    /// What the caller was not allowed to see.
    pub forbidden: Vec<String>,
    tried: Vec<Need>,
}

/// Those that the chart gave the server. None if there are none, or the caller may not read them.
pub async fn settings(client: &Client, namespace: &str) -> Result<Option<Settings>, ApiError> {
    let stored = match client.get(CONFIG_MAPS, &format!("{namespace}/gpugate-settings")).await {
        Err(error) if error.has_code(403) => None,
        other => other?,
    };
    let text =
        stored.as_ref().and_then(|stored| stored.get("data")?.get("settings.yaml")?.as_str());
    let unreadable =
        |cause| ApiError::Config(format!("ConfigMap {namespace}/gpugate-settings: {cause}"));
    let read = |text| Settings::read(&manifest::parse_one(text)?).map_err(|bad| bad.to_string());
    text.map(|text| read(text).map_err(unreadable)).transpose()
}

impl ClusterReader {
    pub fn new(client: Client, settings: Arc<Settings>) -> Self {
        Self {
            client,
            snapshot: Snapshot::new(Source::Files, settings),
            forbidden: Vec::new(),
            tried: Vec::new(),
        }
    }

    /// Reads the policies, budgets and exceptions, and the facts of one namespace or of all.
    pub async fn read_rules(&mut self, namespace: Option<&str>) -> Result<(), ApiError> {
        fn compiled<T>(
            objects: &[Value],
            compile: fn(&str, &Value) -> T,
        ) -> impl Iterator<Item = Arc<T>> {
            objects.iter().map(move |object| {
                Arc::new(compile(&key_of(object), object.get("spec").unwrap_or(&Value::Null)))
            })
        }
        let (policies, budgets) =
            (self.list(POLICIES, None).await?, self.list(BUDGETS, None).await?);
        self.snapshot.set_policies(compiled(&policies, Policy::compile));
        self.snapshot.set_budgets(compiled(&budgets, Budget::compile));
        self.snapshot.balances = Arc::new(
            budgets.iter().map(|budget| (key_of(budget), Balance::on(budget).into())).collect(),
        );
        self.snapshot.exceptions =
            compiled(&self.list(EXCEPTIONS, None).await?, Exception::compile).collect();

        for kind in FactKind::ALL.into_iter().filter(|kind| !kind.is_read_on_demand()) {
            // One that cannot be listed may still be read by name, when a rule needs it.
            let objects = match self
                .client
                .list(kind.into(), namespace.filter(|_| kind.is_namespaced()), |_| true)
                .await
            {
                Err(error) if error.has_code(403) => continue,
                other => other?,
            };
            for object in objects {
                let _ = self
                    .snapshot
                    .facts
                    .table(kind)
                    .learn(&key_of(&object), Some(&Field::root(&Json::of(&object))));
            }
        }
        Ok(())
    }

    /// Empty, and noted as forbidden, where the caller may not list them.
    pub async fn list(
        &mut self,
        resource: Resource,
        namespace: Option<&str>,
    ) -> Result<Vec<Value>, ApiError> {
        let listed = self.client.list(resource, namespace, |_| true).await;
        Ok(self.if_allowed(resource.plural, listed)?.unwrap_or_default())
    }

    /// None where the answer is that the caller may not see `what`, which is then noted.
    pub fn if_allowed<T>(
        &mut self,
        what: &str,
        answer: Result<T, ApiError>,
    ) -> Result<Option<T>, ApiError> {
        match answer {
            Err(error) if error.has_code(403) => {
                self.forbidden.extend(
                    (!self.forbidden.iter().any(|noted| noted == what)).then(|| what.to_owned()),
                );
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Reads the facts that have not been tried yet. False if there was none.
    pub async fn read_missing(
        &mut self,
        needs: impl IntoIterator<Item = Need>,
    ) -> Result<bool, ApiError> {
        let before = self.tried.len();
        for need in needs {
            if !self.tried.contains(&need) {
                let fuller =
                    with_live(&self.client, &self.snapshot, std::slice::from_ref(&need)).await;
                if let Some(fuller) = self.if_allowed(&need.to_string(), fuller)? {
                    self.snapshot = fuller;
                }
                self.tried.push(need);
            }
        }
        Ok(self.tried.len() > before)
    }
}
