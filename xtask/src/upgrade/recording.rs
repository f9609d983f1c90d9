//! A cluster as the release left it, kept in files so that a test needs no build of the release.

use std::fs;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::reports::Reports;
use super::state::{BUDGETS, ClusterState};
use super::stored;
use crate::api::{Api, Reply, agent, plural};
use crate::cluster::Cluster;
use crate::{ValueExt, eventually, merged, release, repo};

pub const FOLDER: &str = "tests/fixtures/release";
/// The namespace of the release's jobs.
pub const NAMESPACE: &str = "released";

/// The kinds that the journal, or an owner reference, names by uid.
const JOB_KINDS: [&str; 2] = ["Job", "LeaderWorkerSet"];
const WORKLOAD_KIND: &str = "Workload";

pub struct Recording {
    /// In the order in which they can be created.
    objects: Vec<Value>,
    /// What the release printed about them.
    pub reports: Reports,
}

#[derive(Serialize, Deserialize)]
struct ReportsFile {
    commit: String,
    reports: Reports,
}

impl Recording {
    pub fn capture(api: &Api, reports: Reports) -> Result<Self> {
        let mut objects = vec![api.get(&format!("/api/v1/namespaces/{NAMESPACE}"))?];
        for plural in ["admissionchecks", "resourceflavors", "clusterqueues", "localqueues"] {
            for object in api.list(&format!("/apis/kueue.x-k8s.io/v1beta2/{plural}"))? {
                objects.push(merged(object, &json!({"status": null})));
            }
        }
        objects.extend(api.list("/apis/gpugate.dev/v1alpha1/gpuadmissionpolicies")?);
        objects.extend(api.list("/apis/gpugate.dev/v1alpha1/gpupolicyexceptions")?);
        objects.extend(api.list(BUDGETS)?);
        let state = ClusterState::read(api)?;
        objects.extend(state.jobs);
        objects.extend(state.workloads);
        // The signing key's Secret is left out. The next leader makes a new key, as after a restore.
        objects.extend(stored::config_maps(api)?);

        let unneeded = json!({"metadata": {"managedFields": null, "resourceVersion": null}});
        let objects = objects.into_iter().map(|object| merged(object, &unneeded)).collect();
        Ok(Self { objects, reports })
    }

    pub fn save(self) -> Result<()> {
        let folder = repo(FOLDER);
        fs::create_dir_all(&folder)?;
        let lines: String = self.objects.iter().map(|object| format!("{object}\n")).collect();
        fs::write(folder.join("objects.jsonl"), lines)?;
        let file = ReportsFile { commit: release::COMMIT.to_owned(), reports: self.reports };
        Ok(fs::write(folder.join("reports.json"), format!("{:#}\n", json!(file)))?)
    }

    pub fn load() -> Result<Self> {
        let read = |name: &str| fs::read_to_string(repo(FOLDER).join(name));
        let ReportsFile { commit, reports } = serde_json::from_str(&read("reports.json")?)?;
        ensure!(
            commit == release::COMMIT,
            "{FOLDER} is from {commit:.7}, not from the release; run `cargo xtask upgrade --record`"
        );
        let objects =
            read("objects.jsonl")?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        Ok(Self { objects, reports })
    }

    pub fn state(&self) -> ClusterState {
        ClusterState {
            jobs: self.of_kinds(&JOB_KINDS),
            workloads: self.of_kinds(&[WORKLOAD_KIND]),
            budgets: self.of_kinds(&["GPUBudget"]),
        }
    }

    pub fn journal(&self) -> Result<stored::StoredJournal> {
        stored::StoredJournal::unpack(&self.of_kinds(&["ConfigMap"]))
    }

    fn of_kinds(&self, kinds: &[&str]) -> Vec<Value> {
        self.objects
            .iter()
            .filter(|object| kinds.contains(&object.text("/kind")))
            .cloned()
            .collect()
    }

    /// Puts the objects into a cluster that has the CRDs.
    pub fn restore(&self, cluster: &Cluster) -> Result<()> {
        let api = &cluster.admin;
        for object in &self.objects {
            let kind = object.text("/kind");
            if kind == WORKLOAD_KIND || JOB_KINDS.contains(&kind) {
                put_in_etcd(cluster, object)?;
                eventually("the API server to serve a restored object", || api.reread(object))?;
                continue;
            }
            let created = api.create(object)?;
            ensure!(
                created.at("/spec") == object.at("/spec"),
                "this tree's CRD changes the spec of {kind} {}",
                object.name()
            );
            if object.at("/status").is_object() {
                api.patch_status(object, object.at("/status"))?;
            }
        }
        Ok(())
    }
}

/// Writes a namespaced object straight into the cluster's etcd, as restoring a snapshot would. The API
/// server would give it a new uid and creation time.
fn put_in_etcd(cluster: &Cluster, object: &Value) -> Result<()> {
    let resource = match (object.text("/kind"), object.text("/apiVersion").split_once('/')) {
        // Built-in kinds are stored without their group.
        (kind @ "Job", _) | (kind, None) => plural(kind),
        (kind, Some((group, _))) => format!("{group}/{}", plural(kind)),
    };
    let key =
        format!("/registry/{resource}/{}/{}", object.text("/metadata/namespace"), object.name());
    let [key, value] = [key, object.to_string()].map(|text| BASE64_STANDARD.encode(text));
    let request = agent("")?.post(format!("{}/v3/kv/put", cluster.control_plane.etcd_url));
    Reply::read(request.send(json!({"key": key, "value": value}).to_string())?)?.ok()?;
    Ok(())
}
