//! When one pod held its GPUs.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::model::gpu_pod::{GpuPod, JOB_UID, Termination};
use crate::model::gpus::Gpus;
use crate::model::time::Time;

/// The controllers that replace a pod under a new name, and so need not wait until it is gone. A
/// ReplicaSet does too, but each of its pods has a Workload of its own, which goes through the
/// AdmissionCheck. A Spark driver counts a terminating executor as running until it has ended.
const EARLY_REPLACERS: [&str; 2] = ["Job", "RayCluster"];

/// All that the leader keeps of a pod.
#[derive(Clone, Debug, Default)]
pub struct PodSpan {
    pub gpus: Gpus,
    /// The flavor's name, which is empty if none is known.
    pub flavor: String,
    /// When the pod got its node. None while it has none.
    pub from: Option<Time>,
    /// When the pod finished or was deleted.
    pub ended_at: Option<Time>,
    pub termination: Option<Termination>,
    pub has_uncounted_claim: bool,
    /// Whether the pod has lost a label or its controller, so that the controller may replace it.
    pub is_detached: bool,
    /// Whether the pod's first controller is one of [`EARLY_REPLACERS`].
    is_replaced_early: bool,
    has_controller: bool,
    /// The hashes of the labels and links that the pod had when it was first seen.
    first_hashes: Box<[u64]>,
}

impl PodSpan {
    pub fn new(pod: &GpuPod) -> Self {
        // The label shows whose pod it was, if it was orphaned before this leader saw it.
        let is_replaced_early = pod.labels.contains_key(JOB_UID)
            || pod.controller.as_ref().is_some_and(|it| EARLY_REPLACERS.contains(&&*it.kind));
        Self { is_replaced_early, first_hashes: metadata_hashes(pod).collect(), ..Self::default() }
    }

    /// Takes the times from a version of the pod. `end_if_unknown` is the end of a pod that does not say.
    pub fn update(&mut self, pod: &GpuPod, end_if_unknown: Time) {
        self.from = self.from.or(pod.binding.as_ref().map(|(_, bound_at)| *bound_at));
        if self.ended_at.is_some() {
            return;
        }
        match pod.ended_at(end_if_unknown) {
            Some(at) => self.end(at),
            None => self.termination = pod.termination,
        }
        self.has_controller = pod.controller.is_some();
        let present: Vec<u64> = metadata_hashes(pod).collect();
        self.is_detached |= !self.first_hashes.iter().all(|hash| present.contains(hash));
    }

    /// Ends the span, unless it has ended already.
    pub fn end(&mut self, at: Time) {
        self.ended_at.get_or_insert(at.min(self.to()));
    }

    /// Returns when the pod ended, or when it will at the latest. A pod on a dead node is never
    /// reported to have ended, so the end of its grace period counts.
    pub fn to(&self) -> Time {
        self.ended_at.or(self.termination.map(|it| it.deadline)).unwrap_or(Time::NEVER)
    }

    /// Returns whether the pod holds its GPUs now.
    pub fn is_holding(&self, now: Time) -> bool {
        self.from.is_some() && self.ended_at.is_none() && now < self.to()
    }

    /// Returns whether the pod's controller is replacing it without waiting for it to end. A
    /// controller that lets go of a pod takes its ownerReference off.
    pub fn is_being_replaced(&self) -> bool {
        self.is_replaced_early && (self.termination.is_some() || !self.has_controller)
    }

    /// Returns whether the pod has no node yet, and could get one.
    pub fn is_pending(&self) -> bool {
        self.from.is_none() && self.ended_at.is_none() && self.termination.is_none()
    }
}

fn metadata_hashes(pod: &GpuPod) -> impl Iterator<Item = u64> {
    let controller = pod.controller.iter().map(|owner| hash(("controller", &owner.uid)));
    pod.labels.iter().map(hash).chain(pod.links.iter().map(hash)).chain(controller)
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
