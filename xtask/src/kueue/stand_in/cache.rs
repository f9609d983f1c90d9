//! A cache of the objects that Kueue reads, kept current by watches and by the replies to its own
//! writes. A write that fails is made again in the next round.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Api, Reply, path_of};
use crate::{ValueExt, eventually};

const WATCHED: [&str; 11] = [
    "v1/pods",
    "batch/v1/jobs",
    "jobset.x-k8s.io/v1alpha2/jobsets",
    "ray.io/v1/rayjobs",
    "leaderworkerset.x-k8s.io/v1/leaderworkersets",
    "kueue.x-k8s.io/v1beta2/workloads",
    "kueue.x-k8s.io/v1beta2/localqueues",
    "kueue.x-k8s.io/v1beta2/clusterqueues",
    "kueue.x-k8s.io/v1beta2/resourceflavors",
    "kueue.x-k8s.io/v1beta2/admissionchecks",
    "kueue.x-k8s.io/v1beta2/workloadpriorityclasses",
];

pub struct Cache {
    api: Api,
    events: Receiver<Value>,
    /// The objects, by kind, namespace and name.
    objects: BTreeMap<[String; 3], Arc<Value>>,
}

impl Cache {
    /// Returns once every collection is listed, as Kueue waits for its caches. A round that saw a
    /// Workload before its job would delete it as an orphan.
    pub fn start(api: Api, is_stopped: &Arc<AtomicBool>) -> Result<Self> {
        let (sender, events) = channel();
        let mut objects = BTreeMap::new();
        for collection in WATCHED {
            let root = if collection.starts_with("v1/") { "api" } else { "apis" };
            let path = format!("/{root}/{collection}");
            let (existing, changes) = eventually(collection, || api.list_and_watch(&path))?;
            objects.extend(existing.into_iter().map(|object| (key(&object), Arc::new(object))));

            // A watch that ends is replaced by a new one, until the stand-in stops.
            let (api, sender, is_stopped) = (api.clone(), sender.clone(), Arc::clone(is_stopped));
            let later_watches = std::iter::from_fn(move || {
                std::thread::sleep(Duration::from_millis(200));
                (!is_stopped.load(Ordering::Relaxed))
                    .then(|| api.watch(&path).into_iter().flatten())
            });
            std::thread::spawn(move || {
                changes.chain(later_watches.flatten()).try_for_each(|event| sender.send(event))
            });
        }
        Ok(Self { api, events, objects })
    }

    /// Waits briefly for a watch event, then applies all that have arrived.
    pub fn catch_up(&mut self) {
        let first = self.events.recv_timeout(Duration::from_millis(500));
        for event in first.into_iter().chain(self.events.try_iter()).collect::<Vec<_>>() {
            let object = event.at("/object");
            if event.text("/type") == "DELETED" {
                self.objects.remove(&key(object));
            } else {
                self.store_if_newer(object.clone());
            }
        }
    }

    pub fn all(&self, kind: &str) -> Vec<Arc<Value>> {
        self.objects
            .iter()
            .filter(|([of, ..], _)| of == kind)
            .map(|(_, object)| Arc::clone(object))
            .collect()
    }

    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<Arc<Value>> {
        self.objects.get(&[kind, namespace, name].map(str::to_owned)).cloned()
    }

    pub fn create(&mut self, object: &Value) {
        self.store_reply(self.api.try_create(object));
    }

    pub fn delete(&mut self, object: &Value) {
        let _ = self.api.delete(object);
        self.objects.remove(&key(object));
    }

    /// Patches the object, unless it has changed since it was cached. Returns whether that worked.
    pub fn patch(&mut self, object: &Value, mut patch: Value) -> bool {
        json_patch::merge(
            &mut patch,
            &json!({"metadata": {"resourceVersion": object.at("/metadata/resourceVersion")}}),
        );
        self.store_reply(self.api.try_patch(object, &patch))
    }

    /// Replaces the status, unless the object has changed. Returns whether that worked.
    pub fn put_status(&mut self, object: &Value) -> bool {
        self.store_reply(self.api.send("PUT", &format!("{}/status", path_of(object)), object))
    }

    /// Caches the object that a write returned. Returns whether the write succeeded.
    fn store_reply(&mut self, reply: Result<Reply>) -> bool {
        let Ok(reply) = reply else { return false };
        // An invalid object is a bug in the stand-in, which no retry can fix.
        if reply.code == 422 {
            eprintln!("stand-in for Kueue: {}", reply.body.text("/message"));
        }
        let Ok(object) = reply.ok() else { return false };
        self.store_if_newer(object);
        true
    }

    fn store_if_newer(&mut self, object: Value) {
        let version = |object: &Value| object.text("/metadata/resourceVersion").parse::<u64>().ok();
        if self.objects.get(&key(&object)).is_none_or(|known| version(known) < version(&object)) {
            self.objects.insert(key(&object), Arc::new(object));
        }
    }
}

fn key(object: &Value) -> [String; 3] {
    ["/kind", "/metadata/namespace", "/metadata/name"]
        .map(|pointer| object.text(pointer).to_owned())
}
