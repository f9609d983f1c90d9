//! What the archives mean to the leader: what may expire, and which months take no more charges.

use crate::cluster::archive_progress;
use crate::cluster::client::{ApiError, NamespacedClient};
use crate::journal::StillNeeded;
use crate::model::calendar::Window;
use crate::policy::settings::Settings;
use crate::telemetry::metrics::METRICS;

/// What the ConfigMap `gpugate-archive` says.
pub struct ArchiveState {
    /// What the archives that the retention waits for have yet to copy.
    pub uncopied: StillNeeded,
    /// The months that any archive has closed, with its URL.
    pub closed_months: Vec<(String, Window)>,
}

impl ArchiveState {
    /// Also updates the metric that says when the archives were last written to.
    pub async fn read(cluster: &NamespacedClient, settings: &Settings) -> Result<Self, ApiError> {
        let all = archive_progress::read(cluster).await?;
        let closed = all.iter().filter_map(|(url, archive)| Some((url.clone(), archive.closed?)));
        let closed_months =
            closed.map(|(url, (start, end))| (url, Window { start, end })).collect();
        let awaited = archive_progress::awaited(all, settings);
        METRICS
            .set_last_archived(awaited.values().map(|it| it.copied_at.unwrap_or_default()).min());
        let uncopied = awaited.values().fold(StillNeeded::NOTHING, |needed, archive| StillNeeded {
            usage_from: needed.usage_from.min(archive.months_until.unwrap_or_default()),
            entries_from: needed.entries_from.min(archive.entry.saturating_add(1)),
        });
        Ok(Self { uncopied, closed_months })
    }
}
