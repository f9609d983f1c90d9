//! The objects that have to be read before a pod can be metered.

use std::collections::{HashMap, HashSet};

use crate::model::devices::Devices;
use crate::model::labels::Labels;
use crate::model::workload::{Owner, Workload};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Lookup {
    /// A pod's controller, that object's controller, and so on.
    Ancestors {
        namespace: String,
        controller: Box<Owner>,
    },
    Node {
        name: String,
    },
    Namespace {
        name: String,
    },
    /// A ResourceClaim, by `namespace/name`. It is read again for each pod, because another claim
    /// can take its name.
    Claim {
        key: String,
        pod_uid: String,
    },
}

#[derive(Clone, Debug)]
pub enum Found {
    /// The ancestors, nearest first, and the metadata of the last one if it could be read.
    Ancestors {
        owners: Vec<Owner>,
        top: Option<Box<Workload>>,
    },
    /// A Node's or a Namespace's labels.
    Labels(Labels),
    Claim {
        uid: String,
        devices: Devices,
    },
    /// The object is gone, or could not be read in time.
    Nothing,
}

/// The lookups that are under way, and the recent answers.
#[derive(Default)]
pub struct Lookups {
    answers: HashMap<Lookup, Found>,
    /// The uids of the pods that wait for each answer.
    waiting: HashMap<Lookup, Vec<String>>,
    to_start: Vec<Lookup>,
}

impl Lookups {
    /// Returns the answer. The error is the lookup itself, which has to be made first.
    pub fn get(&self, lookup: Lookup) -> Result<&Found, Lookup> {
        self.answers.get(&lookup).ok_or(lookup)
    }

    pub fn wait_for(&mut self, lookup: Lookup, pod_uid: String) {
        if !self.waiting.contains_key(&lookup) {
            self.to_start.push(lookup.clone());
        }
        self.waiting.entry(lookup).or_default().push(pod_uid);
    }

    pub fn take_to_start(&mut self) -> Vec<Lookup> {
        std::mem::take(&mut self.to_start)
    }

    /// Returns the uids of the pods that waited for this answer.
    pub fn answer(&mut self, lookup: Lookup, found: Found) -> Vec<String> {
        let pods = self.waiting.remove(&lookup).unwrap_or_default();
        self.answers.insert(lookup, found);
        pods
    }

    /// Drops the answers, except for the claims of these pods.
    pub fn forget_answers(&mut self, pods: &HashSet<&str>) {
        self.answers.retain(|lookup, _| {
            matches!(lookup, Lookup::Claim { pod_uid, .. } if pods.contains(pod_uid.as_str()))
        });
    }
}
