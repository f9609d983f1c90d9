//! The policies' part of a decision: the rules' verdict, and what the Workload would use.

use super::annotation::DecisionAnnotation;
use super::checks;
use super::decision::{LimitState, RunHistory};
use super::kueue_queue::{self, QueueRequest};
use crate::limits::Limits;
use crate::limits::fit::{Fit, FitRequest};
use crate::limits::holdings::RunLength;
use crate::limits::limit::FitStatus;
use crate::limits::planner::{Candidate, JobName, NoStart};
use crate::model::claims;
use crate::model::duration::Seconds;
use crate::model::facts::MissingFact;
use crate::model::keys;
use crate::model::kinds::Role;
use crate::model::kueue::{Assignment, KueueWorkload};
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::assess;
use crate::policy::caps::Cap;
use crate::policy::demand::Demand;
use crate::policy::finding::{Action, Code, Verdict};
use crate::policy::route::{FlavorOffer, Route};
use crate::policy::snapshot::Snapshot;

/// An evaluation changes only with the Workload or the snapshot, so it is cached between passes.
pub struct Evaluation {
    /// The Workload's pods under its job's metadata, which is what the rules judge.
    pub job: Workload,
    pub name: JobName,
    /// How many Workloads like this one the job wants, as a service does for its replicas.
    pub replicas: u64,
    /// What Kueue has assigned, or had assigned when the Workload was held. Empty if neither.
    pub assigned: Vec<Assignment>,
    pub offers: Vec<FlavorOffer>,
    pub verdict: Verdict,
    pub demand: Demand,
    pub caps: Vec<Cap>,
    /// Whether the job will be stopped at its run time.
    pub is_time_limited: bool,
    /// What is wrong with the policy that the AdmissionCheck names.
    pub check_error: Option<String>,
    /// Whether Kueue would not ask us about the Workload, or has no flavor for it. Keeping it gated or
    /// held would then achieve nothing.
    pub is_out_of_scope: bool,
    /// What it needs of its queue, and why that queue cannot start it. Both are None once it has quota.
    pub queue_request: Option<QueueRequest>,
    pub queue_problem: Option<NoStart>,
}

impl Evaluation {
    /// `owner` is the Workload's job, and `last` is the last decision about it. The error is an object
    /// that has to be read first.
    pub fn of(
        workload: &KueueWorkload,
        owner: Option<&Workload>,
        last: Option<&DecisionAnnotation>,
        snapshot: &Snapshot,
        limits: &Limits,
    ) -> Result<Self, MissingFact> {
        let facts = &snapshot.facts;
        facts.namespaces.get(&workload.namespace)?;
        let mut assigned = match (&workload.admission, last) {
            (Some(admission), _) => admission.assignments.clone(),
            (None, Some(last))
                if last.assigned_in.is_none()
                    || last.assigned_in == kueue_queue::version(workload, snapshot) =>
            {
                last.assigned.iter().map(|was| at_present_size(was, workload)).collect()
            }
            (None, _) => Vec::new(),
        };
        let mut job = job_to_judge(workload, owner, &assigned, snapshot)?;
        if workload.admission.is_none()
            && !assigned.is_empty()
            && !kueue_queue::still_offers(&job, &workload.queue, &assigned, snapshot)
        {
            assigned.clear();
            job = job_to_judge(workload, owner, &assigned, snapshot)?;
        }
        let (mut queue_request, mut queue_problem) = (None, None);
        if !workload.has_active_quota() {
            let route = Route::of(&job, Some(&workload.queue), snapshot);
            queue_request = QueueRequest::of(&route, snapshot);
            queue_problem = kueue_queue::problem(&job, &workload.queue, &route, snapshot);
        }

        let possible = if workload.has_active_quota() {
            None
        } else {
            assess::possible_offers(snapshot, &job, &workload.queue)?
        };
        let is_out_of_scope = if assigned.is_empty() {
            // Kueue reserves no quota, and so does not ask us, until the claim templates exist.
            possible.is_none() || job.uncountable.iter().any(|unknown| unknown.is_awaited)
        } else {
            // The check may be on only some of the queue's flavors, such as the one that was assigned.
            possible.is_none()
                && !checks::asks_us(workload, facts)
                && !checks::queue_has_our_check(workload, facts)
        };
        let offers = match possible {
            Some(possible) if assigned.is_empty() => possible,
            _ => assess::assigned_offers(snapshot, &job, &assigned)?,
        };

        job.is_outside_team_caps = assess::is_outside_team_caps(snapshot, &job);
        let (verdict, mut demand) = assess::assess(snapshot, &job, &offers);
        // The manager cluster meters a MultiKueue job, so charging its copy here would count it twice.
        if is_trusted_copy(workload, snapshot) {
            demand.estimate.allocations.clear();
        }
        let time_limit = time_limit(workload, &job, &demand);
        if let Some(limit) = time_limit {
            // A time limit is over all of a Workload's runs, except those that gpugate has preempted.
            let used = if workload.was_preempted() { None } else { workload.ran_before };
            demand.run_time = Some(limit.saturating_sub(used.unwrap_or_default()));
        }
        let mut our_checks =
            workload.checks.iter().filter_map(|entry| checks::our_check(&entry.name, facts));
        Ok(Self {
            check_error: our_checks.find_map(|check| checks::parameters_error(snapshot, check)),
            caps: limits.caps_for(&demand.account.consumer),
            replicas: owner.map_or(1, |owner| owner.groups),
            is_time_limited: time_limit.is_some(),
            name: JobName {
                namespace: job.namespace.clone(),
                name: format!("{}/{}", job.kind, job.name),
            },
            job,
            assigned,
            offers,
            verdict,
            demand,
            is_out_of_scope,
            queue_request,
            queue_problem,
        })
    }

    /// Returns the question to put to the limits for a start at `start`.
    pub fn request(&self, start: Time) -> FitRequest<'_> {
        FitRequest { demand: &self.demand, caps: &self.caps, running_on: &[], start }
    }

    pub fn candidate(&self, now: Time) -> Candidate<'_> {
        Candidate {
            job: &self.name,
            request: self.request(now),
            length: RunLength::of_demand(&self.demand, self.is_time_limited, self.job.is_service),
            is_exempt_from_budgets: false,
            queue_problem: self.queue_problem,
        }
    }

    /// Returns the inputs of a decision that need neither the ledger nor an earlier decision.
    pub fn limit_state(&self, workload: &KueueWorkload, limits: &Limits, fit: Fit) -> LimitState {
        // A CronJob's template was judged when it last changed, so its Job counts as having run.
        let catalogue = &limits.snapshot().settings.catalogue;
        let controller = self.job.controller.as_ref().and_then(|owner| catalogue.kind_of(owner));
        let has_run = workload.ran_before.is_some()
            || controller.is_some_and(|kind| matches!(kind.role, Role::Schedule(_)));
        let needs_price = || {
            fit.misfits().any(|(_, status)| status == FitStatus::Unpriced)
                || self
                    .verdict
                    .with_action(Action::Deny)
                    .any(|finding| finding.code == Code::Undecidable)
        };
        let unreadable_price = self.demand.estimate.unreadable_price.as_ref();
        LimitState {
            history: if has_run { RunHistory::HasRun } else { RunHistory::New },
            config_error: self.check_error.clone().or_else(|| limits.budget_error(&self.demand)),
            is_trusted_copy: is_trusted_copy(workload, limits.snapshot()),
            unreadable: workload.unreadable.clone(),
            price_error: unreadable_price.filter(|_| needs_price()).map(ToString::to_string),
            fit,
            ..LimitState::default()
        }
    }
}

/// Returns the Workload as the rules see it. Until Kueue has assigned a size, one that allows partial
/// admission is judged at its minimum.
fn job_to_judge(
    workload: &KueueWorkload,
    owner: Option<&Workload>,
    assigned: &[Assignment],
    snapshot: &Snapshot,
) -> Result<Workload, MissingFact> {
    let facts = &snapshot.facts;
    let mut job = workload.as_workload(owner, assigned);
    for set in job.pod_sets.iter_mut().filter(|set| set.min_count.is_some()) {
        if assigned.is_empty() {
            job.awaits_partial_admission |= set.least_count() < set.count;
            set.count = set.least_count();
            // The total has become smaller, so it can be counted.
            let _ = set.update_gpus();
        }
        set.min_count = None;
    }
    claims::count(&mut job, facts, &snapshot.settings.catalogue);
    if let Some(need) = job.missing_facts().next() {
        return Err(need.clone());
    }
    // Under the first release's chart the journal stays in format 1, which can hold nothing about classes.
    if facts.priority_classes.is_forbidden {
        job.forget_classes();
    } else if let Some(class) = &job.assigned_class {
        facts.classes(class.kind).get(&class.name)?;
    }
    Ok(job)
}

/// Returns whether the Workload is a MultiKueue copy that a trusted submitter has created.
fn is_trusted_copy(workload: &KueueWorkload, snapshot: &Snapshot) -> bool {
    let sender = workload.annotations.get(keys::COPIED_BY);
    workload.labels.contains_key(keys::MULTIKUEUE_ORIGIN)
        && sender.is_some_and(|sender| snapshot.settings.is_trusted_submitter(sender))
}

/// Returns the time after which the Workload is stopped. Kueue has no limit for a pod group or a Deployment's pod,
/// so the leader keeps one. Work that is running already gets none: attaching the check must stop nothing.
fn time_limit(workload: &KueueWorkload, job: &Workload, demand: &Demand) -> Option<Seconds> {
    let is_kept_by_leader = (!workload.group_members.is_empty() || job.kind == "Deployment")
        && demand.is_run_time_enforced
        && !workload.is_running();
    workload.time_limit.or(if is_kept_by_leader { demand.run_time } else { None })
}

/// Returns an earlier assignment, adjusted if the Workload has been resized while it was held.
fn at_present_size(was: &Assignment, workload: &KueueWorkload) -> Assignment {
    match workload.pod_sets.iter().find(|set| set.name == was.name) {
        Some(set) if set.count != was.wanted => {
            Assignment { count: set.count, wanted: set.count, ..was.clone() }
        }
        _ => was.clone(),
    }
}
