//! A cache of the objects that a simulated controller reads, kept current by watches and by the
//! replies to its own writes. A write that fails is made again in the next round.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Api, Reply, path_of};
use crate::{ValueExt, eventually, merged};

pub struct Cache {
    api: Api,
    /// The collections, each as `GROUP/VERSION/PLURAL`.
    watched: &'static [&'static str],
    /// The events of all watches. None says that a watch has ended and cannot resume.
    events: Receiver<Option<Value>>,
    /// Whether a watch has ended, so that changes may have been missed.
    is_stale: bool,
    /// The objects, by kind, namespace and name.
    objects: BTreeMap<[String; 3], Arc<Value>>,
}

impl Cache {
    /// Returns once every collection is listed, as a controller waits for its caches. A round that
    /// saw a Workload before its job would take it for an orphan.
    pub fn start(api: &Api, watched: &'static [&'static str]) -> Result<Self> {
        eventually("the collections to cache", || Self::list_and_watch(api, watched))
    }

    fn list_and_watch(api: &Api, watched: &'static [&'static str]) -> Result<Self> {
        let (mut objects, mut watches) = (BTreeMap::new(), Vec::new());
        for collection in watched {
            let root = if collection.starts_with("v1/") { "api" } else { "apis" };
            let (existing, changes) = api.list_and_watch(&format!("/{root}/{collection}"))?;
            objects.extend(existing.into_iter().map(|object| (key(&object), Arc::new(object))));
            watches.push(changes);
        }
        let (sender, events) = channel();
        for changes in watches {
            let sender = sender.clone();
            std::thread::spawn(move || {
                for event in changes {
                    sender.send(Some(event))?;
                }
                sender.send(None)
            });
        }
        Ok(Self { api: api.clone(), watched, events, is_stale: false, objects })
    }

    /// Waits this long at most for a watch event, then applies all that have arrived. After a watch has
    /// ended, it lists everything again, because no event tells of a deletion in the gap.
    pub fn catch_up(&mut self, patience: Duration) {
        let first = self.events.recv_timeout(patience);
        for event in first.into_iter().chain(self.events.try_iter()).collect::<Vec<_>>() {
            match event {
                Some(event) if event.text("/type") == "DELETED" => {
                    self.objects.remove(&key(event.at("/object")));
                }
                Some(event) => self.store_if_newer(event.at("/object").clone()),
                None => self.is_stale = true,
            }
        }
        if self.is_stale {
            match Self::list_and_watch(&self.api, self.watched) {
                Ok(fresh) => *self = fresh,
                Err(_) => std::thread::sleep(Duration::from_millis(200)),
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

    /// The latest version of this object.
    pub fn current(&self, object: &Value) -> Option<Arc<Value>> {
        self.objects.get(&key(object)).filter(|known| known.uid() == object.uid()).cloned()
    }

    pub fn create(&mut self, object: &Value) {
        self.store_reply(self.api.try_create(object));
    }

    pub fn delete(&mut self, object: &Value) {
        self.delete_with(object, &json!({"propagationPolicy": "Background"}));
    }

    /// Deletes the object with these options, unless another one has taken its name.
    pub fn delete_with(&mut self, object: &Value, options: &Value) {
        let options = merged(json!({"preconditions": {"uid": object.uid()}}), options);
        match self.api.send("DELETE", &path_of(object), &options).and_then(Reply::ok) {
            Ok(left) if left.is_deleted() => self.store_if_newer(left),
            Ok(_) => drop(self.objects.remove(&key(object))),
            Err(_) => {}
        }
    }

    /// Binds a pod to a node. Returns whether that worked.
    pub fn bind(&mut self, pod: &Value, node: &str) -> bool {
        let metadata = json!({"name": pod.name(), "uid": pod.uid()});
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": node}});
        let reply = self.api.send("POST", &format!("{}/binding", path_of(pod)), &binding);
        reply.and_then(Reply::ok).is_ok()
            && self.store_reply(self.api.send("GET", &path_of(pod), &Value::Null))
    }

    /// Replaces the object, unless it has changed since it was cached. Returns whether that worked.
    pub fn put(&mut self, object: &Value) -> bool {
        self.store_reply(self.api.send("PUT", &path_of(object), object))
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
        // An invalid object is a bug in the controller, which no retry can fix.
        if reply.code == 422 {
            eprintln!("a simulated controller: {}", reply.body.text("/message"));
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

#[cfg(test)]
mod tests {
    use anyhow::ensure;
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;
    use crate::api::agent;
    use crate::cluster::Cluster;

    #[test]
    fn an_object_that_is_deleted_while_no_watch_is_open_leaves_the_cache() -> Result<()> {
        let mut cluster = Cluster::bare(&[])?;
        cluster.install_third_party_crds()?;
        for name in ["deleted", "kept"] {
            cluster.admin.create(&json!({
                "apiVersion": "kueue.x-k8s.io/v1beta2",
                "kind": "ResourceFlavor",
                "metadata": {"name": name},
            }))?;
        }
        let mut cache = Cache::start(&cluster.admin, &["kueue.x-k8s.io/v1beta2/resourceflavors"])?;
        assert_eq!(cache.all("ResourceFlavor").len(), 2);

        cluster.control_plane.api_server.kill();
        let key = BASE64_STANDARD.encode("/registry/kueue.x-k8s.io/resourceflavors/deleted");
        let url = format!("{}/v3/kv/deleterange", cluster.control_plane.etcd_url);
        let reply = Reply::read(agent("")?.post(url).send(json!({"key": key}).to_string())?)?;
        assert_eq!(reply.ok()?.text("/deleted"), "1");
        cluster.control_plane.api_server.restart()?;

        eventually("the cache to drop the deleted flavor", || {
            cache.catch_up(Duration::from_millis(500));
            ensure!(cache.get("ResourceFlavor", "", "deleted").is_none(), "it is still cached");
            Ok(())
        })?;
        assert!(cache.get("ResourceFlavor", "", "kept").is_some());
        Ok(())
    }
}
