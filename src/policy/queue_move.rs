//! Moving a job to another queue, which Kueue does not do for a Workload that is held or evicted.

use super::engine::Submission;
use super::finding::{Action, Code, Finding};
use super::snapshot::Snapshot;
use crate::model::keys;
use crate::model::kueue::KueueWorkload;
use crate::model::prose::quoted;

/// Kueue has a controller of its own for each of these, and that does move their Workloads.
const MOVED_BY_KUEUE: [&str; 2] = ["LeaderWorkerSet", "StatefulSet"];

/// An update that changes the queue of a GPU job.
pub struct QueueMove<'a> {
    submission: &'a Submission<'a>,
    from: &'a str,
    to: &'a str,
}

impl<'a> QueueMove<'a> {
    pub fn of(snapshot: &Snapshot, submission: &'a Submission<'a>) -> Option<Self> {
        let job = submission.workload;
        let (from, to) = (submission.old?.queue()?, job.queue()?);
        let applies = from != to
            && job.is_accelerated()
            && !MOVED_BY_KUEUE.contains(&job.kind.as_str())
            && !submission.is_exempt(snapshot);
        applies.then_some(Self { submission, from, to })
    }

    /// Returns the finding if one of the job's `workloads` would stay in the old queue.
    pub fn finding(&self, snapshot: &Snapshot, workloads: &[KueueWorkload]) -> Option<Finding> {
        let job = self.submission.workload;
        // A Workload counts as evicted until it has quota again, so also after a hold has been lifted.
        let stays = |it: &&KueueWorkload| it.is_held() || it.evicted.is_some();
        workloads.iter().filter(stays).find(|it| it.finished.is_none() && it.queue != self.to)?;
        let policies: Vec<_> = snapshot.matching(&job.namespace, true).map(|(it, _)| it).collect();
        let enforcing = policies.iter().find(|policy| policy.action() == Action::Deny);
        let field = job.label_path(keys::QUEUE);
        Some(Finding {
            code: Code::NotQueueable,
            action: if enforcing.is_some() { Action::Deny } else { Action::Warn },
            policy: enforcing.or(policies.first())?.name.clone(),
            message: format!(
                "{field} cannot change once the job has been held or evicted: Kueue would leave it in queue {}.",
                quoted(self.from)
            ),
            fix: format!("Delete the job, and submit it again with queue {}.", quoted(self.to)),
            field,
            exception: None,
        })
    }
}
