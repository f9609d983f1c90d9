//! Kueue's side of a local cluster: the real manager if `KUEUE_BIN` names one, else a stand-in.

mod real;
mod stand_in;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::api::collection_of;
use crate::cluster::Cluster;
use crate::process::Process;
use crate::{ValueExt, eventually, samples};

pub const USER: &str = "system:serviceaccount:kueue-system:kueue-controller-manager";

/// Kueue's `AdmissionGatedBy` feature, which is off by default before v0.19.
#[derive(Clone, Copy, PartialEq)]
pub enum AdmissionGates {
    On,
    Off,
}

pub enum Kueue {
    Real(Box<Process>),
    StandIn(stand_in::StandIn),
}

impl Kueue {
    /// Installs the CRDs, starts it, and returns once its webhook suspends queued jobs.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        Self::start_with(cluster, AdmissionGates::On)
    }

    /// Like [`Self::start`]. It may take the place of a Kueue that has been dropped.
    pub fn start_with(cluster: &Cluster, gates: AdmissionGates) -> Result<Self> {
        cluster.install_third_party_crds()?;
        cluster.admin.apply(&samples::namespace("kueue-system", &Value::Null))?;
        cluster.grant(USER, &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]))?;
        let mut kueue = match std::env::var_os("KUEUE_BIN").filter(|path| !path.is_empty()) {
            Some(binary) => Self::Real(real::start(cluster, binary.as_ref(), gates)?.into()),
            None => Self::StandIn(stand_in::StandIn::start(cluster, gates)?),
        };
        let metadata =
            json!({"name": "probe", "namespace": "default", "labels": {samples::QUEUE: "any"}});
        let probe = samples::workload("Job", &metadata, &samples::template("probe", 0));
        eventually("Kueue's webhook", || {
            if let Self::Real(process) = &mut kueue {
                process.ensure_running()?;
            }
            let job = cluster
                .admin
                .send("POST", &format!("{}?dryRun=All", collection_of(&probe)), &probe)?
                .ok()?;
            ensure!(job.at("/spec/suspend") == true, "not suspended");
            Ok(())
        })?;
        Ok(kueue)
    }

    /// Whether it makes Workloads for this kind. The stand-in only suspends or gates the others.
    pub fn queues(&self, kind: &str) -> bool {
        match self {
            Self::Real(_) => !["JAXJob", "CronJob", "RayCronJob"].contains(&kind),
            Self::StandIn(_) => {
                samples::KINDS.contains(&kind) || ["Pod", "Deployment"].contains(&kind)
            }
        }
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Real(_) => "the real Kueue that KUEUE_BIN names",
            Self::StandIn(_) => "a stand-in for Kueue (set KUEUE_BIN to run a real manager)",
        }
    }
}
