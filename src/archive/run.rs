//! One run of `gpugate archive`: the order of its reads of the cluster and its writes to the bucket.

use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use serde_json::Value;

use super::bucket::Bucket;
use super::error::ArchiveError;
use super::receipt::MonthSettings;
use super::writer::ArchiveWriter;
use crate::api::ADJUSTMENTS;
use crate::cluster::archive_progress::{self, ArchiveProgress};
use crate::cluster::client::{NamespacedClient, key_of};
use crate::cluster::now;
use crate::cluster::progress::MeteringProgress;
use crate::journal::JournalError;
use crate::journal::reader::Journal;
use crate::model::calendar::{Period, Window, Zone};
use crate::model::duration::Seconds;
use crate::model::time::Time;

/// A month is finished once the leader has metered this far past it, since a pod can be reported late.
const MONTH_MARGIN: Seconds = Seconds(60);
/// How often a run starts again, because another run was faster or the leader has replaced a part.
const ATTEMPTS: usize = 50;
/// A part of the journal that stays missing for this many attempts in a row is lost.
const ATTEMPTS_ON_DAMAGE: usize = 5;

/// The JSON form is the output of `archive -o json`, and must stay stable.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunReport {
    /// How many entries this run has copied.
    pub entries: u64,
    /// The months that it has written.
    pub months: Vec<String>,
    /// The number and the hash of the archive's last entry.
    pub last: u64,
    pub hash: String,
    /// Why a finished month has been left for the next run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postponed: Option<String>,
    /// The charges that are in the journal's copy, but not in the file of their month.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missed_charges: Vec<String>,
}

/// The journal, and the time up to which it has all use.
struct Metered {
    journal: Journal,
    until: Time,
}

struct Run<'a, F> {
    cluster: &'a NamespacedClient,
    bucket: &'a Bucket,
    zone: &'a Zone,
    settings: MonthSettings,
    month_file: F,
    report: RunReport,
}

/// Copies what is new. `month_file` makes the FOCUS file of one month, from a journal that has all use
/// up to the given time.
pub async fn run(
    cluster: &NamespacedClient,
    bucket: &Bucket,
    zone: &Zone,
    provider: &str,
    month_file: impl AsyncFn(&Journal, Window, Time) -> anyhow::Result<Vec<u8>>,
) -> anyhow::Result<RunReport> {
    let settings =
        MonthSettings { time_zone: zone.name().to_owned(), provider: provider.to_owned() };
    let mut run = Run { cluster, bucket, zone, settings, month_file, report: RunReport::default() };
    let mut damaged_attempts = 0;
    for _ in 0..ATTEMPTS {
        let progress = (run.report.entries, run.report.months.len());
        let Err(error) = run.attempt().await else { return Ok(run.report) };
        let has_progressed = progress != (run.report.entries, run.report.months.len());
        match (error.downcast_ref(), error.downcast_ref()) {
            (Some(ArchiveError::Taken(_)), _) => {}
            (Some(ArchiveError::Journal(JournalError::Damaged(_))), _)
            | (_, Some(JournalError::Damaged(_)))
                if damaged_attempts < ATTEMPTS_ON_DAMAGE =>
            {
                damaged_attempts = if has_progressed { 0 } else { damaged_attempts + 1 };
            }
            (Some(ArchiveError::OtherJournal(_)), _) => {
                run.forget_progress().await?;
                return Err(error);
            }
            _ => return Err(error),
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..200))).await;
    }
    run.attempt().await.map(|()| run.report)
}

impl<F: AsyncFn(&Journal, Window, Time) -> anyhow::Result<Vec<u8>>> Run<'_, F> {
    async fn attempt(&mut self) -> anyhow::Result<()> {
        let mut writer = ArchiveWriter::open(self.bucket, &self.settings).await?;
        let mut metered = self.read_journal().await?;
        if writer.is_new() {
            writer.begin(&metered.journal, self.cluster).await?;
            // From here on the retention waits, so a later run can complete this one.
            self.record(|_| {}).await?;
        }
        let copied = self.copy(&mut writer, &mut metered).await;
        self.report.entries += writer.entries_added;
        copied?;
        let Metered { journal, until } = metered;
        writer.finish(journal.ledger.open_use(until).next().is_some()).await?;

        self.report.missed_charges = writer.missed_charges(&journal, self.zone);
        let last_month = writer.last_month().and_then(|month| self.zone.parse(month));
        let months_until = last_month.map(|start| self.zone.window(Period::Monthly, start).end);
        let tip = journal.head.tip;
        self.record(|progress| {
            (progress.entry, progress.copied_at) = (tip.last, Some(now()));
            progress.months_until = months_until;
        })
        .await?;
        (self.report.last, self.report.hash) = (tip.last, tip.hash);
        Ok(())
    }

    async fn copy(
        &mut self,
        writer: &mut ArchiveWriter<'_>,
        metered: &mut Metered,
    ) -> anyhow::Result<()> {
        writer.copy(&metered.journal, self.cluster, metered.until).await?;
        let mut months = self.finished_months(metered);
        let Some(all) = months.iter().copied().reduce(Window::spanning) else { return Ok(()) };
        months.retain(|month| !writer.has_month(&self.zone.month(month.start)));
        if !self.close(all, !months.is_empty()).await? {
            return Ok(());
        }
        // A charge may have been applied just before the months were closed.
        *metered = self.read_journal().await?;
        writer.copy(&metered.journal, self.cluster, metered.until).await?;
        for month in months {
            let name = self.zone.month(month.start);
            let file = (self.month_file)(&metered.journal, month, metered.until).await?;
            writer.add_month(&name, &metered.journal, file).await?;
            self.report.months.push(name);
        }
        Ok(())
    }

    /// The progress is read first, so the journal has all that it promises.
    async fn read_journal(&self) -> anyhow::Result<Metered> {
        let progress = MeteringProgress::read(self.cluster).await?;
        let journal =
            Journal::open(self.cluster).await?.with_context(|| self.cluster.has_no_journal())?;
        // After a restore, the progress is ahead of the journal and says nothing about it.
        let until = progress.filter(|it| it.entry <= journal.head.tip.last).map(|it| it.until);
        let until = match &journal.ledger.pods {
            Some(pods) => pods.settled_until.max(until.unwrap_or_default()),
            None => journal.last_written(),
        };
        Ok(Metered { journal, until })
    }

    /// Returns each whole month from the first use that is retained, up to the last that is finished.
    fn finished_months(&self, Metered { journal, until }: &Metered) -> Vec<Window> {
        let month_of = |time| self.zone.window(Period::Monthly, time);
        let Some(first_use) = journal.first_use(*until) else { return Vec::new() };
        let end = month_of(until.minus(MONTH_MARGIN)).start;
        let months =
            self.zone.cut(Period::Monthly, Window { start: month_of(first_use).start, end });
        months.filter(|month| journal.usage_expired_until() <= Some(month.start)).collect()
    }

    /// Keeps the leader from taking any more charges for these months. Returns whether there are new
    /// ones, and they can be written now.
    ///
    /// The leader reads the closed months after it has seen a charge. So a charge that it may yet
    /// apply to one of them exists by now, and has no status.
    async fn close(&mut self, months: Window, has_new: bool) -> anyhow::Result<bool> {
        let may_close = !has_new || self.has_no_waiting_charge().await?;
        if may_close {
            self.record(|progress| {
                let (start, end) = progress.closed.unwrap_or((months.start, months.end));
                progress.closed = Some((start.min(months.start), end.max(months.end)));
            })
            .await?;
        }
        Ok(has_new && may_close && self.has_no_waiting_charge().await?)
    }

    async fn has_no_waiting_charge(&mut self) -> anyhow::Result<bool> {
        let is_waiting = |it: &Value| {
            it.pointer("/spec/charge").is_some() && it.pointer("/status/conditions").is_none()
        };
        let waiting = self.cluster.client.list(ADJUSTMENTS, None, is_waiting).await?;
        self.report.postponed = waiting
            .first()
            .map(|it| format!("the charge {} has not been answered yet", key_of(it)));
        Ok(waiting.is_empty())
    }

    async fn record(&self, edit: impl Fn(&mut ArchiveProgress)) -> anyhow::Result<()> {
        let updated = archive_progress::update(self.cluster, &self.bucket.url, edit).await;
        updated.with_context(|| {
            format!("cannot record the progress in ConfigMap {}", archive_progress::NAME)
        })
    }

    /// Takes back what an earlier run has recorded, since that was about another journal's entries.
    async fn forget_progress(&self) -> anyhow::Result<()> {
        Ok(archive_progress::reset(self.cluster, &self.bucket.url).await?)
    }
}
