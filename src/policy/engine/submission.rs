//! A request to create or update a workload, and what follows from who sent the request.

use serde_json::Value;

use crate::model::duration::Seconds;
use crate::model::keys;
use crate::model::kinds::Role;
use crate::model::time::Time;
use crate::model::update::Update;
use crate::model::workload::Workload;
use crate::policy::context::Subject;
use crate::policy::snapshot::{FactSource, Snapshot};

#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub workload: &'a Workload,
    /// The stored object that an update replaces. None for a create.
    pub old: Option<&'a Workload>,
    pub update: Update,
    /// The user who sent the request. None for an object that was read from a file.
    pub requester: Option<&'a str>,
    /// The requester as house rules read it, in `request.userInfo`. It may be None if none does.
    pub user_info: Option<&'a Value>,
    /// The role of the workload's owner, if the requester is verified to be that owner's
    /// controller.
    pub owner_role: Option<Role>,
    pub now: Time,
    /// The admission review's span, if the review is traced. A new job stores the span in an
    /// annotation, so that the AdmissionCheck can link to it.
    pub traceparent: Option<&'a str>,
}

impl<'a> Submission<'a> {
    /// Returns whether the object is a child of a queued workload. A child was evaluated and queued
    /// with its ancestor, so it is admitted unchanged.
    pub fn is_child(&self) -> bool {
        matches!(self.owner_role, Some(Role::Queued | Role::Intermediate))
    }

    /// Returns whether a schedule such as a CronJob created the object. The object is then a copy
    /// of the schedule's template, which was evaluated when it last changed.
    pub(super) fn is_scheduled(&self) -> bool {
        matches!(self.owner_role, Some(Role::Schedule(_)))
    }

    /// Returns whether the update may make a queued job that is running take more of a limit: it adds
    /// GPUs, or swaps the priority class.
    pub fn is_growth(&self) -> bool {
        let adds_gpus = |old| self.workload.runs_on_from(old) && self.workload.gpus() > old.gpus();
        self.swaps_class() || self.old.is_some_and(adds_gpus)
    }

    /// Returns whether the update gives a queued job that is running another priority class.
    pub fn swaps_class(&self) -> bool {
        let class = |it: &'a Workload| it.labels.get(keys::PRIORITY_CLASS);
        self.old.is_some_and(|old| {
            self.workload.runs_on_from(old) && class(self.workload) != class(old)
        })
    }

    /// Returns whether the update gives queued work another queue label.
    pub fn changes_queue(&self) -> bool {
        let queues = self.old.and_then(Workload::queue).zip(self.workload.queue());
        queues.is_some_and(|(from, to)| from != to)
    }

    /// Returns how much longer the update lets a running job keep its GPUs after its end, if at all.
    pub fn added_shutdown_time(&self) -> Option<Seconds> {
        let old = self.old?;
        let added = self.workload.shutdown_time().0.saturating_sub(old.shutdown_time().0);
        (self.workload.runs_on_from(old) && added > 0).then_some(Seconds(added))
    }

    /// Returns whether the request is admitted without evaluation: a child, Kueue's own update, or
    /// an update of an object that is being deleted.
    pub fn is_exempt(&self, snapshot: &Snapshot) -> bool {
        let by_kueue = self.requester == Some(&snapshot.settings.kueue_username);
        self.is_child() || self.old.is_some_and(|old| by_kueue || old.is_deleting)
    }

    pub(super) fn is_from_trusted_submitter(&self, snapshot: &Snapshot) -> bool {
        self.requester.is_some_and(|name| snapshot.settings.is_trusted_submitter(name))
    }

    /// Returns whether the request is a create, or an update that makes the object ask for an
    /// accelerator for the first time.
    pub(super) fn is_new(&self) -> bool {
        self.old.is_none_or(|old| self.workload.gains_accelerators(old))
    }

    pub(super) fn subject(&self, snapshot: &Snapshot) -> Subject<'a> {
        Subject {
            workload: self.workload,
            old: self.old,
            update: self.update,
            submitter: self.submitter(snapshot),
            user_info: self.user_info,
            offers: None,
            submitted: self.now,
            is_after_kueue: snapshot.source == FactSource::Cluster && self.old.is_none(),
            is_scheduled: self.is_scheduled() && self.is_new(),
        }
    }

    /// Returns the user whom the workload counts against. An update keeps the stored submitter, and
    /// only a trusted submitter or a schedule may name someone else in the annotation.
    fn submitter(&self, snapshot: &Snapshot) -> Option<&'a str> {
        if !self.is_new() {
            self.old.and_then(Workload::submitter)
        } else if self.is_from_trusted_submitter(snapshot) || self.is_scheduled() {
            self.workload.submitter().or(self.requester)
        } else {
            self.requester
        }
    }
}
