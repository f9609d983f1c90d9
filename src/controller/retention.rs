//! What the archives mean to the leader: what may expire, and which months take no more charges.

use crate::cluster::archive_progress::{self, Archives};
use crate::cluster::client::{ApiError, NamespacedClient};
use crate::journal::StillNeeded;
use crate::model::calendar::Window;
use crate::model::time::Time;
use crate::policy::settings::Settings;
use crate::telemetry::metrics::METRICS;

/// The archives that the leader waits for, as the ConfigMap shows them now.
pub struct AwaitedArchives(Archives);

impl AwaitedArchives {
    /// Also updates the metric that says when they were last written to.
    pub async fn read(cluster: &NamespacedClient, settings: &Settings) -> Result<Self, ApiError> {
        let archives = archive_progress::awaited(cluster, settings).await?;
        let last_copies = archives.values().map(|archive| archive.copied_at.unwrap_or_default());
        METRICS.set_last_archived(last_copies.min());
        Ok(Self(archives))
    }

    /// Returns what may not expire. Budgets count the usage from `budgets_from` on.
    pub fn still_needed(&self, budgets_from: Time) -> StillNeeded {
        let for_budgets = StillNeeded { usage_from: budgets_from, ..StillNeeded::NOTHING };
        self.0.values().fold(for_budgets, |needed, archive| StillNeeded {
            usage_from: needed.usage_from.min(archive.months_until.unwrap_or_default()),
            entries_from: needed.entries_from.min(archive.entry.saturating_add(1)),
        })
    }

    pub fn closed_months(&self) -> Vec<Window> {
        let closed = self.0.values().filter_map(|archive| archive.closed);
        closed.map(|(start, end)| Window { start, end }).collect()
    }
}
