//! Kueue's Workload object, as far as the check reads it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::catalogue::Catalogue;
use super::duration::Seconds;
use super::field::{Field, Read};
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
    pub fn read(object: &Field<'_>, catalogue: &Catalogue) -> Read<Self> {
        let (metadata, spec, status) =
            (object.at("metadata")?, object.at("spec")?, object.at("status")?);
        let conditions = status.at("conditions")?;
        let condition = |kind: &str| {
            for condition in conditions.items()? {
                if condition.string("type")? == kind && condition.string("status")? == "True" {
                    let time = Time::read(&condition, "lastTransitionTime")?.unwrap_or_default();
                    return Ok(Some((time, condition.string("reason")?)));
                }
            }
            Ok(None)
        };
        // An LWS's Workloads have it as a plain owner, and its pods beside it.
        let owners = Owner::read_all(object)?;
        let reclaimed =
            |entry: &Field<'_>| Ok((entry.string("name")?, entry.count("count")?.unwrap_or(0)));
        let mut workload = Self {
            namespace: metadata.string("namespace")?,
            name: metadata.string("name")?,
            uid: metadata.string("uid")?,
            version: metadata.string("resourceVersion")?,
            generation: metadata.count("generation")?.unwrap_or(0),
            created: Time::read(&metadata, "creationTimestamp")?.unwrap_or_default(),
            owner: owners
                .iter()
                .min_by_key(|owner| (!owner.is_controller, owner.kind == "Pod"))
                .cloned(),
            labels: metadata.labels("labels")?,
            annotations: metadata.labels_where("annotations", keys::is_read_annotation)?,
            queue: spec.string("queueName")?,
            priority: spec
                .at("priority")?
                .scalar()?
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
            is_active: !spec.at("active")?.is_present() || spec.flag("active")?,
            time_limit: spec.count("maximumExecutionTimeSeconds")?.map(Seconds),
            admitted: condition("Admitted")?.map(|(time, _)| time),
            evicted: condition("Evicted")?,
            finished: condition("Finished")?,
            reclaimable: status.list("reclaimablePods", reclaimed)?.into_iter().collect(),
            ran_before: status.count("accumulatedPastExecutionTimeSeconds")?.map(Seconds),
            checks: status.list("admissionChecks", |entry| {
                let (name, state) = (entry.string("name")?, entry.string("state")?);
                Ok(CheckEntry { name, state, message: entry.string("message")? })
            })?,
            ..Self::default()
        };
        if workload.annotations.contains_key(keys::IS_GROUP_WORKLOAD)
            && owners.iter().all(|owner| owner.kind == "Pod")
        {
            workload.group_members = owners;
        }
        let admission = status.at("admission")?;
        if condition("QuotaReserved")?.is_some() && admission.is_present() {
            let cluster_queue = admission.string("clusterQueue")?;
            workload.admission = Some(Admission { cluster_queue, assignments: Vec::new() });
        }
        workload.unreadable =
            workload.read_pods(&spec, &admission, catalogue).err().map(|bad| bad.to_string());
        Ok(workload)
    }

    fn read_pods(
        &mut self,
        spec: &Field<'_>,
        admission: &Field<'_>,
        catalogue: &Catalogue,
    ) -> Read<()> {
        for set in spec.at("podSets")?.items()? {
            let (template, count) = (set.at("template")?, set.count("count")?.unwrap_or(1));
            self.restarts_always |= template.string("spec.restartPolicy")? == "Always";
            self.pod_sets.push(PodSet::read(&set.string("name")?, count, &template, catalogue)?);
        }
        self.pod_sets.shrink_to_fit();
        let Some(reserved) = &mut self.admission else { return Ok(()) };
        reserved.assignments = admission.list("podSetAssignments", |assigned| {
            let name = assigned.string("name")?;
            let set = self.pod_sets.iter().find(|set| set.name == name);
            let wanted = set.map_or(0, |set| set.count);
            let count = assigned.count("count")?.unwrap_or(wanted);
            let mut flavors = assigned.labels("flavors")?;
            flavors.retain(|resource, _| resource != "cpu" && resource != "memory");
            let mut per_pod = pod::resources(&assigned.at("resourceUsage")?, catalogue)?;
            per_pod.values_mut().for_each(|total| *total = total.among(count));
            // Under another name, it is Kueue's word for what the pods ask for, and nothing more.
            if let Some(set) = set.filter(|set| set.is_accelerated()) {
                per_pod.retain(|resource, _| set.accelerators.contains_key(resource));
            }
            Ok(Assignment { name, count, wanted, flavors, per_pod })
        })?;
        Ok(())
    }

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
        (workload.shared, workload.unknowns) = (Gpus::ZERO, Vec::new());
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
