//! Whether the archive keeps up with the journal.

use super::diagnostic::Diagnostic;
use crate::cluster::archive_progress::{self, ArchiveProgress, NAME};
use crate::cluster::client::{ApiError, NamespacedClient};
use crate::cluster::{now, reader};
use crate::model::duration::Seconds;
use crate::model::prose::printable;

/// The chart's alert waits for the same time.
const STALE_AFTER: Seconds = Seconds(2 * 86_400);

/// Says nothing of a cluster that has no archive.
pub async fn diagnose(cluster: &NamespacedClient) -> Result<Vec<Diagnostic>, ApiError> {
    let settings = reader::settings(&cluster.client, &cluster.namespace).await?.unwrap_or_default();
    let namespace = &cluster.namespace;
    let fix = match settings.archive_url {
        Some(_) => format!(
            "Read the log of its CronJob: kubectl logs -n {namespace} -l app.kubernetes.io/name={NAME}"
        ),
        None => {
            "Run gpugate archive, or run it with --forget to stop waiting for that URL.".to_owned()
        }
    };
    let describe = |(url, progress): (String, ArchiveProgress)| {
        let (url, effect) = (printable(&url), "The journal keeps all that it lacks, and grows.");
        match progress.copied_at {
            Some(time) if now().since(time) < STALE_AFTER => Diagnostic::ok(format!(
                "{url} has the journal up to entry {}, as of {time}.",
                progress.entry
            )),
            Some(time) => {
                Diagnostic::warning(format!("{url} was last written to at {time}. {effect}"), &fix)
            }
            None => {
                Diagnostic::warning(format!("No run has finished on {url} yet. {effect}"), &fix)
            }
        }
    };
    let awaited = archive_progress::awaited(archive_progress::read(cluster).await?, &settings);
    Ok(awaited.into_iter().map(describe).collect())
}
