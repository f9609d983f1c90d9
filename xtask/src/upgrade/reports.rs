//! What a gpugate binary prints about a cluster's journal.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::merged;

/// The output of the commands that read the journal.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reports {
    /// Where `usage` ends. With a fixed end it stays the same while jobs run on.
    pub until: Timestamp,
    pub usage: Value,
    pub decisions: Value,
    pub verify: Value,
    pub replay: Value,
}

/// One binary's command line, as the cluster's administrator.
pub struct Cli {
    binary: PathBuf,
    kubeconfig: PathBuf,
    /// More environment variables for each command.
    pub env: Vec<(&'static str, String)>,
}

impl Cli {
    pub fn new(binary: &Path, cluster: &Cluster) -> Self {
        Self { binary: binary.to_owned(), kubeconfig: cluster.kubeconfig(), env: Vec::new() }
    }

    pub fn reports(&self, until: Timestamp) -> Result<Reports> {
        Ok(Reports {
            until,
            usage: self.usage(Timestamp::UNIX_EPOCH, until)?,
            decisions: self.decisions()?,
            verify: self.json(&["evidence", "verify"])?,
            replay: self.json(&["evidence", "replay"])?,
        })
    }

    /// The decisions, without the job's uid, which the release does not print.
    fn decisions(&self) -> Result<Value> {
        let mut list = self.json(&["evidence", "list"])?;
        let decisions = list.get_mut("decisions").and_then(Value::as_array_mut);
        for decision in decisions.into_iter().flatten().filter_map(Value::as_object_mut) {
            decision.remove("ownerUID");
        }
        Ok(list)
    }

    /// Usage by job, and by everything else that a run records. The spans for which pods were not
    /// metered are left out, since the release does not print them.
    pub fn usage(&self, from: Timestamp, to: Timestamp) -> Result<Value> {
        let by = "--by=workload,team,user,flavor,price,cost-center";
        let usage =
            self.json(&["usage", &format!("--from={from:.0}"), &format!("--to={to:.0}"), by])?;
        Ok(merged(usage, &json!({"podsMeteredSince": null, "unseen": null})))
    }

    /// A command's JSON output. The exit status is ignored, because the output of a command that
    /// finds a problem says which.
    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        let mut command = Command::new(&self.binary);
        command.args(arguments).arg("--output=json").env("KUBECONFIG", &self.kubeconfig);
        let output = command.envs(self.env.clone()).output()?;
        serde_json::from_slice(&output.stdout).with_context(|| {
            format!("gpugate {}: {}", arguments.join(" "), String::from_utf8_lossy(&output.stderr))
        })
    }
}
