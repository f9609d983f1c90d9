//! Any kind of job or service, reduced to pod sets. The rules see nothing else of an object.

use std::collections::{BTreeSet, HashMap};

use super::duration::Seconds;
use super::facts::MissingFact;
use super::field::{Field, Read};
use super::gpus::Gpus;
use super::keys;
use super::labels::{self, Labels};
use super::path::FieldPath;
use super::pod::{ImageUse, PodSet};
use super::priority::ClassRef;
use super::statement::{Setting, Statement};
use super::time::Time;
use super::written::Written;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub kind: String,
    pub namespace: String,
    /// The object's name, or its `generateName` prefix if it has no name yet.
    pub name: String,
    /// The path of the metadata that Kueue reads. For a CronJob, this is its Job template's
    /// metadata.
    pub metadata: FieldPath,
    pub labels: Labels,
    /// The annotations that a rule reads. The others are left out.
    pub annotations: Labels,
    pub written: Written,
    /// The pods of one Kueue Workload.
    pub pod_sets: Vec<PodSet>,
    /// The number of Kueue Workloads that the object makes. A LeaderWorkerSet makes one for each
    /// group, and a Deployment one for each pod.
    pub groups: u64,
    /// Images that an operator pulls from outside the pod templates.
    pub other_images: Vec<ImageUse>,
    /// Whether the object is a service, which runs until it is stopped and so has no run time.
    pub is_service: bool,
    /// Whether the object only makes jobs, as a CronJob does.
    pub is_schedule: bool,
    /// The run time that it states outside its own label and annotation: in one of its `statements`,
    /// or else as a deadline.
    pub stated_run_time: Option<(FieldPath, Seconds)>,
    pub statements: Vec<Statement>,
    /// The labels of the objects between it and its pods, such as a JobSet's Jobs, by the path of each map.
    pub nested_labels: Vec<(FieldPath, Labels)>,
    /// How long the job's operator keeps its pods running after the job has finished.
    pub cluster_ttl: Option<(FieldPath, Seconds)>,
    /// The PriorityClass that a Kubeflow job names for all of its pods.
    pub scheduling_policy_class: Option<(FieldPath, String)>,
    /// The class that Kueue has given the job's Workload. Only the AdmissionCheck knows it.
    pub assigned_class: Option<ClassRef>,
    pub controller: Option<Owner>,
    pub is_deleting: bool,
    /// The object's UID, which is empty until the API server has assigned one.
    pub uid: String,
    pub created: Time,
    /// The GPUs of the ResourceClaims that the pods name. Each claim counts once, however many pods
    /// share it.
    pub shared_gpus: Gpus,
    /// The parts of the object that may add an unknown number of GPUs to those counted.
    pub uncountable: Vec<Uncountable>,
    pub queueing: Queueing,
    /// Whether the AdmissionCheck has found no team for it under a team quota map without `"*"`.
    /// Release 0.1.0 let such work run, so its decisions replay with this unset.
    pub is_outside_team_caps: bool,
    /// Whether the AdmissionCheck judges it at its minimum, because Kueue has yet to choose its size.
    pub awaits_partial_admission: bool,
}

/// How Kueue handles the object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queueing {
    /// Whether the object's suspend field lets it run. Kueue cannot take over a started object.
    pub is_started: bool,
    /// The field that suspends the object, if its kind has one.
    pub suspend_field: Option<FieldPath>,
    /// The scheduling gates that keep pods waiting for Kueue's admission, by pod set.
    pub pod_gates: BTreeSet<(String, &'static str)>,
    /// Why the object is no child, although its owner's controller sent it. Only the webhook knows.
    pub not_a_child: Option<NotAChild>,
    /// Whether the pods can start without Kueue: the object is not suspended, and its pods have no
    /// scheduling gate from Kueue.
    pub has_unblocked_pods: bool,
    /// Whether the object has nothing to queue, because another object is queued for its pods.
    pub is_queued_by_another: bool,
    /// Whether the object is a schedule that cannot pass a queue label on to its jobs, so that each
    /// job gets its queue when it is created.
    pub jobs_choose_queue: bool,
    /// Whether the object must not get our admission gate. One gate does not fit a Workload that
    /// comes from several objects, or an object that has no Workload of its own.
    pub skips_admission_gate: bool,
    /// Whether the object is one Pod of a pod group, and so must agree with other members that the
    /// webhook does not see.
    pub is_group_member: bool,
    /// Whether Kueue cannot follow an increase in the object's number of pods.
    pub has_fixed_size: bool,
    /// The problems that stop Kueue from queueing the object, or from counting it correctly.
    pub obstacles: Vec<Obstacle>,
    /// The parts for which Kueue reserves GPUs although they have no pods.
    pub idle_reservations: Vec<Obstacle>,
    /// Whether the status of a service shows a ready pod, or that of a Job shows a start time.
    pub has_status_of_running: bool,
    /// Whether it is a pod whose ancestors have been read, and none has a queue label. Kueue then queues it by itself.
    pub has_unqueued_launcher: bool,
}

impl Queueing {
    pub fn is_suspended(&self) -> bool {
        self.suspend_field.is_some() && !self.is_started
    }
}

/// Why an ancestor does not cover an object that a controller has made for it.
#[derive(Clone, Debug, PartialEq)]
pub struct NotAChild {
    /// The rest of a sentence that starts with the field `spec`.
    pub problem: String,
    pub fix: String,
    /// Whether an ancestor has a queue label, in which case Kueue does not queue the object.
    pub has_queued_ancestor: bool,
}

/// A field whose GPUs cannot be counted, with the message for the user.
#[derive(Clone, Debug, PartialEq)]
pub struct Uncountable {
    pub field: FieldPath,
    pub problem: String,
    pub fix: String,
    /// The object that gpugate must read before it can count the GPUs.
    pub need: Option<MissingFact>,
    /// Whether the field names an object that does not exist yet. Kueue reserves no quota until
    /// that object exists.
    pub is_awaited: bool,
}

impl Uncountable {
    pub fn new(field: FieldPath, problem: &str, fix: &str) -> Self {
        Self {
            field,
            problem: problem.to_owned(),
            fix: fix.to_owned(),
            need: None,
            is_awaited: false,
        }
    }

    pub fn unread(field: FieldPath, need: MissingFact) -> Self {
        let problem = format!("cannot be counted without {need}.");
        Self {
            need: Some(need),
            ..Self::new(field, &problem, "Ask an administrator to provide it.")
        }
    }

    pub fn absent(field: FieldPath, named: &MissingFact) -> Self {
        let problem = format!("cannot be counted: {named} does not exist.");
        Self { is_awaited: true, ..Self::new(field, &problem, "Create it first.") }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub is_controller: bool,
}

impl Owner {
    pub fn read_all(object: &Field<'_>) -> Read<Vec<Self>> {
        object.list("metadata.ownerReferences", |owner| {
            Ok(Self {
                api_version: owner.string("apiVersion")?,
                kind: owner.string("kind")?,
                name: owner.string("name")?,
                uid: owner.string("uid")?,
                is_controller: owner.flag("controller")?,
            })
        })
    }
}

/// A field that stops Kueue from queueing or counting the object, with the message for the user.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub field: FieldPath,
    pub problem: String,
    pub fix: String,
}

impl Workload {
    /// Returns the GPUs of one Kueue Workload. Ceilings and caps are compared with this number.
    pub fn gpus_per_group(&self) -> Gpus {
        self.pod_sets.iter().map(|set| set.gpus).sum::<Gpus>() + self.shared_gpus
    }

    /// Returns the GPUs of all the object's groups. `Kind::read` has already checked that the total
    /// is small enough to count.
    pub fn gpus(&self) -> Gpus {
        (self.gpus_per_group() - self.shared_gpus).times(self.groups).unwrap_or_default()
            + self.shared_gpus
    }

    pub fn is_accelerated(&self) -> bool {
        !self.uncountable.is_empty() || self.pod_sets.iter().any(PodSet::is_accelerated)
    }

    /// Returns the objects that must be read before all the GPUs can be counted.
    pub fn missing_facts(&self) -> impl Iterator<Item = &MissingFact> {
        self.uncountable.iter().filter_map(|uncountable| uncountable.need.as_ref())
    }

    pub fn images(&self) -> impl Iterator<Item = &ImageUse> {
        self.pod_sets.iter().flat_map(|set| &set.images).chain(&self.other_images)
    }

    pub fn pod_set(&self, name: &str) -> Option<&PodSet> {
        self.pod_sets.iter().find(|set| set.name == name)
    }

    /// Returns the pod sets by name, for looking up many of them.
    pub fn pod_sets_by_name(&self) -> HashMap<&str, &PodSet> {
        self.pod_sets.iter().rev().map(|set| (set.name.as_str(), set)).collect()
    }

    /// Returns a label's value from the object, or else the value that all its pod templates share, or
    /// else the one on which the nested objects that have the label agree.
    pub fn label(&self, key: &str) -> Option<&str> {
        fn shared<'a>(mut values: impl Iterator<Item = Option<&'a str>>) -> Option<&'a str> {
            let first = values.next()??;
            values.all(|value| value == Some(first)).then_some(first)
        }
        let nested = self.nested_labels.iter().map(|(_, labels)| labels::value(labels, key));
        labels::value(&self.labels, key)
            .or_else(|| shared(self.pod_sets.iter().map(|set| labels::value(&set.labels, key))))
            .or_else(|| shared(nested.filter(Option::is_some)))
    }

    /// Returns the keys for which [`Self::label`] may have a value. A key can come more than once.
    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        let of_pods = self.pod_sets.first().map(|set| &set.labels);
        let nested = self.nested_labels.iter().map(|(_, labels)| labels);
        [&self.labels]
            .into_iter()
            .chain(of_pods)
            .chain(nested)
            .flat_map(|labels| labels.keys())
            .map(String::as_str)
    }

    /// Returns whether it is of one of these kinds. A schedule counts as the kind of its jobs too.
    pub fn is_one_of(&self, kinds: &[String]) -> bool {
        kinds.iter().any(|name| *name == self.kind || *name == self.kind.replace("Cron", ""))
    }

    /// Returns whether Kueue would not take a time limit from the object's own label. It reads that of each pod of
    /// a Deployment, and deletes a pod group whose members differ in it. The leader stops such work itself.
    pub fn cannot_carry_time_limit(&self) -> bool {
        self.queueing.is_group_member || self.kind == "Deployment"
    }

    /// Returns the statements that can count for its jobs.
    pub fn usable_statements(&self) -> impl Iterator<Item = &Statement> {
        let is_lost = |it: &&Statement| self.queueing.jobs_choose_queue && it.is_on_object();
        self.statements.iter().filter(move |it| !is_lost(it))
    }

    /// Returns the queue that it names, in its label or else anywhere.
    pub fn stated_queue(&self) -> Option<&str> {
        let is_queue = |it: &&Statement| it.setting == Setting::Queue && labels::is_name(&it.value);
        // gpugate sets no queue on one member of a pod group.
        let elsewhere = || {
            let statement = self.usable_statements().find(is_queue)?;
            (!self.queueing.is_group_member).then_some(statement.value.as_str())
        };
        self.queue().or_else(elsewhere)
    }

    pub fn time_limit(&self) -> Option<&str> {
        labels::value(&self.labels, keys::MAX_EXEC_TIME)
    }

    pub fn queue(&self) -> Option<&str> {
        labels::value(&self.labels, keys::QUEUE)
    }

    pub fn submitter(&self) -> Option<&str> {
        labels::value(&self.annotations, keys::SUBMITTER)
    }

    pub fn traceparent(&self) -> Option<&str> {
        labels::value(&self.annotations, keys::TRACEPARENT)
    }

    pub fn is_elastic(&self) -> bool {
        labels::value(&self.annotations, keys::ELASTIC) == Some("true")
    }

    /// Returns whether Kueue takes no new time limit or placement into this job's Workload. It changes only the
    /// counts in that of an elastic job, and ends a prebuilt one that differs from its job.
    pub fn has_fixed_workload(&self) -> bool {
        !self.is_schedule
            && self.queue().is_some()
            && (self.is_elastic() || self.labels.contains_key(keys::PREBUILT_WORKLOAD))
    }

    /// Returns whether Kueue's webhook writes the queue label over any on the pod templates.
    pub fn gets_queue_on_templates(&self) -> bool {
        ["Deployment", "LeaderWorkerSet"].contains(&self.kind.as_str())
    }

    /// Returns whether Kueue has started the queued job `old`, and this update lets it run on.
    pub fn runs_on_from(&self, old: &Self) -> bool {
        old.queue().is_some() && old.queueing.is_started && self.queueing.is_started
    }

    pub fn gains_accelerators(&self, old: &Self) -> bool {
        !old.is_accelerated() && self.is_accelerated()
    }

    /// Returns whether this update asks for more CPU or memory in any pod.
    pub fn raises_requests(&self, old: &Self) -> bool {
        let before = old.pod_sets_by_name();
        self.pod_sets.iter().any(|set| {
            let was =
                before.get(set.name.as_str()).and_then(|old| old.requests).unwrap_or_default();
            set.requests.is_some_and(|now| {
                now.millicores > was.millicores || now.memory_bytes > was.memory_bytes
            })
        })
    }

    /// Returns whether this update resumes the suspended object `old`.
    pub fn resumes(&self, old: &Self) -> bool {
        old.queueing.is_suspended() && self.queueing.is_started
    }

    /// Returns a pod set from which this update removes one of Kueue's scheduling gates, and the gate.
    pub fn removed_pod_gate(&self, old: &Self) -> Option<(&PodSet, &'static str)> {
        let mut removed = old.queueing.pod_gates.difference(&self.queueing.pod_gates);
        let sets = (!old.queueing.pod_gates.is_empty()).then(|| self.pod_sets_by_name())?;
        removed.find_map(|(set, gate)| Some((*sets.get(set.as_str())?, *gate)))
    }

    pub fn label_path(&self, key: &str) -> FieldPath {
        self.metadata.at("labels").key(key)
    }

    pub fn annotation_path(&self, key: &str) -> FieldPath {
        self.metadata.at("annotations").key(key)
    }

    /// Returns whether the update from `old` could make any rule's result worse. Suspending,
    /// scaling down and dropping a finalizer cannot.
    pub fn could_worsen(&self, old: &Self) -> bool {
        let same_or_less = |new: &PodSet, old: &PodSet| {
            new.count <= old.count
                && (&new.labels, &new.accelerators, &new.claims, &new.images, &new.placement)
                    == (&old.labels, &old.accelerators, &old.claims, &old.images, &old.placement)
                && new.unclear_resources == old.unclear_resources
        };
        let estimates = |w: &Self| keys::ESTIMATED_HOURS.map(|key| w.annotations.get(key).cloned());
        self.groups > old.groups
            || self.pod_sets.len() != old.pod_sets.len()
            || !self.pod_sets.iter().zip(&old.pod_sets).all(|(new, old)| same_or_less(new, old))
            || (&self.labels, &self.other_images) != (&old.labels, &old.other_images)
            || (&self.stated_run_time, estimates(self)) != (&old.stated_run_time, estimates(old))
            || self.shutdown_time() > old.shutdown_time()
            || self.named_classes().ne(old.named_classes())
            || self.resumes(old)
            || self.removed_pod_gate(old).is_some()
    }
}
