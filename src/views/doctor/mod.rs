//! Whether an installation can do its job, with a fix for each thing that is wrong.

mod admission_check;
mod archive;
mod cpu_flavors;
mod diagnostic;
mod leader;
mod limit_ranges;
mod metering;
mod priorities;
mod replicas;
mod shared_gpus;
mod trial_job;
mod webhooks;

use serde::Serialize;

pub use self::diagnostic::{Diagnostic, Health};
use self::priorities::PricedObjects;
use self::replicas::Replicas;
use crate::cluster::client::{ApiError, NamespacedClient};
use crate::cluster::reader;
use crate::model::duration::Seconds;

/// The JSON form is the output of `doctor -o json`, and must stay stable.
#[derive(Serialize)]
pub struct DoctorReport {
    /// Whether nothing failed, and the caller could see everything.
    pub healthy: bool,
    pub checks: Vec<TopicDiagnostic>,
}

#[derive(Serialize)]
pub struct TopicDiagnostic {
    pub topic: &'static str,
    #[serde(flatten)]
    pub diagnostic: Diagnostic,
}

impl DoctorReport {
    /// Runs every test. The webhook is tested with a dry run of a Job in `trial_namespace`.
    /// `on_wait` gets the longest that this will wait for a replica that is taking over.
    pub async fn read(
        cluster: &NamespacedClient,
        trial_namespace: &str,
        on_wait: &dyn Fn(Seconds),
    ) -> Result<Self, ApiError> {
        let client = &cluster.client;
        let mut report = Self { healthy: true, checks: Vec::new() };
        // This must work in a broken installation, so settings may be absent or unreadable.
        let settings = reader::settings(client, &cluster.namespace).await.ok().flatten();
        // The replicas only explain a failure, so a caller who may not see them misses no test.
        let replicas = Replicas::read(cluster).await.ok().flatten();
        report.add("registration", webhooks::registration(cluster).await)?;
        report.add("order", webhooks::order(client).await.map(Some))?;
        report.add("certificate", webhooks::certificate(client).await)?;
        let trial = trial_job::diagnose(cluster, replicas.as_ref(), trial_namespace).await;
        report.add("webhook", trial.map(Some))?;
        // Each test so far is about the webhooks.
        let is_serving = report.healthy;
        report.add("replicas", Ok(replicas.map(|it| it.diagnose(&cluster.namespace))))?;
        report.add("kueue", admission_check::kueue(client).await.map(Some))?;
        if let Some(settings) = &settings {
            report
                .add("kueue", webhooks::kueue_identity(client, &settings.kueue_username).await)?;
        }
        let settings = settings.unwrap_or_default();
        let leader = leader::diagnose(cluster, is_serving, settings.lease_duration, on_wait).await;
        report.add("leader", leader.map(Some))?;
        report.add("check", admission_check::active_and_attached(client).await)?;
        report.add("metering", metering::metering(cluster).await)?;
        let mut prices = Vec::new();
        let diagnostics = async {
            let objects = PricedObjects::read(client).await?;
            prices.extend(objects.unreadable_prices().iter().map(ToString::to_string));
            priorities::diagnose(client, &objects).await
        };
        report.add("prices", diagnostics.await)?;
        let policies = admission_check::policies(client, &prices).await;
        let may_list_policies = policies.is_ok();
        report.add("policies", policies)?;
        // Budgets share the topic, which is reported as unknown only once.
        if may_list_policies {
            report.add("policies", admission_check::budgets(client).await)?;
        }
        report.add(
            "defaults",
            limit_ranges::accelerator_defaults(client, &settings.catalogue).await,
        )?;
        report.add("sharing", shared_gpus::diagnose(client, &settings.catalogue).await)?;
        report.add("archive", archive::diagnose(cluster).await)?;
        Ok(report)
    }

    pub fn count(&self, status: Health) -> usize {
        self.checks.iter().filter(|check| check.diagnostic.status == status).count()
    }

    /// Records the results of one test. A test that the caller may not run is recorded as unknown,
    /// so that it does not hide the others.
    fn add(
        &mut self,
        topic: &'static str,
        results: Result<impl IntoIterator<Item = Diagnostic>, ApiError>,
    ) -> Result<(), ApiError> {
        let diagnostics = match results {
            Err(error) if error.has_code(403) => {
                vec![Diagnostic::unknown(error.to_string(), "Run this as a cluster administrator.")]
            }
            results => Vec::from_iter(results?),
        };
        for diagnostic in diagnostics {
            self.healthy &= matches!(diagnostic.status, Health::Ok | Health::Warning);
            self.checks.push(TopicDiagnostic { topic, diagnostic });
        }
        Ok(())
    }
}
