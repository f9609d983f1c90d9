//! Any kind of job or service, reduced to pod sets. The rules see nothing else of an object.

use super::duration::Seconds;
use super::facts::MissingFact;
use super::field::{Field, Read};
use super::gpus::Gpus;
use super::keys;
use super::labels::{self, Labels};
use super::path::FieldPath;
use super::pod::{ImageUse, PodSet};
use super::time::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub kind: String,
    pub namespace: String,
    /// The name, or the prefix that one will be generated from.
    pub name: String,
    /// The metadata that Kueue reads. For a CronJob, that of its Job template.
    pub metadata: FieldPath,
    pub labels: Labels,
    /// Only those that a rule reads.
    pub annotations: Labels,
    /// The pods of one Kueue Workload.
    pub pod_sets: Vec<PodSet>,
    /// How many Kueue Workloads it makes: an LWS makes one for each group.
    pub groups: u64,
    /// Images that an operator pulls from outside the pod templates.
    pub other_images: Vec<ImageUse>,
    /// A service runs until it is stopped, so it has no run time.
    pub is_service: bool,
    pub deadline: Option<(FieldPath, Seconds)>,
    pub controller: Option<Owner>,
    pub is_deleting: bool,
    /// Empty until it is stored.
    pub uid: String,
    pub created: Time,
    /// The GPUs of the ResourceClaims that it names. Each counts once, however many pods share it.
    pub shared: Gpus,
    /// What may add any number of GPUs to those counted.
    pub uncountable: Vec<Uncountable>,
    pub queueing: Queueing,
}

/// How Kueue takes the object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queueing {
    /// Whether its suspend field lets it run. Kueue takes over no such object.
    pub is_started: bool,
    /// Whether nothing of Kueue's keeps its pods back: no suspension, and no scheduling gate.
    pub has_unblocked_pods: bool,
    /// Whether it has nothing to queue, since another object is queued for its pods.
    pub is_queued_by_another: bool,
    /// Whether its jobs get their queue only when they are made, and none from it.
    pub is_deferred: bool,
    /// Whether its Workload comes from several objects or from none, so that no one gate fits.
    pub takes_no_gate: bool,
    /// Whether it is one Pod of a pod group, and so must agree with members that we never see.
    pub is_group_member: bool,
    /// Whether Kueue cannot follow a rise in its number of pods.
    pub has_fixed_size: bool,
    /// What stops Kueue from queueing it, or from counting it right.
    pub obstacles: Vec<Obstacle>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Uncountable {
    pub field: FieldPath,
    pub problem: String,
    pub fix: String,
    /// The fact that would settle it.
    pub need: Option<MissingFact>,
    /// Whether it names an object that does not exist yet. Kueue reserves nothing until that does.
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

#[derive(Clone, Debug, PartialEq, Eq)]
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

#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub field: FieldPath,
    pub problem: String,
    pub fix: String,
}

impl Workload {
    /// The GPUs of one Kueue Workload. Ceilings and caps are compared with this.
    pub fn gpus_per_group(&self) -> Gpus {
        self.pod_sets.iter().map(|set| set.gpus).sum::<Gpus>() + self.shared
    }

    /// The object's total. Reading the object has checked that it can be counted.
    pub fn gpus(&self) -> Gpus {
        (self.gpus_per_group() - self.shared).times(self.groups).unwrap_or_default() + self.shared
    }

    pub fn is_accelerated(&self) -> bool {
        !self.uncountable.is_empty() || self.pod_sets.iter().any(PodSet::is_accelerated)
    }

    /// The facts with which it could be read more fully.
    pub fn needs(&self) -> impl Iterator<Item = &MissingFact> {
        self.uncountable.iter().filter_map(|unknown| unknown.need.as_ref())
    }

    pub fn images(&self) -> impl Iterator<Item = &ImageUse> {
        self.pod_sets.iter().flat_map(|set| &set.images).chain(&self.other_images)
    }

    pub fn pod_set(&self, name: &str) -> Option<&PodSet> {
        self.pod_sets.iter().find(|set| set.name == name)
    }

    /// A label counts when it is on the object, or has one value on every pod template.
    pub fn label(&self, key: &str) -> Option<&str> {
        labels::value(&self.labels, key).or_else(|| {
            let mut values = self.pod_sets.iter().map(|set| labels::value(&set.labels, key));
            let first = values.next()??;
            values.all(|value| value == Some(first)).then_some(first)
        })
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

    /// The GPUs that this update adds to an elastic job while it runs.
    pub fn elastic_growth(&self, old: &Self) -> Option<Gpus> {
        let is_running = self.is_elastic() && old.queueing.is_started && old.queue().is_some();
        Some(self.gpus() - old.gpus()).filter(|growth| is_running && *growth > Gpus::ZERO)
    }

    pub fn label_path(&self, key: &str) -> FieldPath {
        self.metadata.at("labels").key(key)
    }

    pub fn annotation_path(&self, key: &str) -> FieldPath {
        self.metadata.at("annotations").key(key)
    }

    /// Whether an update could make any rule's answer worse. Suspending, scaling down and
    /// dropping a finalizer cannot.
    pub fn adds_to(&self, old: &Self) -> bool {
        let same_or_less = |new: &PodSet, old: &PodSet| {
            new.count <= old.count
                && (&new.labels, &new.accelerators, &new.claims, &new.images, &new.placement)
                    == (&old.labels, &old.accelerators, &old.claims, &old.images, &old.placement)
        };
        let estimates = |w: &Self| keys::ESTIMATED_HOURS.map(|key| w.annotations.get(key).cloned());
        self.groups > old.groups
            || self.pod_sets.len() != old.pod_sets.len()
            || !self.pod_sets.iter().zip(&old.pod_sets).all(|(new, old)| same_or_less(new, old))
            || (&self.labels, &self.other_images) != (&old.labels, &old.other_images)
            || (&self.deadline, estimates(self)) != (&old.deadline, estimates(old))
    }
}
