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

    /// Waits until a controller reports that its pod was refused with these words.
    pub fn wait_for_refused_pod(&self, words: &str) -> Result<()> {
        let path =
            format!("/api/v1/namespaces/{}/events?fieldSelector=reason=FailedCreate", self.name);
        eventually(words, || {
            let events = self.api.list(&path)?;
            let messages: Vec<&str> = events.iter().map(|event| event.text("/message")).collect();
            let is_refused = messages.iter().any(|message| message.contains(words));
            ensure!(
                is_refused,
                "there are {} pods and the Events {messages:?}",
                self.pods()?.len()
            );
            Ok(())
        })
    }
}
