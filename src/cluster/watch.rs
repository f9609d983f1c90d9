//! Following one resource for ever, through outages and through its CRD coming and going.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::{Api, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, Event, watcher};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::client::{Client, key_of};
use crate::api::Resource;
use crate::telemetry::metrics::METRICS;

/// How soon a CRD that is installed later is noticed.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

pub enum Change {
    Put(String, Value),
    /// With the object as it last was.
    Gone(String, Value),
    /// A list has ended, and these are all the objects that exist. It reports no deletions itself.
    Listed(HashSet<String>),
    /// The resource's CRD is not installed.
    Absent,
}

/// Never returns.
pub async fn follow(client: Client, resource: Resource, mut on_change: impl FnMut(Change)) {
    let api: Api<Object> = Api::all_with(client.0, &resource);
    // A dead connection is silent, and shows only when the watch should have ended.
    let config = watcher::Config::default().timeout(60);
    // Served as 0 from the start, or an alert on its increase would miss the first.
    let failures =
        METRICS.watch_failures.get_or_create_owned(&vec![("resource", resource.plural.to_owned())]);
    let (mut backoff, mut is_absent) = (Backoff::default(), false);
    loop {
        let mut events = watcher(api.clone(), config.clone()).boxed();
        let mut listed = HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(Object { value, .. })) => {
                    listed.insert(key_of(&value));
                    on_change(Change::Put(key_of(&value), value));
                }
                Ok(Event::InitDone) => {
                    is_absent = false;
                    on_change(Change::Listed(std::mem::take(&mut listed)));
                }
                Ok(Event::Apply(Object { value, .. })) => {
                    on_change(Change::Put(key_of(&value), value))
                }
                Ok(Event::Delete(Object { value, .. })) => {
                    on_change(Change::Gone(key_of(&value), value))
                }
                Err(error) if is_not_found(&error) => break,
                Err(error) => {
                    tracing::warn!(resource = resource.plural, %error, "watch failed; trying again");
                    failures.inc();
                    tokio::time::sleep(backoff.next()).await;
                }
            }
        }
        if !std::mem::replace(&mut is_absent, true) {
            tracing::warn!(
                resource = resource.plural,
                version = resource.api_version,
                "not installed; waiting for it"
            );
            on_change(Change::Absent);
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
}

fn is_not_found(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    matches!(error, InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause)
        if matches!(cause, kube::Error::Api(status) if status.code == 404))
}

/// Starts over only after a quiet spell. A failing list begins with a success each time, so a
/// backoff that any success resets would never grow.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
    last: Option<Instant>,
}

impl Backoff {
    pub fn next(&mut self) -> Duration {
        if self.last.replace(Instant::now()).is_some_and(|last| last.elapsed().as_secs() > 30) {
            self.failures = 0;
        }
        self.failures = (self.failures + 1).min(6);
        Duration::from_millis(fastrand::u64(50..100) << self.failures)
    }
}

/// Any object at all, so that one which we cannot read never blocks the list that holds it.
#[derive(Clone, Debug)]
struct Object {
    meta: ObjectMeta,
    value: Value,
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let version = value.pointer("/metadata/resourceVersion").and_then(Value::as_str);
        let meta =
            ObjectMeta { resource_version: version.map(str::to_owned), ..ObjectMeta::default() };
        Ok(Self { meta, value })
    }
}

impl kube::Resource for Object {
    type DynamicType = Resource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &Resource) -> Cow<'_, str> {
        resource.kind.into()
    }

    fn group(resource: &Resource) -> Cow<'_, str> {
        resource.group().into()
    }

    fn version(resource: &Resource) -> Cow<'_, str> {
        resource.api_version.rsplit('/').next().unwrap_or_default().into()
    }

    fn plural(resource: &Resource) -> Cow<'_, str> {
        resource.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
