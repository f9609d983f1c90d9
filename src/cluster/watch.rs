//! Watching one resource for ever, through outages and while its CRD is installed or removed.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::Value;

use super::backoff::Backoff;
use super::client::Client;
use super::raw::{RawObject, key_of};
use crate::api::Resource;
use crate::telemetry::metrics::METRICS;

/// How often to look for a CRD that is not installed.
const CRD_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// An API server that has just started can answer 404 for a CRD that exists. Removing a CRD deletes
/// its objects one by one, so a resource that has been listed counts as absent only after this long.
const ABSENT_AFTER: Duration = Duration::from_secs(60);
/// A dead connection is silent, and is noticed only when the watch should have ended.
pub(super) const WATCH_TIMEOUT_SECONDS: u32 = 60;

/// What a watch reports. Each string is an object's key: `name` or `namespace/name`.
pub enum Change {
    /// The object was created, updated or listed.
    Put(String, Value),
    /// The object was deleted. The value is its last state.
    Gone(String, Value),
    /// A list has ended, and these are all the objects that exist. No `Gone` is sent for an object
    /// that was deleted while the watch was down.
    Listed(HashSet<String>),
    /// The resource's CRD is not installed.
    Absent,
    /// gpugate may not list the resource. The watch goes on trying.
    Forbidden,
}

/// Calls `on_change` for every change to the resource, in all namespaces. Never returns.
pub async fn follow(client: Client, resource: Resource, mut on_change: impl FnMut(Change)) {
    let api = client.raw(resource, None);
    let config = watcher::Config::default().timeout(WATCH_TIMEOUT_SECONDS);
    // Create the series at 0 now, or an alert on its increase would miss the first failure.
    let failures =
        METRICS.watch_failures.get_or_create_owned(&vec![("resource", resource.plural.to_owned())]);
    let mut backoff = Backoff::default();
    let (mut is_absent, mut has_listed, mut not_found_since) = (false, false, None);
    loop {
        let mut events = watcher(api.clone(), config.clone()).boxed();
        let mut listed = HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(RawObject { value, .. })) => {
                    let key = key_of(&value);
                    listed.insert(key.clone());
                    on_change(Change::Put(key, value));
                }
                Ok(Event::InitDone) => {
                    (is_absent, has_listed, not_found_since) = (false, true, None);
                    on_change(Change::Listed(std::mem::take(&mut listed)));
                }
                Ok(Event::Apply(RawObject { value, .. })) => {
                    on_change(Change::Put(key_of(&value), value))
                }
                Ok(Event::Delete(RawObject { value, .. })) => {
                    on_change(Change::Gone(key_of(&value), value))
                }
                Err(error) if has_code(&error, 404) => break,
                Err(error) => {
                    if has_code(&error, 403) {
                        on_change(Change::Forbidden);
                    }
                    tracing::warn!(resource = resource.plural, %error, "watch failed; trying again");
                    failures.inc();
                    tokio::time::sleep(backoff.next()).await;
                }
            }
        }
        let not_found_for = not_found_since.get_or_insert_with(Instant::now).elapsed();
        if !is_absent && (!has_listed || not_found_for >= ABSENT_AFTER) {
            is_absent = true;
            tracing::warn!(
                resource = resource.plural,
                version = resource.api_version,
                "not installed; waiting for it"
            );
            on_change(Change::Absent);
        }
        tokio::time::sleep(CRD_POLL_INTERVAL).await;
    }
}

fn has_code(error: &watcher::Error, code: u16) -> bool {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    matches!(error, InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause)
        if matches!(cause, kube::Error::Api(status) if status.code == code))
}
