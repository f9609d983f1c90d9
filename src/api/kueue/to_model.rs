//! Translating Kueue's objects into the model's types, which keep only what decisions read.

use super::{
    AdmissionCheck, AdmissionCheckRule, ClusterQueue, Cohort, LocalQueue, PodSetAssignment,
    PriorityClassRef, ResourceFlavor, ResourceGroup, ResourceQuota, Workload,
};
use crate::api::meta::{Metadata, OwnerReference, Quantity};
use crate::model::catalogue::Catalogue;
use crate::model::facts::{self, Parameters};
use crate::model::field::{Field, Malformed, Read};
use crate::model::json::Json;
use crate::model::keys;
use crate::model::kueue::{Admission, Assignment, CheckEntry, KueueWorkload};
use crate::model::labels::Labels;
use crate::model::path::FieldPath;
use crate::model::placement::{Flavor, Taint, Toleration};
use crate::model::pod::{self, Accelerators, PodSet};
use crate::model::priority::{ClassKind, ClassRef};
use crate::model::queues::{self, AttachedCheck, Preemption, Quota, Quotas, Reclaim};
use crate::model::requests::Requests;
use crate::model::workload::Owner;

impl Workload {
    /// A Workload whose pods cannot be read is still translated, so that its state can be followed.
    pub fn to_model(&self, catalogue: &Catalogue) -> KueueWorkload {
        let Self { metadata, spec, status } = self;
        let condition = |kind: &str| {
            let condition = status.conditions.get(kind).filter(|condition| condition.is_true())?;
            Some((condition.last_transition_time.unwrap_or_default(), condition.reason.clone()))
        };
        let owners = &metadata.owner_references;
        let is_pod_group = metadata.annotations.contains_key(keys::IS_GROUP_WORKLOAD)
            && owners.iter().all(|owner| owner.kind == "Pod");
        let admission = if status.conditions.is_true("QuotaReserved") {
            status.admission.as_ref()
        } else {
            None
        };
        let checks = status.admission_checks.iter().map(|check| CheckEntry {
            name: check.name.clone(),
            state: check.state.clone(),
            message: check.message.clone(),
        });
        let mut workload = KueueWorkload {
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            version: metadata.resource_version.clone(),
            generation: metadata.generation,
            created: metadata.creation_timestamp.unwrap_or_default(),
            // The Workload of a LeaderWorkerSet has no controller. Its owners are the set and its pods.
            owner: owners
                .iter()
                .min_by_key(|owner| (!owner.controller, owner.kind == "Pod"))
                .map(to_owner),
            group_members: if is_pod_group {
                owners.iter().map(to_owner).collect()
            } else {
                Vec::new()
            },
            labels: metadata.labels.clone(),
            annotations: read_annotations(metadata),
            queue: spec.queue_name.clone(),
            priority: spec.priority,
            priority_class: spec.priority_class_ref.as_ref().map(PriorityClassRef::to_model),
            is_active: self.is_active(),
            time_limit: spec.maximum_execution_time_seconds,
            pod_sets: Vec::with_capacity(spec.pod_sets.len()),
            restarts_always: false,
            admission: admission.map(|admission| Admission {
                cluster_queue: admission.cluster_queue.clone(),
                assignments: Vec::new(),
            }),
            is_short_of_quota: self.is_short_of_quota(),
            requeue_count: status.requeue_state.count,
            admitted: condition("Admitted").map(|(time, _)| time),
            evicted: condition("Evicted"),
            without_quota_since: status
                .conditions
                .get("QuotaReserved")
                .filter(|reserved| reserved.is_false())
                .and_then(|reserved| reserved.last_transition_time),
            finished: condition("Finished"),
            reclaimable: status
                .reclaimable_pods
                .iter()
                .map(|pods| (pods.name.clone(), pods.count))
                .collect(),
            ran_before: status.accumulated_past_execution_time_seconds,
            checks: checks.collect(),
            unreadable: None,
        };
        if let Err(error) = self.add_pods_to(&mut workload, catalogue) {
            workload.unreadable = Some(error.to_string());
        }
        workload
    }

    /// Without a feature gate, Kueue gives one reason for every wait, so only the message tells them apart.
    fn is_short_of_quota(&self) -> bool {
        self.status.conditions.get("QuotaReserved").is_some_and(|reserved| {
            reserved.is_false()
                && reserved.observed_generation.is_none_or(|seen| seen == self.metadata.generation)
                && reserved.message.contains("couldn't assign flavors")
                && !reserved.message.contains("Pending the preemption")
        })
    }

    /// Reads the pod sets, and what Kueue has assigned to each.
    fn add_pods_to(&self, workload: &mut KueueWorkload, catalogue: &Catalogue) -> Read<()> {
        for (index, set) in self.spec.pod_sets.iter().enumerate() {
            let (json, path) =
                (Json::of(&set.template), FieldPath::of("spec.podSets").key(index).at("template"));
            let template = Field::located(&json, &path);
            workload.restarts_always |= template.string("spec.restartPolicy")? == "Always";
            let mut pods = PodSet::read(&set.name, set.count(), &template, catalogue)?;
            pods.requests = Requests::of_template(&template);
            workload.pod_sets.push(PodSet { min_count: set.min_count, ..pods });
        }
        if let (Some(admission), Some(written)) = (&mut workload.admission, &self.status.admission)
        {
            let mut assignments = Vec::with_capacity(written.pod_set_assignments.len());
            for (index, assigned) in written.pod_set_assignments.iter().enumerate() {
                let set = workload.pod_sets.iter().find(|set| set.name == assigned.name);
                assignments.push(to_assignment(assigned, index, set, catalogue)?);
            }
            admission.assignments = assignments;
        }
        Ok(())
    }
}

fn to_assignment(
    assigned: &PodSetAssignment,
    index: usize,
    set: Option<&PodSet>,
    catalogue: &Catalogue,
) -> Read<Assignment> {
    let wanted = set.map_or(0, |set| set.count);
    let count = assigned.count.unwrap_or(wanted);
    let mut per_pod = Accelerators::new();
    for (resource, quantity) in &assigned.resource_usage {
        let Some(weight) = catalogue.weight(resource) else { continue };
        let total = pod::weigh(&quantity.0, weight).map_err(|problem| {
            let field = FieldPath::of("status.admission.podSetAssignments").key(index);
            Malformed { field: field.at("resourceUsage").key(resource), problem }
        })?;
        // A name that the pods do not use is Kueue's own name for their accelerators, and adds nothing.
        let is_renamed =
            set.is_some_and(|set| set.is_accelerated() && !set.accelerators.contains_key(resource));
        if let Some(total) = total
            && !is_renamed
        {
            per_pod.insert(resource.clone(), total.div_ceil(count));
        }
    }
    let mut flavors = assigned.flavors.clone();
    flavors.retain(|resource, _| resource != "cpu" && resource != "memory");
    Ok(Assignment { name: assigned.name.clone(), count, wanted, flavors, per_pod })
}

fn to_owner(reference: &OwnerReference) -> Owner {
    Owner {
        api_version: reference.api_version.clone(),
        kind: reference.kind.clone(),
        name: reference.name.clone(),
        uid: reference.uid.clone(),
        is_controller: reference.controller,
    }
}

/// Returns the annotations that gpugate reads. The others can be large.
fn read_annotations(metadata: &Metadata) -> Labels {
    let read = metadata.annotations.iter().filter(|(key, _)| keys::is_read_annotation(key));
    read.map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl PriorityClassRef {
    fn to_model(&self) -> ClassRef {
        let kind = match self.kind.as_str() {
            "PriorityClass" => ClassKind::PriorityClass,
            _ => ClassKind::WorkloadPriorityClass,
        };
        ClassRef { kind, name: self.name.clone() }
    }
}

impl LocalQueue {
    pub fn to_model(&self) -> queues::LocalQueue {
        queues::LocalQueue {
            cluster_queue: self.spec.cluster_queue.clone(),
            is_stopped: is_stopped(&self.spec.stop_policy),
        }
    }
}

impl AdmissionCheckRule {
    pub fn to_model(&self) -> AttachedCheck {
        AttachedCheck { name: self.name.clone(), on_flavors: self.on_flavors.clone() }
    }
}

impl ClusterQueue {
    pub fn to_model(&self) -> queues::ClusterQueue {
        let spec = &self.spec;
        let groups = spec.resource_groups.iter().map(|group| queues::ResourceGroup {
            resources: group.covered_resources.clone(),
            flavors: group.flavors.iter().map(|flavor| flavor.name.clone()).collect(),
        });
        let checks = self.checks().iter().map(AdmissionCheckRule::to_model);
        let while_borrowing = &spec.preemption.borrow_within_cohort;
        queues::ClusterQueue {
            generation: self.metadata.generation,
            groups: groups.collect(),
            checks: checks.collect(),
            quotas: to_quotas(&spec.resource_groups),
            cohort: self.cohort().map(str::to_owned),
            namespace_selector: spec.namespace_selector.clone(),
            is_stopped: is_stopped(&spec.stop_policy),
            is_inactive: self.status.conditions.message_if_false("Active").is_some(),
            is_strict_fifo: spec.queueing_strategy == "StrictFIFO",
            preemption: match spec.preemption.within_cluster_queue.as_str() {
                "LowerPriority" => Preemption::LowerPriority,
                "LowerOrNewerEqualPriority" => Preemption::LowerOrNewerEqualPriority,
                _ => Preemption::Never,
            },
            reclaim: match spec.preemption.reclaim_within_cohort.as_str() {
                "LowerPriority" => Reclaim::LowerPriority,
                "Any" => Reclaim::Any,
                _ => Reclaim::Never,
            },
            borrow_preemption_threshold: (while_borrowing.policy == "LowerPriority")
                .then(|| while_borrowing.max_priority_threshold.unwrap_or(i64::MAX)),
        }
    }
}

impl Cohort {
    pub fn to_model(&self) -> queues::Cohort {
        let parent = &self.spec.parent_name;
        queues::Cohort {
            parent: (!parent.is_empty()).then(|| parent.clone()),
            quotas: to_quotas(&self.spec.resource_groups),
        }
    }
}

fn is_stopped(stop_policy: &str) -> bool {
    matches!(stop_policy, "Hold" | "HoldAndDrain")
}

fn to_quotas(groups: &[ResourceGroup]) -> Quotas {
    let whole = |quantity: &Quantity| quantity.milli().div_ceil(1000);
    let to_quota = |it: &ResourceQuota| {
        let quota = Quota {
            nominal: whole(&it.nominal_quota),
            borrowing_limit: it.borrowing_limit.as_ref().map(whole),
            lending_limit: it.lending_limit.as_ref().map(whole),
        };
        (it.name.clone(), quota)
    };
    let flavors = groups.iter().flat_map(|group| &group.flavors);
    flavors.map(|it| (it.name.clone(), it.resources.iter().map(to_quota).collect())).collect()
}

impl ResourceFlavor {
    pub fn to_model(&self) -> Flavor {
        let taints = self.spec.node_taints.iter().map(|taint| Taint {
            key: taint.key.clone(),
            value: taint.value.clone(),
            effect: taint.effect.clone(),
        });
        let tolerations = self.spec.tolerations.iter().map(|toleration| Toleration {
            key: toleration.key.clone(),
            value: (toleration.operator != "Exists").then(|| toleration.value.clone()),
            effect: toleration.effect.clone(),
        });
        let mut other_annotations = self.metadata.annotations.clone();
        other_annotations
            .retain(|key, _| !keys::is_read_annotation(key) && key != keys::LAST_APPLIED);
        Flavor {
            name: self.metadata.name.clone(),
            other_annotations: Some(other_annotations),
            node_labels: self.spec.node_labels.clone(),
            annotations: read_annotations(&self.metadata),
            taints: taints.collect(),
            tolerations: tolerations.collect(),
        }
    }
}

impl AdmissionCheck {
    pub fn to_model(&self) -> facts::AdmissionCheck {
        let parameters = self.spec.parameters.as_ref().map(|reference| Parameters {
            group: reference.api_group.clone(),
            kind: reference.kind.clone(),
            name: reference.name.clone(),
        });
        let is_multikueue = self.spec.controller_name == keys::MULTIKUEUE_CONTROLLER;
        facts::AdmissionCheck { is_ours: self.is_ours(), is_multikueue, parameters }
    }
}
