//! Lists and watches that keep track of their version: those of pods, and the replay of what was
//! deleted while nobody watched.
//!
//! kube's watcher is not used here. It would parse each page of a list whole, though few pods have a
//! GPU, and it does not say which version it has reached.

use std::time::Duration;

use futures::StreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::{ListMeta, Request};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::client::{ApiError, Client, version_of};
use super::typed::with_deadline;
use super::watch::WATCH_TIMEOUT_SECONDS;
use crate::api::{PODS, Resource};
use crate::model::json::Json;

const PAGE_SIZE: u32 = 250;
/// A watch that stays silent for this much longer than it should have lasted has lost its connection.
const SILENCE_MARGIN: Duration = Duration::from_secs(10);

/// What one watch call reports.
pub enum Watched {
    /// The API server has accepted the call. It can still answer that the version is too old.
    Connected,
    Changed(Value),
    Deleted(Value),
    Bookmark,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// The pods to list. The default is all of them.
#[derive(Default)]
pub struct Selection<'a> {
    pub namespace: Option<&'a str>,
    pub fields: &'a str,
    pub labels: &'a str,
}

/// Calls `on_pod` for each selected pod. Returns the list's version.
pub async fn list_pods(
    client: &Client,
    selection: Selection<'_>,
    mut on_pod: impl FnMut(&Json<'_>),
) -> Result<String, ApiError> {
    let invalid = |error: &dyn std::error::Error| ApiError::Transport(error.to_string());
    let api = client.raw(PODS, selection.namespace);
    let (request, connection) = (Request::new(api.resource_url()), api.into_client());
    let mut params =
        ListParams::default().limit(PAGE_SIZE).fields(selection.fields).labels(selection.labels);
    loop {
        let call = request.list(&params).map_err(|error| invalid(&error))?;
        let text = with_deadline(connection.request_text(call)).await?;
        let page: Page<'_> = serde_json::from_str(&text).map_err(|error| invalid(&error))?;
        for item in page.items.into_iter().flatten() {
            match serde_json::from_str(item.get()) {
                Ok(pod) => on_pod(&pod),
                Err(error) => tracing::error!(%error, "cannot parse a pod; it is not metered"),
            }
        }
        match page.metadata.continue_ {
            Some(token) if !token.is_empty() => params = params.continue_token(&token),
            _ => return Ok(page.metadata.resource_version.unwrap_or_default()),
        }
    }
}

/// Makes one watch call, and keeps `version` at the last change that it has reported. The error has
/// the code 410 if the API server no longer has the changes after `version`.
pub async fn watch_pods(
    client: &Client,
    fields: &str,
    version: &mut String,
    on_event: impl FnMut(Watched, &str),
) -> Result<(), ApiError> {
    let params = WatchParams::default().fields(fields).timeout(WATCH_TIMEOUT_SECONDS);
    watch(client, PODS, &params, version, on_event).await
}

/// Calls `on_deleted` with the last state of each object that was deleted after the version `since`,
/// at least up to the version `until`. The API server keeps changes for only a few minutes.
pub async fn replay_deletions(
    client: &Client,
    resource: Resource,
    fields: &str,
    [since, until]: [&str; 2],
    mut on_deleted: impl FnMut(Value),
) -> Result<(), ApiError> {
    let params = WatchParams::default().fields(fields).timeout(1);
    let number = |version: &str| version.parse::<u128>().ok();
    let mut version = since.to_owned();
    loop {
        let mut changes = 0;
        let on_event = |event, _: &str| match event {
            Watched::Deleted(object) => {
                changes += 1;
                on_deleted(object);
            }
            Watched::Changed(_) => changes += 1,
            Watched::Connected | Watched::Bookmark => {}
        };
        watch(client, resource, &params, &mut version, on_event).await?;
        if changes == 0 || number(&version) >= number(until) {
            return Ok(());
        }
    }
}

async fn watch(
    client: &Client,
    resource: Resource,
    params: &WatchParams,
    version: &mut String,
    mut on_event: impl FnMut(Watched, &str),
) -> Result<(), ApiError> {
    let api = client.raw(resource, None);
    let mut events = with_deadline(api.watch(params, version)).await?.boxed();
    on_event(Watched::Connected, version);
    let max_silence = Duration::from_secs(params.timeout.unwrap_or(0).into()) + SILENCE_MARGIN;
    let silent = |_| ApiError::Transport(format!("the watch was silent for {max_silence:?}"));
    while let Some(event) = timeout(max_silence, events.next()).await.map_err(silent)? {
        let own_version = |object: &Value| version_of(object).map(str::to_owned);
        let (reached, event) = match event? {
            WatchEvent::Added(it) | WatchEvent::Modified(it) => {
                (own_version(&it.value), Watched::Changed(it.value))
            }
            WatchEvent::Deleted(it) => (own_version(&it.value), Watched::Deleted(it.value)),
            WatchEvent::Bookmark(it) => (Some(it.metadata.resource_version), Watched::Bookmark),
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        };
        if let Some(reached) = reached {
            *version = reached;
        }
        on_event(event, version);
    }
    Ok(())
}
