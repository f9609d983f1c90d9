//! Kueue's side of a local cluster: the real manager if `KUEUE_BIN` names one, else a stand-in.

mod real;
mod stand_in;

use std::path::PathBuf;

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

/// The real Kueue manager that `KUEUE_BIN` names, if it is set.
pub fn real_binary() -> Option<PathBuf> {
    std::env::var_os("KUEUE_BIN").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// A running Kueue, which stops when it is dropped.
pub enum Kueue {
    Real(Box<Process>),
    StandIn(stand_in::StandIn),
    /// Takes the place of one that a test has stopped.
    Absent,
}

impl Kueue {
    /// Installs the CRDs, starts Kueue, and returns once its webhook suspends queued jobs.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        Self::start_with(cluster, AdmissionGates::On)
    }

    /// Like [`Self::start`]. It may take the place of a Kueue that has been dropped.
    pub fn start_with(cluster: &Cluster, gates: AdmissionGates) -> Result<Self> {
        Self::start_configured(cluster, gates, &Value::Null)
    }

    /// Starts the real Kueue, with this merge patch applied to its configuration.
    pub fn start_real(cluster: &Cluster, config: &Value) -> Result<Self> {
        ensure!(real_binary().is_some(), "KUEUE_BIN is not set");
        Self::start_configured(cluster, AdmissionGates::On, config)
    }

    fn start_configured(cluster: &Cluster, gates: AdmissionGates, config: &Value) -> Result<Self> {
        cluster.install_third_party_crds()?;
        cluster.admin.apply(&samples::namespace("kueue-system", &Value::Null))?;
        cluster.grant(USER, &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]))?;
        let mut kueue = match real_binary() {
            Some(binary) => Self::Real(real::start(cluster, &binary, gates, config)?.into()),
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

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Real(_) => "the real Kueue that KUEUE_BIN names",
            Self::Absent => "no Kueue",
            Self::StandIn(_) => "a stand-in for Kueue (set KUEUE_BIN to run a real manager)",
        }
    }
}

/// The job as Kueue's webhook stores it: suspended, or with its pods gated.
pub fn kept_back(job: &Value) -> Value {
    let mut job = job.clone();
    let suspended = (!job.text("/kind").contains("Cron")).then(|| stand_in::suspended_spec(&job));
    if let Some((spec, suspended)) = job.get_mut("spec").zip(suspended) {
        *spec = suspended;
    }
    job
}
