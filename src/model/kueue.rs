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
use super::priority::ClassRef;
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
    pub priority_class: Option<ClassRef>,
    pub is_active: bool,
    pub time_limit: Option<Seconds>,
    pub pod_sets: Vec<PodSet>,
    /// Whether the pods restart for ever.
    pub restarts_always: bool,

    /// The quota assignment. It is present while the Workload has quota, and stays once the
    /// Workload has finished.
    pub admission: Option<Admission>,
    /// Whether Kueue has tried to reserve quota for this version of the spec, has found none, and is
    /// preempting nobody for it.
    pub is_short_of_quota: bool,
    /// How often Kueue has requeued the Workload because its pods did not get ready.
    pub requeue_count: u64,
    pub admitted: Option<Time>,
    /// The time and reason of the last eviction. Both stay until the next quota reservation.
    pub evicted: Option<(Time, String)>,
    /// When `QuotaReserved` turned false, which Kueue does once an evicted job has stopped.
    pub without_quota_since: Option<Time>,
    pub finished: Option<(Time, String)>,
    /// The number of pods that have finished for good, by pod set.
    pub reclaimable: BTreeMap<String, u64>,
    /// The total length of the Workload's earlier runs, if it has had any.
    pub ran_before: Option<Seconds>,
    pub checks: Vec<CheckEntry>,
    /// Why the pod sets or the admission could not be read. The Workload's state can still be
    /// followed.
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
    /// The number of pods admitted, which is less than `wanted` under partial admission.
    pub count: u64,
    pub wanted: u64,
    /// The flavor of each resource, keyed by the ClusterQueue's name for the resource.
    pub flavors: Labels,
    /// Kueue's own count for each pod, which includes what a LimitRange or a device class adds.
    pub per_pod: Accelerators,
}

impl Assignment {
    /// Returns the flavor that Kueue gave this accelerator. Returns None if Kueue gave it no
    /// flavor, or if it could be any of several flavors.
    pub fn flavor_of(&self, resource: &str, catalogue: &Catalogue) -> Option<&String> {
        let names = catalogue.queue_resource_names(resource, self.flavors.keys());
        let mut flavors = names.into_iter().filter_map(|name| self.flavors.get(name));
        let first = flavors.next()?;
        flavors.all(|other| other == first).then_some(first)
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

    /// Returns the objects that make up its job: a pod group's pods, or else its owner.
    pub fn job_references(&self) -> &[Owner] {
        if self.group_members.is_empty() { self.owner.as_slice() } else { &self.group_members }
    }

    /// Returns the GPUs of all of its pods.
    pub fn gpus(&self) -> Gpus {
        self.pod_sets.iter().map(|set| set.gpus).sum()
    }

    pub fn is_held(&self) -> bool {
        labels::value(&self.labels, keys::HELD) == Some("true")
    }

    pub fn is_gated(&self) -> bool {
        has_our_gate(&self.annotations)
    }

    /// Returns whether this is one of the children that Kueue's concurrent admission makes, one for
    /// each flavor. Kueue decides whether such a Workload is active.
    pub fn is_variant(&self) -> bool {
        self.annotations.contains_key(keys::VARIANT_FLAVOR)
            && self.owner.as_ref().is_some_and(|owner| owner.kind == "Workload")
    }

    /// Returns whether the leader has stopped the Workload for more urgent work, and still holds it.
    pub fn was_preempted(&self) -> bool {
        self.annotations.contains_key(keys::PREEMPTED)
    }

    /// Returns the requeue count that Kueue had when the Workload was last held, if it has not been
    /// given back.
    pub fn saved_requeue_count(&self) -> u64 {
        self.annotations.get(keys::REQUEUE_COUNT).and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    /// Returns whether the Workload is admitted, and neither evicted nor finished. `Admitted` alone
    /// is not enough: the condition can outlast an eviction for as long as there are no pods to
    /// stop.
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

    /// Returns the pod sets without their reclaimable pods. Where a pod set has an assignment, its
    /// count is capped at the admitted count and its accelerators are raised to Kueue's figure.
    pub fn live_pod_sets(&self, assignments: &[Assignment]) -> Vec<PodSet> {
        let live = |set: &PodSet| {
            let mut set = set.clone();
            set.finished_count = self.reclaimable.get(&set.name).map_or(0, |it| set.count.min(*it));
            set.count -= set.finished_count;
            if let Some(assigned) = assignments.iter().find(|assigned| assigned.name == set.name) {
                set.count = set.count.min(assigned.count);
                pod::raise(&mut set.accelerators, assigned.per_pod.clone());
            }
            // A total that is too large to count leaves the earlier total in place.
            let _ = set.update_gpus();
            set
        };
        self.pod_sets.iter().map(live).collect()
    }

    /// Returns the Workload as the rules see it: its live pod sets with the owner's metadata. The
    /// owner's is used because Kueue copies no labels to a Workload by default, and never updates
    /// the labels that it does copy.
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
        workload.namespace = self.namespace.clone();
        workload.metadata = FieldPath::of("metadata");
        workload.pod_sets = self.live_pod_sets(assignments);
        // Kueue does not update a Workload when only its job's grace period is raised.
        for set in &mut workload.pod_sets {
            if let Some(written) = owner.and_then(|owner| owner.pod_set(&set.name)) {
                set.long_grace_period = set.long_grace_period.max(written.long_grace_period);
                if has_other_requests_in_kueue(&workload.kind) {
                    set.requests = written.requests;
                }
            }
        }
        // A house rule must not reject a job for a pod that its owner never wrote.
        if let Some(owner) = owner.filter(|owner| owner.kind == "RayJob") {
            let is_written =
                |set: &PodSet| set.name != "submitter" || owner.pod_set(&set.name).is_some();
            workload.pod_sets.retain(|set| is_written(set) || set.is_accelerated());
        }
        workload.assigned_class.clone_from(&self.priority_class);
        // These are not stored with a decision, so no decision may rest on them.
        workload.scheduling_policy_class = None;
        workload.statements = Vec::new();
        workload.nested_labels = Vec::new();
        workload.groups = 1;
        workload.shared_gpus = Gpus::ZERO;
        workload.uncountable = Vec::new();
        workload.is_service |= workload.kind == "Pod" && self.restarts_always;
        workload.annotations.retain(|key, _| {
            [keys::SUBMITTER, keys::TRACEPARENT, keys::ELASTIC].contains(&key.as_str())
                || keys::ESTIMATED_HOURS.contains(&key.as_str())
        });
        // Kueue enforces the Workload's own limit, whatever the owner's label says now.
        if let Some(limit) = self.time_limit {
            workload.labels.insert(keys::MAX_EXEC_TIME.to_owned(), limit.0.to_string());
        }
        workload
    }
}

/// Returns whether the Workload's pods have other CPU and memory requests than the job's owner wrote. Kueue adds
/// Ray's autoscaler and submitter, and leaves out Spark's defaults. A Deployment's pod has any injected sidecar.
fn has_other_requests_in_kueue(kind: &str) -> bool {
    ["RayJob", "RayCluster", "RayService", "SparkApplication", "Deployment"].contains(&kind)
}

/// Returns the job with only what [`KueueWorkload::as_workload`] needs of it. The leader keeps this for every Workload.
pub fn without_pod_details(mut job: Workload) -> Workload {
    // The templates in a Workload do not always have the labels of the job's own. A Job's do.
    if job.kind != "Job" {
        let keys = job.label_keys().filter(|key| !key.starts_with("kueue.x-k8s.io/"));
        let shared: Labels =
            keys.filter_map(|key| Some((key.to_owned(), job.label(key)?.to_owned()))).collect();
        job.labels = job.labels.into_iter().chain(shared).collect();
    }
    // Otherwise the Workload has the same pods, except that its grace periods can be out of date.
    if !has_other_requests_in_kueue(&job.kind) {
        job.pod_sets.retain(|set| !set.long_grace_period.is_zero());
    }
    job.pod_sets.shrink_to_fit();
    job
}

/// Returns whether these annotations, of a job or a Workload, hold our admission gate.
pub fn has_our_gate(annotations: &Labels) -> bool {
    annotations.get(keys::GATED_BY).is_some_and(|gates| other_gates(gates).is_some())
}

/// Returns the annotation's value without our gate, or None if our gate is not in it.
pub fn other_gates(gates: &str) -> Option<String> {
    let (ours, others): (Vec<&str>, Vec<&str>) =
        gates.split(',').map(str::trim).partition(|gate| *gate == keys::CONTROLLER);
    (!ours.is_empty()).then(|| others.join(","))
}
