//! For which times the journal knows what pods held.

use serde::Serialize;

use crate::archive::ArchivedJournal;
use crate::cluster::client::NamespacedClient;
use crate::cluster::progress::MeteringProgress;
use crate::journal::JournalError;
use crate::journal::reader::Journal;
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::time::Time;

/// A leader that has said nothing for this long is not metering. The margin covers a change of
/// leader, and a clock that differs from the leader's.
const STALE_AFTER: Seconds = Seconds(60);

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// When pods were first metered, if they have been.
    pub since: Option<Time>,
    /// Since when no leader has metered pods, if none does now.
    pub stopped_at: Option<Time>,
    recorded_gaps: Vec<Window>,
    expired_until: Option<Time>,
    /// The time up to which the archive has all use, if the journal was read from one.
    archived_until: Option<Time>,
}

/// A span of time for which a report may lack use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct UnseenSpan {
    pub from: Time,
    pub to: Time,
    pub reason: UnseenReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum UnseenReason {
    /// Its usage is past the retention.
    Expired,
    BeforeMetering,
    NotWatching,
    /// It lies after the archive's last run.
    NotArchived,
}

impl Coverage {
    pub async fn read(
        cluster: &NamespacedClient,
        journal: &Journal,
        now: Time,
    ) -> Result<Self, JournalError> {
        let Some(pods) = &journal.ledger.pods else { return Ok(Self::recorded(journal)) };
        let last_seen = match MeteringProgress::read(cluster).await {
            // A caller who may not read the Lease learns of an outage once a leader has recorded it.
            Err(error) if error.has_code(403) => now,
            progress => progress?.map_or(pods.settled_until, |it| it.until.max(pods.settled_until)),
        };
        let stopped_at = (now.since(last_seen) >= STALE_AFTER).then_some(last_seen);
        Ok(Self { stopped_at, ..Self::recorded(journal) })
    }

    pub fn of_archive(archived: &ArchivedJournal) -> Self {
        Self { archived_until: Some(archived.metered_until), ..Self::recorded(&archived.journal) }
    }

    fn recorded(journal: &Journal) -> Self {
        let pods = journal.ledger.pods.as_ref();
        Self {
            since: pods.map(|pods| pods.since),
            recorded_gaps: pods.map(|pods| pods.unseen.clone()).unwrap_or_default(),
            expired_until: journal.usage_expired_until(),
            ..Self::default()
        }
    }

    /// Returns the parts of the window, up to `now`, for which use may be missing.
    pub fn unseen(&self, window: Window, now: Time) -> Vec<UnseenSpan> {
        let expired_until = self.expired_until.unwrap_or(window.start);
        let mut spans = vec![
            (window.start, expired_until, UnseenReason::Expired),
            (expired_until, self.since.unwrap_or(now), UnseenReason::BeforeMetering),
        ];
        let gaps = self.recorded_gaps.iter().map(|gap| (gap.start, gap.end));
        for (from, to) in gaps.chain(self.stopped_at.map(|time| (time, now))) {
            spans.push((from.max(expired_until), to, UnseenReason::NotWatching));
        }
        spans.extend(self.archived_until.map(|time| (time, now, UnseenReason::NotArchived)));
        let clipped = spans.into_iter().map(|(from, to, reason)| UnseenSpan {
            from: from.max(window.start),
            to: to.min(window.end).min(now),
            reason,
        });
        clipped.filter(|span| span.from < span.to).collect()
    }
}

impl UnseenSpan {
    pub fn sentence(&self) -> String {
        let what = match self.reason {
            UnseenReason::Expired => "usage has expired",
            UnseenReason::BeforeMetering => {
                "pods were not metered yet, so only work that gpugate admitted is known"
            }
            UnseenReason::NotWatching => {
                "gpugate was not watching, so pods that were deleted then may be missing"
            }
            UnseenReason::NotArchived => "the archive has nothing later",
        };
        format!("Not seen from {} to {}: {what}.", self.from, self.to)
    }
}

#[cfg(test)]
mod tests {
    use super::UnseenReason::{BeforeMetering, Expired, NotWatching};
    use super::*;

    fn unseen(coverage: &Coverage, start: i64, end: i64) -> Vec<(i64, i64, UnseenReason)> {
        let spans = coverage.unseen(Window { start: Time(start), end: Time(end) }, Time(1000));
        spans.into_iter().map(|span| (span.from.0, span.to.0, span.reason)).collect()
    }

    #[test]
    fn each_unseen_span_is_cut_to_the_asked_range_and_to_the_past() {
        let coverage = Coverage {
            since: Some(Time(200)),
            stopped_at: Some(Time(900)),
            recorded_gaps: vec![Window { start: Time(400), end: Time(500) }],
            expired_until: Some(Time(100)),
            archived_until: None,
        };
        assert_eq!(
            unseen(&coverage, 0, 5000),
            [
                (0, 100, Expired),
                (100, 200, BeforeMetering),
                (400, 500, NotWatching),
                (900, 1000, NotWatching)
            ]
        );
        assert_eq!(unseen(&coverage, 450, 600), [(450, 500, NotWatching)]);
        assert_eq!(unseen(&coverage, 500, 900), []);
        assert_eq!(unseen(&Coverage::default(), 500, 900), [(500, 900, BeforeMetering)]);
    }
}
