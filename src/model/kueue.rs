//! Kueue's Workload object, as far as the check reads it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::catalogue::Catalogue;
use super::duration::Seconds;
use super::gpus::Gpus;
use super::keys;
use super::labels::{self, Labels};
use super::path::FieldPath;
use super::pod::{self, Accelerators, PodSet};
use super::time::Time;
use super::workload::{Owner, Workload};

#[derive(Clone, Debug, Default)]
pub struct KueueWorkload {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
    pub generation: u64,
    pub created: Time,
    pub owner: Option<Owner>,
    /// All the pods of a pod group. Empty for any other Workload.
    pub group_members: Vec<Owner>,
    pub labels: Labels,
    pub annotations: Labels,

    pub queue: String,
    pub priority: i64,
    pub is_active: bool,
    pub time_limit: Option<Seconds>,
    pub pod_sets: Vec<PodSet>,
    /// Whether its pods restart for ever.
    pub restarts_always: bool,

    /// Present while it has quota, and also once it has finished.
    pub admission: Option<Admission>,
    pub admitted: Option<Time>,
    /// With the reason. It stays until the next reservation.
    pub evicted: Option<(Time, String)>,
    pub finished: Option<(Time, String)>,
    /// Pods that are done for good, by pod set.
    pub reclaimable: BTreeMap<String, u64>,
    /// The length of its earlier runs, if it has had any.
    pub ran_before: Option<Seconds>,
    pub checks: Vec<CheckEntry>,
    /// Why its pods or its admission could not be read. Its state can still be followed.
    pub unreadable: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Admission {
    pub cluster_queue: String,
    pub assignments: Vec<Assignment>,
}

/// What Kueue gave one pod set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub name: String,
    /// Fewer than `wanted` under partial admission.
    pub count: u64,
    pub wanted: u64,
    /// By resource, as the queue names it.
    pub flavors: Labels,
    /// Kueue's own count for each pod. It sees what a LimitRange or a device class adds.
    pub per_pod: Accelerators,
}

impl Assignment {
    /// None if Kueue gave this accelerator no flavor, or there is no telling which.
    pub fn flavor_of(&self, resource: &str, catalogue: &Catalogue) -> Option<&String> {
        let names = catalogue.queued_name(resource, self.flavors.keys());
        let mut flavors = names.into_iter().filter_map(|name| self.flavors.get(name));
        flavors.next().filter(|first| flavors.all(|other| other == *first))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CheckEntry {
    pub name: String,
    pub state: String,
    pub message: String,
}

impl KueueWorkload {
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn is_held(&self) -> bool {
        labels::value(&self.labels, keys::HELD) == Some("true")
    }

    pub fn is_gated(&self) -> bool {
        has_our_gate(&self.annotations)
    }

    /// `Admitted` can outlast an eviction for as long as there are no pods to stop.
    pub fn is_running(&self) -> bool {
        self.admitted.is_some()
            && self.admission.is_some()
            && self.evicted.is_none()
            && self.finished.is_none()
    }

    /// Returns whether the Workload has quota, and has not been deactivated.
    pub fn has_active_quota(&self) -> bool {
        self.admission.is_some() && self.is_active
    }

    /// Returns whether the job has succeeded or failed, and so will not run again.
    pub fn has_completed(&self) -> bool {
        self.finished
            .as_ref()
            .is_some_and(|(_, reason)| reason == "Succeeded" || reason == "Failed")
    }

    /// Returns whether this is an elastic slice that a newer one has replaced. Its pods run on.
    pub fn is_replaced_slice(&self) -> bool {
        self.finished.as_ref().is_some_and(|(_, reason)| reason == "WorkloadSliceReplaced")
    }

    /// Returns whether Kueue has evicted the Workload for reaching its time limit.
    pub fn has_timed_out(&self) -> bool {
        self.evicted.as_ref().is_some_and(|(_, reason)| reason.contains("MaximumExecutionTime"))
    }

    /// Returns whether the leader has deactivated this pod group at the end of its run time.
    pub fn was_stopped_at_run_time(&self) -> bool {
        !self.is_active && self.annotations.contains_key(keys::RUN_TIME_EXCEEDED)
    }

    /// Its pod sets with the pods that still count, under these assignments or none.
    pub fn live_pod_sets(&self, assignments: &[Assignment]) -> Vec<PodSet> {
        let live = |set: &PodSet| {
            let mut set = set.clone();
            set.count =
                set.count.saturating_sub(self.reclaimable.get(&set.name).copied().unwrap_or(0));
            if let Some(assigned) = assignments.iter().find(|assigned| assigned.name == set.name) {
                set.count = set.count.min(assigned.count);
                pod::raise(&mut set.accelerators, assigned.per_pod.clone());
            }
            set.add_up();
            set
        };
        self.pod_sets.iter().map(live).collect()
    }

    /// As the rules see it: these pods, under the owner's metadata. Kueue copies no labels to a
    /// Workload by default, and keeps none current.
    pub fn as_workload(&self, owner: Option<&Workload>, assignments: &[Assignment]) -> Workload {
        let mut workload = match owner {
            Some(owner) => owner.clone(),
            None => Workload {
                kind: self.owner.as_ref().map_or("Workload", |owner| &owner.kind).to_owned(),
                name: self.owner.as_ref().map_or(&self.name, |owner| &owner.name).clone(),
                labels: self.labels.clone(),
                annotations: self.annotations.clone(),
                uid: self.owner.as_ref().map_or(&self.uid, |owner| &owner.uid).clone(),
                created: self.created,
                ..Workload::default()
            },
        };
        (workload.namespace, workload.metadata) =
            (self.namespace.clone(), FieldPath::of("metadata"));
        (workload.pod_sets, workload.groups) = (self.live_pod_sets(assignments), 1);
        (workload.shared, workload.uncountable) = (Gpus::ZERO, Vec::new());
        workload.is_service |= workload.kind == "Pod" && self.restarts_always;
        workload.annotations.retain(|key, _| {
            [keys::SUBMITTER, keys::TRACEPARENT, keys::ELASTIC].contains(&key.as_str())
                || keys::ESTIMATED_HOURS.contains(&key.as_str())
        });
        // This is the limit that Kueue will keep to, whatever the label says now.
        if let Some(limit) = self.time_limit {
            workload.labels.insert(keys::MAX_EXEC_TIME.to_owned(), limit.0.to_string());
        }
        workload
    }
}

/// Returns whether these annotations, of a job or a Workload, hold our admission gate.
pub fn has_our_gate(annotations: &Labels) -> bool {
    annotations.get(keys::GATED_BY).is_some_and(|gates| other_gates(gates).is_some())
}

/// The gates in this annotation other than ours, if ours is among them.
pub fn other_gates(gates: &str) -> Option<String> {
    let (ours, others): (Vec<&str>, Vec<&str>) =
        gates.split(',').map(str::trim).partition(|gate| *gate == keys::CONTROLLER);
    (!ours.is_empty()).then(|| others.join(","))
}
