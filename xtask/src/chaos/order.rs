//! The invariants of backfill and preemption. Like the other checks, they use none of gpugate's code.

use std::collections::BTreeSet;

use super::Tally;
use super::job::{Job, JobState};
use super::scenario::{BACKFILL_TEAM, CAP, PREEMPTING_TEAM, RUN_TIME};

#[derive(Default)]
pub struct OrderChecker {
    previous: Vec<Job>,
    /// The jobs that started ahead of an older one, and were sure to end before it needed their room.
    backfilled: BTreeSet<String>,
    preempted: BTreeSet<String>,
    violations: BTreeSet<String>,
}

impl OrderChecker {
    pub fn observe(&mut self, jobs: &[Job]) {
        for job in jobs.iter().filter(|job| job.was_preempted) {
            self.preempted.insert(job.name.clone());
            if job.team != PREEMPTING_TEAM || job.is_urgent {
                self.violations.insert(format!("wrongly preempted: {}", job.name));
            }
        }
        let previous = std::mem::replace(&mut self.previous, jobs.to_vec());
        let Some(first) = first_in_line(&previous) else { return };
        if !jobs.iter().any(|job| job.name == first.name && job.state == JobState::Held) {
            return;
        }
        let was_waiting =
            |job: &Job| previous.iter().all(|it| it.name != job.name || it.is_waiting());
        let passers = jobs.iter().filter(|job| job.team == BACKFILL_TEAM && was_waiting(job));
        for job in
            passers.filter(|job| job.state == JobState::Allowed && job.gpus + first.gpus > CAP)
        {
            // With the longest time limit, a job would end after all that has started before it.
            if job.time_limit == RUN_TIME {
                self.violations.insert(format!("wrong pass: {} delays {}", job.name, first.name));
            } else {
                self.backfilled.insert(job.name.clone());
            }
        }
    }

    pub fn violations(&self) -> Vec<String> {
        self.violations.iter().cloned().collect()
    }

    /// How many jobs were backfilled, and how many were preempted.
    pub fn coverage(&self) -> [Tally; 2] {
        [(self.backfilled.len(), "backfilled jobs"), (self.preempted.len(), "preempted jobs")]
    }
}

/// The held job of the backfill team that is older than every other waiting one.
fn first_in_line(jobs: &[Job]) -> Option<&Job> {
    let waiting = || jobs.iter().filter(|job| job.team == BACKFILL_TEAM && job.is_waiting());
    let is_oldest = |job: &&Job| waiting().filter(|it| it.created <= job.created).count() == 1;
    waiting().find(is_oldest).filter(|job| job.state == JobState::Held && !job.is_bad)
}

#[cfg(test)]
mod tests {
    use super::JobState::{Allowed, Held};
    use super::*;

    fn after_a_pass(gpus: u64, time_limit: u64) -> OrderChecker {
        let job = |name: &str, gpus, created, state| Job {
            name: name.to_owned(),
            created,
            ..Job::of(BACKFILL_TEAM, gpus, state)
        };
        let (large, mut checker) = (job("large", 6, 100, Held), OrderChecker::default());
        checker.observe(std::slice::from_ref(&large));
        checker.observe(&[large, Job { time_limit, ..job("small", gpus, 102, Allowed) }]);
        checker
    }

    #[test]
    fn a_job_may_pass_only_if_it_ends_in_time_or_needs_other_room() {
        assert_eq!(after_a_pass(3, RUN_TIME).violations(), ["wrong pass: small delays large"]);
        assert!(after_a_pass(2, RUN_TIME).violations().is_empty());
        let short = after_a_pass(3, RUN_TIME / 2);
        assert!(short.violations().is_empty() && short.coverage()[0].0 == 1);
    }

    #[test]
    fn only_the_preempting_teams_ordinary_jobs_may_be_stopped() {
        let victim =
            |team, is_urgent| Job { was_preempted: true, is_urgent, ..Job::of(team, 1, Held) };
        for (job, violations) in [
            (victim(PREEMPTING_TEAM, false), 0),
            (victim(PREEMPTING_TEAM, true), 1),
            (victim("a", false), 1),
        ] {
            let mut checker = OrderChecker::default();
            checker.observe(&[job]);
            assert_eq!(checker.violations().len(), violations);
        }
    }
}
