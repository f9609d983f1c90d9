//! One namespace's GPUAllowance.

mod tables;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::tables::{Cell, Part, Table};
use super::listing::{Unavailable, distinct};
use crate::allowance::NAME;
use crate::allowance::status::Allowance;
use crate::api::ALLOWANCES;
use crate::cluster::client::Client;
use crate::model::facts::FactKind;
use crate::model::prose::quoted;
use crate::model::time::Time;

/// The JSON form is the output of `balance -o json`, and must stay stable.
#[derive(Serialize)]
pub struct BalanceView {
    pub namespace: String,
    #[serde(flatten)]
    pub allowance: Allowance,
}

impl BalanceView {
    pub async fn read(client: &Client, namespace: &str) -> Result<Self, Unavailable> {
        let name = quoted(namespace);
        let stored = match client.get(ALLOWANCES, &format!("{namespace}/{NAME}")).await {
            Err(error) if error.has_code(403) => {
                return Err(Unavailable::Forbidden(format!(
                    "the GPUAllowance of namespace {name}"
                )));
            }
            stored => stored?,
        };
        stored.as_ref().and_then(Self::of).ok_or_else(|| {
            Unavailable::Empty(format!(
                "Namespace {name} has no GPUAllowance. gpugate writes one in each namespace that has a LocalQueue."
            ))
        })
    }

    /// Reads the namespace's allowance. With no namespace it reads all, or else that of the context's.
    pub async fn read_all(
        client: &Client,
        namespace: Option<&str>,
    ) -> Result<Vec<Self>, Unavailable> {
        if namespace.is_none() && client.may_list(ALLOWANCES).await {
            return Ok(client
                .list(ALLOWANCES, None, |_| true)
                .await?
                .iter()
                .filter_map(Self::of)
                .collect());
        }
        Ok(vec![Self::read(client, namespace.unwrap_or(client.default_namespace())).await?])
    }

    fn of(stored: &Value) -> Option<Self> {
        let namespace = stored.pointer("/metadata/namespace")?.as_str()?.to_owned();
        Some(Self { namespace, allowance: Allowance::deserialize(stored.get("status")?).ok()? })
    }

    /// Returns the namespaces that have an allowance, if the caller may list them all.
    pub async fn namespaces(client: &Client) -> Vec<String> {
        let queues =
            client.list(FactKind::LocalQueue.into(), None, |_| true).await.unwrap_or_default();
        distinct(queues.iter().filter_map(|queue| queue.pointer("/metadata/namespace")?.as_str()))
    }

    /// A sentence that says how old the figures are.
    pub fn freshness(&self, now: Time) -> String {
        let as_of = self.allowance.as_of.unwrap_or(now);
        format!(
            "As of {as_of}, {} ago. gpugate rewrites this when a figure changes, at most once a minute.",
            now.since(as_of).as_age()
        )
    }
}
