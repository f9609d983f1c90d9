//! As much of Kueue as the tests need, against the real API server.
//!
//! It copies what a running Kueue was seen to do, awkward parts included. Where the two differ, the
//! stand-in is wrong.

mod jobs;
mod orphans;
mod pod_groups;
mod pod_templates;
mod queues;
mod scheduler;
mod state;
mod webhook;
mod workloads;

use std::time::Duration;

use anyhow::Result;

pub use self::webhook::suspended_spec;
use super::AdmissionGates;
use crate::background::Background;
use crate::cache::Cache;
use crate::cluster::Cluster;

const WATCHED: [&str; 12] = [
    "v1/pods",
    "batch/v1/jobs",
    "scheduling.k8s.io/v1/priorityclasses",
    "jobset.x-k8s.io/v1alpha2/jobsets",
    "ray.io/v1/rayjobs",
    "leaderworkerset.x-k8s.io/v1/leaderworkersets",
    "kueue.x-k8s.io/v1beta2/workloads",
    "kueue.x-k8s.io/v1beta2/localqueues",
    "kueue.x-k8s.io/v1beta2/clusterqueues",
    "kueue.x-k8s.io/v1beta2/resourceflavors",
    "kueue.x-k8s.io/v1beta2/admissionchecks",
    "kueue.x-k8s.io/v1beta2/workloadpriorityclasses",
];

pub struct StandIn {
    _rounds: Background,
    _webhook: crate::https::Server,
}

impl StandIn {
    pub fn start(cluster: &Cluster, gates: AdmissionGates) -> Result<Self> {
        let _webhook = webhook::start(cluster)?;
        let mut cache = Cache::start(&cluster.admin.as_user(super::USER), &WATCHED)?;
        let _rounds = Background::repeat(move || {
            cache.catch_up(Duration::from_millis(500));
            orphans::reconcile(&mut cache);
            jobs::reconcile(&mut cache, gates);
            pod_groups::reconcile(&mut cache);
            workloads::reconcile(&mut cache);
            queues::reconcile(&mut cache);
            scheduler::schedule(&mut cache);
            scheduler::report_reservations(&mut cache);
        });
        Ok(Self { _rounds, _webhook })
    }
}
