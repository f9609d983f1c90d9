//! The policies' part of a decision: the rules' verdict, and what the Workload would use.

use super::annotation::DecisionAnnotation;
use super::checks;
use crate::limits::Limits;
use crate::limits::fit::FitRequest;
use crate::model::claims;
use crate::model::duration::Seconds;
use crate::model::facts::MissingFact;
use crate::model::keys;
use crate::model::kueue::{Assignment, KueueWorkload};
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::assess;
use crate::policy::caps::Cap;
use crate::policy::demand::Demand;
use crate::policy::finding::Verdict;
use crate::policy::route::FlavorOffer;
use crate::policy::snapshot::Snapshot;

/// An evaluation changes only with the Workload or the snapshot, so it is cached between passes.
pub struct Evaluation {
    /// The Workload's pods under its job's metadata, which is what the rules judge.
    pub job: Workload,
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
        let assigned = match (&workload.admission, last) {
            (Some(admission), _) => admission.assignments.clone(),
            (None, Some(last)) => {
                last.assigned.iter().map(|was| at_present_size(was, workload)).collect()
            }
            (None, None) => Vec::new(),
        };
        let mut job = workload.as_workload(owner, &assigned);
        claims::count(&mut job, facts, &snapshot.settings.catalogue);
        if let Some(need) = job.missing_facts().next() {
            return Err(need.clone());
        }
        facts.namespaces.get(&job.namespace)?;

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
        let time_limit = time_limit(workload, &demand);
        if let Some(limit) = time_limit {
            // A time limit is over all of a Workload's runs.
            demand.run_time =
                Some(Seconds(limit.0.saturating_sub(workload.ran_before.unwrap_or_default().0)));
        }
        let mut our_checks =
            workload.checks.iter().filter_map(|entry| checks::our_check(&entry.name, facts));
        Ok(Self {
            check_error: our_checks.find_map(|check| checks::parameters_error(snapshot, check)),
            caps: limits.caps_for(&demand.account.consumer),
            replicas: owner.map_or(1, |owner| owner.groups),
            is_time_limited: time_limit.is_some(),
            job,
            assigned,
            offers,
            verdict,
            demand,
            is_out_of_scope,
        })
    }

    /// Returns the question to put to the limits for a start at `start`.
    pub fn request(&self, start: Time) -> FitRequest<'_> {
        FitRequest { demand: &self.demand, caps: &self.caps, running_on: &[], start }
    }
}

/// Returns whether the Workload is a MultiKueue copy that a trusted submitter has created.
fn is_trusted_copy(workload: &KueueWorkload, snapshot: &Snapshot) -> bool {
    let sender = workload.annotations.get(keys::COPIED_BY);
    workload.labels.contains_key(keys::MULTIKUEUE_ORIGIN)
        && sender.is_some_and(|sender| snapshot.settings.is_trusted_submitter(sender))
}

/// Returns the time after which the Workload is stopped. Kueue has no limit for a pod group, so the
/// leader keeps one. A group that is running already gets none: attaching the check must stop nothing.
fn time_limit(workload: &KueueWorkload, demand: &Demand) -> Option<Seconds> {
    let is_limited_group =
        !workload.group_members.is_empty() && demand.is_run_time_enforced && !workload.is_running();
    workload.time_limit.or(if is_limited_group { demand.run_time } else { None })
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
