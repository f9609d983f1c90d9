//! gpugate as Helm installs it. There is no kubelet, so a process stands in for the chart's pods.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cluster::{Cluster, NAMESPACE};
use crate::gpugate::Gpugate;
use crate::kueue::Kueue;
use crate::proxy::Service;
use crate::release::{self, Profile};
use crate::{ValueExt, chart, eventually, repo, tools};

const HELM_RELEASE: &str = "gpugate";
const JOURNAL_LABEL: &str = "gpugate.dev/journal";

/// A chart, and the binary that belongs to it.
pub struct Version {
    pub name: &'static str,
    pub binary: PathBuf,
    chart: PathBuf,
}

impl Version {
    pub fn this_tree(binary: &Path) -> Self {
        Self { name: "this tree", binary: binary.to_owned(), chart: repo("charts/gpugate") }
    }

    /// Builds the release, unless it is built already.
    pub fn release() -> Result<Self> {
        let chart = release::tree()?.join("charts/gpugate");
        Ok(Self { name: "the release", binary: release::binary(Profile::Debug)?, chart })
    }
}

/// A cluster with Kueue, the chart, and one replica behind a Service.
pub struct Installation {
    replica: Option<Gpugate>,
    service: Service,
    pub kueue: Kueue,
    pub cluster: Cluster,
}

impl Installation {
    pub fn install(version: &Version) -> Result<Self> {
        let cluster = Cluster::bare(&[])?;
        let kueue = Kueue::start(&cluster)?;
        let service = Service::start()?;
        apply_chart(&cluster, &service, version)?;
        let replica = start_replica(&cluster, &service, version)?;
        let installation = Self { replica: Some(replica), service, kueue, cluster };
        installation.wait_until_in_service()?;
        Ok(installation)
    }

    pub fn upgrade(&mut self, version: &Version) -> Result<()> {
        apply_chart(&self.cluster, &self.service, version)?;
        self.replace_replica(version)
    }

    /// Goes back to Helm's previous revision, which `version` must have installed. The replica is not
    /// waited for, because it may be unable to use the journal.
    pub fn roll_back(&mut self, version: &Version) -> Result<()> {
        tools::run(chart::helm(&self.cluster.scratch)?.args(["rollback", HELM_RELEASE]))?;
        self.swap_replica(version)
    }

    /// Changes the image, and leaves the chart as it is.
    pub fn replace_replica(&mut self, version: &Version) -> Result<()> {
        self.swap_replica(version)?;
        self.wait_until_in_service()
    }

    /// Does what the Deployment's rolling update does: the old replica stops once the new one is ready.
    fn swap_replica(&mut self, version: &Version) -> Result<()> {
        let new = start_replica(&self.cluster, &self.service, version)?;
        self.replica.replace(new).map_or(Ok(()), Gpugate::shut_down)
    }

    /// Takes a backup of the journal with the command in the manual.
    pub fn back_up_journal(&self) -> Result<PathBuf> {
        let mut get = self.cluster.kubectl()?;
        get.args(["get", "configmaps", "-n", NAMESPACE, "-l", JOURNAL_LABEL, "-o", "json"]);
        self.cluster.scratch.write("journal.json", tools::run(&mut get)?)
    }

    /// Restores a backup with the commands in the manual, and starts this version on it.
    pub fn restore_journal(&mut self, backup: &Path, version: &Version) -> Result<()> {
        self.replica.take().map_or(Ok(()), Gpugate::shut_down)?;
        let delete = ["delete", "configmaps", "-n", NAMESPACE, "-l", JOURNAL_LABEL];
        tools::run(self.cluster.kubectl()?.args(delete))?;
        tools::run(self.cluster.kubectl()?.args(["create", "-f"]).arg(backup))?;
        self.replace_replica(version)
    }

    fn wait_until_in_service(&self) -> Result<()> {
        self.replica.as_ref().context("no replica runs")?.wait_until_deciding()?;
        self.cluster.wait_for_webhooks()
    }
}

fn apply_chart(cluster: &Cluster, service: &Service, version: &Version) -> Result<()> {
    let mut helm = chart::helm(&cluster.scratch)?;
    helm.args(["upgrade", "--install", "--create-namespace", HELM_RELEASE]).arg(&version.chart);
    tools::run(helm.arg(format!("--set=webhook.url={}", service.url)))?;
    eventually("gpugate's CRDs", || cluster.admin.get("/apis/gpugate.dev/v1alpha1/gpubudgets"))?;
    Ok(())
}

/// Starts a replica with the service account and the settings that the chart has installed.
fn start_replica(cluster: &Cluster, service: &Service, version: &Version) -> Result<Gpugate> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/gpugate-settings");
    let settings: Value =
        serde_saphyr::from_str(cluster.admin.get(&path)?.text("/data/settings.yaml"))?;
    let replica = cluster.start_gpugate(&version.binary, &settings)?;
    replica.wait_until_ready()?;
    service.add(&replica);
    Ok(replica)
}
