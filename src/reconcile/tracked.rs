//! One Workload, with the little that the leader remembers about it between passes.

use std::sync::Arc;

use super::annotation::DecisionAnnotation;
use super::decision::Outcome;
use super::evaluation::Evaluation;
use super::plan::{OwnerRead, Plan};
use super::queue_key::QueueKey;
use super::write::{WorkloadChange, WorkloadWrite};
use crate::limits::Limits;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::kueue::KueueWorkload;
use crate::model::labels::Labels;
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::caps::Scope;
use crate::policy::snapshot::Snapshot;

const MAX_BACKOFF: Seconds = Seconds(15);
/// How long a Workload that cannot be evaluated keeps other work waiting.
const MAX_WAIT_FOR_EVALUATION: Seconds = Seconds(10);
/// After this many failures in a row, a write that lost a race waits like any other failed write.
const MAX_IMMEDIATE_RETRIES: u32 = 3;
/// After this many holds in quick succession, something is undoing them, and each further one is delayed.
const MAX_QUICK_HOLDS: u32 = 4;
const MAX_HOLD_DELAY: Seconds = Seconds(60);

/// None of this is stored. A new leader starts from the Workload alone. It sees a `Released` Workload as
/// `Queued`, so that one loses the room that was set aside for it.
pub struct TrackedWorkload {
    pub workload: KueueWorkload,
    /// The GPUs of its pods. It outlasts the pod sets, which are dropped to save memory.
    pub gpus: Gpus,
    /// The flavors that it could get, if it waits in a `StrictFIFO` queue. They outlast the pod sets too.
    pub strict_flavors: Option<Box<[String]>>,
    /// When the watch last brought a version of the Workload.
    pub changed_at: Time,
    /// The annotation that is on the Workload.
    pub written_decision: Option<Box<DecisionAnnotation>>,
    /// A decision that is in the journal, but not on the Workload yet. A write that is tried again
    /// uses it, and so records no second decision.
    pub unwritten_decision: Option<Box<DecisionAnnotation>>,
    /// When we lifted its gate or its hold.
    pub released_at: Option<Time>,
    /// Whether Kueue was then expected to give it quota soon.
    pub keeps_room: bool,
    /// Whether it waits for jobs that have been stopped for it.
    pub has_preempted: bool,
    /// When this leader last sent the Event of its hold again.
    pub renewed_at: Time,
    pub is_renewal_due: bool,
    /// How many holds have followed each other quickly, and when the last one was.
    quick_holds: (u32, Time),
    /// Since when it has waited for an answer from us.
    pub unanswered_since: Option<Time>,
    /// Since when it could not be evaluated, for lack of its job or a fact.
    unevaluated_since: Option<Time>,
    arrival: u64,
    owner: OwnerLookup,
    /// The uid of its service. It outlasts `owner`, which is forgotten when a deletion begins.
    service_uid: Option<Box<str>>,
    evaluation: Option<Arc<Evaluation>>,
    last_write: LastWrite,
    /// How many reads and writes for it have failed in a row.
    failures: u32,
}

/// How far the read of the Workload's job has come.
enum OwnerLookup {
    NotStarted,
    InFlight,
    RetryAt(Time),
    /// Holds None if the job is gone or may not be read.
    Done(Option<Box<Workload>>),
}

/// How far our last write to the Workload has come.
enum LastWrite {
    None,
    InFlight,
    /// The write made this version, which the watch may not have brought yet.
    Stored(String),
    RetryAt(Time),
}

impl TrackedWorkload {
    pub fn new(mut workload: KueueWorkload, arrival: u64, now: Time) -> Self {
        Self {
            written_decision: take_annotation(&mut workload),
            gpus: workload.gpus(),
            strict_flavors: None,
            workload,
            changed_at: now,
            unwritten_decision: None,
            released_at: None,
            keeps_room: false,
            has_preempted: false,
            renewed_at: Time::default(),
            is_renewal_due: false,
            quick_holds: (0, Time::default()),
            unanswered_since: None,
            unevaluated_since: None,
            arrival,
            owner: OwnerLookup::NotStarted,
            service_uid: None,
            evaluation: None,
            last_write: LastWrite::None,
            failures: 0,
        }
    }

    /// Takes a new version of the Workload.
    pub fn update(&mut self, mut workload: KueueWorkload, now: Time) {
        // The job is read again after each change of the Workload's spec, which includes a resume.
        if workload.generation != self.workload.generation
            && matches!(self.owner, OwnerLookup::Done(_))
        {
            self.owner = OwnerLookup::NotStarted;
        }
        if matches!(self.last_write, LastWrite::RetryAt(_)) {
            self.last_write = LastWrite::None;
        }
        if self.workload.is_active && !workload.is_active {
            let (count, last) = self.quick_holds;
            let is_quick = now.since(last).0 <= 2 * MAX_HOLD_DELAY.0;
            self.quick_holds = (if is_quick { count + 1 } else { 1 }, now);
        }
        self.written_decision = take_annotation(&mut workload);
        if let Some(written) = &self.written_decision {
            self.unwritten_decision.take_if(|unwritten| unwritten.id == written.id);
        }
        self.gpus = workload.gpus();
        self.workload = workload;
        self.changed_at = now;
        self.evaluation = None;
    }

    pub fn queue_key(&self) -> QueueKey {
        QueueKey::of(&self.workload, self.arrival)
    }

    /// Returns the Workload's number in the order in which this leader first saw them.
    pub fn arrival(&self) -> u64 {
        self.arrival
    }

    /// Returns whether the Workload is in Kueue's queue.
    pub fn waits_for_quota(&self) -> bool {
        let workload = &self.workload;
        workload.is_active
            && workload.admission.is_none()
            && workload.finished.is_none()
            && !workload.is_gated()
    }

    /// Returns whether another hold may be written now. Meanwhile our check is unanswered, so the
    /// Workload cannot start.
    pub fn may_be_held(&self, now: Time) -> bool {
        let (count, last) = self.quick_holds;
        let delay =
            count.checked_sub(MAX_QUICK_HOLDS).map_or(0, |excess| 2_u64.saturating_pow(excess));
        now.since(last) >= Seconds(delay).min(MAX_HOLD_DELAY)
    }

    /// Returns whether a Workload with an open run has been told to stop, or is about to be.
    pub fn is_being_stopped(&self) -> bool {
        !self.workload.is_active
            || self.unwritten_decision.as_ref().is_some_and(|it| it.is(Outcome::Hold))
    }

    /// Returns whether a hold leaves the Workload active, with its quota and its check unanswered.
    ///
    /// Kueue would activate a variant again at once. And if a job lost its quota after it has had others
    /// stopped, they would start again, only to be stopped when it next gets quota.
    pub fn waits_with_quota(&self) -> bool {
        self.workload.is_variant() || (self.has_preempted && self.workload.has_active_quota())
    }

    pub fn note_release(&mut self, keeps_room: bool, now: Time) {
        (self.released_at, self.keeps_room) = (Some(now), keeps_room);
        (self.unwritten_decision, self.has_preempted, self.is_renewal_due) = (None, false, false);
    }

    /// Ends the Workload's wait. If Kueue evicts it, it keeps no room while it waits for quota again.
    pub fn note_allow(&mut self) {
        (self.has_preempted, self.keeps_room) = (false, false);
    }

    pub fn last_decision(&self) -> Option<&DecisionAnnotation> {
        self.unwritten_decision.as_deref().or(self.written_decision.as_deref())
    }

    /// Returns the team that it was last evaluated or decided for.
    pub fn team(&self) -> Option<&str> {
        match &self.evaluation {
            Some(evaluation) => evaluation.demand.account.consumer.team.as_deref(),
            None => self.last_decision()?.team.as_deref(),
        }
    }

    /// Returns the evaluation. Returns None while the job or a fact has to be read first, and then the
    /// plan asks for that.
    pub fn evaluate(
        &mut self,
        snapshot: &Snapshot,
        limits: &Limits,
        plan: &mut Plan,
        now: Time,
    ) -> Option<Arc<Evaluation>> {
        if self.evaluation.is_none() {
            self.request_owner(plan, now);
            self.unevaluated_since.get_or_insert(now);
            let owner = match &self.owner {
                OwnerLookup::Done(owner) => owner.as_deref(),
                _ if self.workload.owner.is_none() => None,
                _ => return None,
            };
            match Evaluation::of(&self.workload, owner, self.last_decision(), snapshot, limits) {
                Ok(evaluation) => {
                    (self.evaluation, self.unevaluated_since) = (Some(Arc::new(evaluation)), None)
                }
                Err(need) if plan.missing_facts.contains(&need) => {}
                Err(need) => plan.missing_facts.push(need),
            }
        }
        self.evaluation.clone()
    }

    /// Returns whether other work has waited long enough for this Workload to be evaluated.
    pub fn is_evaluation_overdue(&self, now: Time) -> bool {
        self.unevaluated_since.is_some_and(|since| now.since(since) >= MAX_WAIT_FOR_EVALUATION)
    }

    /// Evaluates the Workload as if what cannot be read did not exist. That is only for counting pods
    /// which are running already. The pod meter charges any GPUs that this misses.
    pub fn evaluate_with_what_is_known(&self, snapshot: &Snapshot, limits: &Limits) -> Evaluation {
        let owner = match &self.owner {
            OwnerLookup::Done(owner) => owner.as_deref(),
            _ => None,
        };
        let mut snapshot = snapshot.clone();
        loop {
            match Evaluation::of(&self.workload, owner, self.last_decision(), &snapshot, limits) {
                Ok(evaluation) => return evaluation,
                Err(need) => snapshot.facts.table(need.kind).set_absent(&need.key),
            }
        }
    }

    /// Returns the uid of the Workload's service, if it has one and that has been read.
    pub fn service_uid(&self) -> Option<&str> {
        self.service_uid.as_deref()
    }

    /// Makes the next evaluation read the Workload's job again.
    pub fn forget_owner(&mut self) {
        self.owner = OwnerLookup::NotStarted;
        self.evaluation = None;
    }

    pub fn forget_evaluation(&mut self) {
        self.evaluation = None;
    }

    /// Adds the Workload's job to the plan's reads, unless it is known or is being read.
    pub fn request_owner(&mut self, plan: &mut Plan, now: Time) {
        let is_due = match self.owner {
            OwnerLookup::NotStarted => true,
            OwnerLookup::RetryAt(time) => now >= time,
            OwnerLookup::InFlight | OwnerLookup::Done(_) => false,
        };
        if is_due && self.workload.owner.is_some() {
            let owners = self.workload.job_references().to_vec();
            plan.owners_to_read.push((self.workload.key(), owners));
            self.owner = OwnerLookup::InFlight;
            self.unevaluated_since.get_or_insert(now);
        }
    }

    /// Returns whether it is a job that is held for something other than a cap. A new label or a shorter
    /// estimate could then let it start.
    pub fn could_be_freed_by_edit(&self) -> bool {
        let is_of_cap = |code| Scope::ALL.iter().any(|scope| scope.over_quota_code() == code);
        let code = self.last_decision().and_then(|last| last.decision.code);
        self.workload.is_held()
            && self.workload.owner.is_some()
            && self.workload.finished.is_none()
            && self.service_uid.is_none()
            && code.is_some_and(|code| !is_of_cap(code))
    }

    /// Takes a later read of the job. Returns whether its owner has edited it, so that it is evaluated again.
    pub fn take_edited_job(&mut self, job: Box<Workload>) -> bool {
        let OwnerLookup::Done(Some(known)) = &mut self.owner else { return false };
        let is_edited = known.uid == job.uid
            && (&known.labels, &known.annotations, &known.stated_run_time)
                != (&job.labels, &job.annotations, &job.stated_run_time);
        if is_edited {
            (*known, self.evaluation) = (job, None);
        }
        is_edited
    }

    /// Returns whether a read of the Workload's job is under way, and its result is still wanted.
    pub fn awaits_owner(&self) -> bool {
        matches!(self.owner, OwnerLookup::InFlight)
    }

    pub fn owner_was_read(&mut self, read: OwnerRead, now: Time) {
        if let OwnerRead::Found(owner) = &read {
            self.service_uid = owner.is_service.then(|| owner.uid.as_str().into());
        }
        self.owner = match read {
            OwnerRead::Found(owner) => OwnerLookup::Done(Some(owner)),
            OwnerRead::Gone => OwnerLookup::Done(None),
            // Uncounted running work stops every decision, so count it by its pods' labels instead.
            OwnerRead::Forbidden if self.workload.is_running() => OwnerLookup::Done(None),
            OwnerRead::Forbidden | OwnerRead::Failed => OwnerLookup::RetryAt(self.back_off(now)),
        };
    }

    /// Returns whether a write of ours is under way, has yet to show in the watch, or has just failed.
    /// Nothing more is written until then.
    pub fn has_pending_write(&self, now: Time) -> bool {
        match &self.last_write {
            LastWrite::None => false,
            LastWrite::InFlight => true,
            LastWrite::RetryAt(time) => now < *time,
            // Versions are numbers on every API server. Were they not, the next write would only conflict.
            LastWrite::Stored(version) => {
                match (version.parse::<u128>(), self.workload.version.parse::<u128>()) {
                    (Ok(written), Ok(seen)) => seen < written,
                    _ => false,
                }
            }
        }
    }

    /// Adds the change to the plan, unless an earlier write is pending.
    pub fn write(&mut self, change: WorkloadChange, plan: &mut Plan, now: Time) {
        if self.has_pending_write(now) {
            return;
        }
        self.last_write = LastWrite::InFlight;
        let traceparent =
            self.evaluation.as_ref().and_then(|evaluation| evaluation.job.traceparent());
        let traceparent = traceparent.map(str::to_owned);
        plan.writes
            .push(WorkloadWrite { traceparent, ..WorkloadWrite::to(&self.workload, change) });
    }

    /// Notes the end of a write: the version that it made, or None if it failed.
    pub fn write_ended(&mut self, write: &WorkloadWrite, new_version: Option<String>, now: Time) {
        self.last_write = match new_version {
            Some(version) => {
                self.failures = 0;
                LastWrite::Stored(version)
            }
            // The write lost a race with a change that the watch has brought since.
            None if write.version != self.workload.version
                && self.failures < MAX_IMMEDIATE_RETRIES =>
            {
                self.failures += 1;
                LastWrite::None
            }
            None => LastWrite::RetryAt(self.back_off(now)),
        };
    }

    fn back_off(&mut self, now: Time) -> Time {
        self.failures += 1;
        now.plus(Seconds(self.failures.into()).min(MAX_BACKOFF))
    }

    /// Frees the memory of a Workload that needs nothing until it changes. A cluster has many of those.
    pub fn go_idle(&mut self) {
        self.forget_owner();
        self.unevaluated_since = None;
        self.drop_unused_fields();
    }

    /// Drops the fields that nothing reads before the Workload's next version brings them back.
    pub fn drop_unused_fields(&mut self) {
        let workload = &mut self.workload;
        let only_waits_for_kueue = workload.admission.is_none()
            && !workload.is_gated()
            && !workload.is_held()
            && self.released_at.is_none();
        if workload.finished.is_some() {
            workload.annotations = Labels::new();
            workload.checks = Vec::new();
            workload.admission = None;
            self.written_decision = None;
            self.unwritten_decision = None;
        } else if !only_waits_for_kueue {
            return;
        }
        workload.pod_sets = Vec::new();
        // Unlike `retain`, this frees the old map's memory.
        let kept = |key: &str| Some((key.to_owned(), workload.labels.get(key)?.clone()));
        workload.labels = [keys::HELD, keys::VARIANT_PARENT].into_iter().filter_map(kept).collect();
    }
}

/// Parses the decision annotation, and removes its text from the Workload to save memory.
fn take_annotation(workload: &mut KueueWorkload) -> Option<Box<DecisionAnnotation>> {
    let annotation = DecisionAnnotation::on(workload);
    workload.annotations.remove(keys::DECISION);
    if workload.annotations.is_empty() {
        // An emptied map keeps its memory.
        workload.annotations = Labels::new();
    }
    annotation.map(Box::new)
}
