//! Whether an installation can do its job, with a fix for each thing that is wrong.

mod admission_check;
mod archive;
mod diagnostic;
mod limit_ranges;
mod metering;
mod priorities;
mod shared_gpus;
mod webhooks;

use serde::Serialize;

pub use self::diagnostic::{Diagnostic, Health};
use self::priorities::PricedObjects;
use crate::cluster::client::{ApiError, NamespacedClient};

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
    pub async fn read(cluster: &NamespacedClient, trial_namespace: &str) -> Result<Self, ApiError> {
        let client = &cluster.client;
        let mut report = Self { healthy: true, checks: Vec::new() };
        report.add("registration", webhooks::registration(cluster).await)?;
        report.add("order", webhooks::order(client).await.map(Some))?;
        report.add("certificate", webhooks::certificate(client).await)?;
        report.add("webhook", webhooks::trial_job(cluster, trial_namespace).await.map(Some))?;
        report.add("kueue", admission_check::kueue(client).await.map(Some))?;
        report.add("leader", admission_check::leader(cluster).await.map(Some))?;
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
        report.add("defaults", limit_ranges::accelerator_defaults(cluster).await)?;
        report.add("sharing", shared_gpus::diagnose(cluster).await)?;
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
