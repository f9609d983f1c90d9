//! Helpers that wait for a tenant's pods to run, or to be refused.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::{ValueExt, eventually};

use super::Tenant;

impl Tenant<'_> {
    pub fn running_pod(&self) -> Result<Value> {
        eventually("a pod to run", || {
            let pods = self.pods()?;
            pods.into_iter().find(|pod| pod["status"]["phase"] == "Running").context("none runs")
        })
    }

    /// Returns the Job's running pod once the Job's status counts it. Before that, the webhook takes a
    /// replacement for the Job's first pod.
    pub fn active_pod(&self, job: &Value) -> Result<Value> {
        eventually("the Job to count its pod", || {
            ensure!(self.api.reread(job)?["status"]["active"] == 1);
            Ok(())
        })?;
        self.running_pod()
    }

    /// Waits until a controller reports that its pod was refused with these words.
    pub fn wait_for_refused_pod(&self, words: &str) -> Result<()> {
        let path =
            format!("/api/v1/namespaces/{}/events?fieldSelector=reason=FailedCreate", self.name);
        eventually(words, || {
            let events = self.api.list(&path)?;
            let messages: Vec<&str> = events.iter().map(|event| event.text("/message")).collect();
            ensure!(messages.iter().any(|message| message.contains(words)), "{messages:?}");
            Ok(())
        })
    }
}
