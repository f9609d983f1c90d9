//! Pods in memory for the [`FakeCluster`], as JSON in the form that a kubelet leaves them.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use xtask::{merged, samples};

use super::fake_cluster::FakeCluster;
use crate::metering::lookup::{Found, Lookup};
use crate::metering::meter::PodEvent;
use crate::model::catalogue::Catalogue;
use crate::model::devices::Devices;
use crate::model::duration::Seconds;
use crate::model::field::Field;
use crate::model::gpu_pod::GpuPod;
use crate::model::json::Json;
use crate::model::time::Time;
use crate::model::workload::Owner;

#[derive(Default)]
pub struct FakePods {
    /// Whether gpugate may watch pods.
    pub is_watched: bool,
    /// Whether no leader is running, so that changes reach nobody.
    pub is_down: bool,
    /// Whether the API server still has the deletions that a new leader asks for.
    pub keeps_history: bool,
    /// The specs of ResourceClaims, by name.
    pub claims: BTreeMap<String, Value>,
    /// The uid of the object above every pod's controller, if owners can be read.
    pub top_owner: Option<String>,
    by_name: BTreeMap<String, Value>,
    deleted: Vec<Value>,
}

/// A pod of namespace `ml` that has no node yet.
pub fn pod(name: &str, gpus: u64) -> Value {
    let metadata = json!({"namespace": "ml", "name": name, "uid": format!("uid-{name}")});
    merged(samples::template("ghcr.io/acme/train:1", gpus), &json!({"metadata": metadata}))
}

/// A pod as Kueue marks those of the Workload with this name.
pub fn pod_of(workload: &str, name: &str, gpus: u64) -> Value {
    let annotations = json!({"kueue.x-k8s.io/workload": workload});
    merged(pod(name, gpus), &json!({"metadata": {"annotations": annotations}}))
}

pub fn controlled_by(kind: &str, name: &str) -> Value {
    let owner =
        json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn read(object: &Value) -> Option<Box<GpuPod>> {
    GpuPod::read(&Field::root(&Json::of(object)), &Catalogue::default()).unwrap().map(Box::new)
}

impl FakeCluster {
    /// Returns a cluster whose leader has begun to meter pods.
    pub fn with_pods(settings: &Value, more: &[Value]) -> Self {
        let mut cluster = Self::with_settings("2027-03-10T00:00:00Z", settings, more);
        (cluster.pods.is_watched, cluster.pods.keeps_history) = (true, true);
        cluster.restart();
        cluster.settle();
        cluster
    }

    /// Does what a new leader's watch does. `until` is the last leader's progress.
    pub(super) fn list_pods(&mut self, until: Option<Time>) {
        self.pods.is_down = false;
        if !self.pods.is_watched {
            return;
        }
        self.reconciler.expect_pods(until);
        let listed: Vec<_> = self.pods.by_name.values().filter_map(read).collect();
        let uids = listed.iter().map(|pod| pod.uid.clone()).collect();
        let mut events: Vec<PodEvent> = listed.into_iter().map(PodEvent::Changed).collect();
        let mut missed_since = Some(until.unwrap_or_default());
        if self.pods.keeps_history {
            events.extend(self.pods.deleted.iter().filter_map(read).map(PodEvent::DeletedEarlier));
            missed_since = None;
        }
        for event in events.into_iter().chain([PodEvent::Listed { uids, missed_since }]) {
            self.reconciler.take_pod_event(event, self.now);
        }
    }

    /// Answers a lookup. A node's name is its GPU model.
    pub(super) fn look_up(&mut self, lookup: &Lookup) {
        let found = match lookup {
            Lookup::Node { name } if name != "gone" => {
                Found::Labels([(samples::MODEL.to_owned(), name.clone())].into())
            }
            Lookup::Claim { key, .. } => {
                match self.pods.claims.get(key.trim_start_matches("ml/")) {
                    Some(claim) => {
                        let devices = Devices::read(&Field::root(&Json::of(claim))).unwrap();
                        Found::Claim { uid: key.clone(), devices }
                    }
                    None => Found::Nothing,
                }
            }
            Lookup::Ancestors { controller, .. } if let Some(uid) = &self.pods.top_owner => {
                let top = Owner { uid: uid.clone(), ..*controller.clone() };
                Found::Ancestors { owners: vec![*controller.clone(), top], top: None }
            }
            _ => Found::Nothing,
        };
        self.reconciler
            .take_pod_event(PodEvent::LookedUp((lookup.clone(), found).into()), self.now);
    }

    pub fn create_pod(&mut self, pod: Value) {
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        self.pods.by_name.insert(name.clone(), pod);
        self.patch_pod(&name, &json!({"metadata": {"creationTimestamp": self.now}}));
    }

    pub fn bind_pod(&mut self, name: &str, node: &str) {
        let scheduled =
            json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": self.now});
        let status = json!({"phase": "Running", "conditions": [scheduled]});
        self.patch_pod(name, &json!({"spec": {"nodeName": node}, "status": status}));
    }

    /// Creates the pod, and starts it on an A100.
    pub fn start_pod(&mut self, pod: Value) {
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        self.create_pod(pod);
        self.bind_pod(&name, "a100");
    }

    pub fn finish_pod(&mut self, name: &str) {
        self.finish_pod_at(name, self.now);
    }

    /// Reports now that the pod has finished at that time.
    pub fn finish_pod_at(&mut self, name: &str, at: Time) {
        let container = json!({"state": {"terminated": {"finishedAt": at}}});
        let status = json!({"phase": "Succeeded", "containerStatuses": [container]});
        self.patch_pod(name, &json!({"status": status}));
    }

    pub fn terminate_pod(&mut self, name: &str, grace: u64) {
        let deadline = self.now.plus(Seconds(grace));
        let metadata = json!({"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace});
        self.patch_pod(name, &json!({"metadata": metadata}));
    }

    /// Removes the pod at once, as a forced deletion or the kubelet's last one does.
    pub fn remove_pod(&mut self, name: &str) {
        self.terminate_pod(name, 0);
        let pod = self.pods.by_name.remove(name).unwrap();
        self.deliver(read(&pod).map(PodEvent::Deleted));
        self.pods.deleted.push(pod);
    }

    pub fn patch_pod(&mut self, name: &str, patch: &Value) {
        let pod = self.pods.by_name.get_mut(name).unwrap();
        json_patch::merge(pod, patch);
        let event = read(pod).map(PodEvent::Changed);
        self.deliver(event);
    }

    fn deliver(&mut self, event: Option<PodEvent>) {
        if let Some(event) = event.filter(|_| !self.pods.is_down) {
            self.reconciler.take_pod_event(event, self.now);
            self.settle();
        }
    }
}
