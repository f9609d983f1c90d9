//! What runs under one cap or budget until when, and what is planned after it.

use super::outlook::Outlook;
use super::planned_start::PlannedStart;
use crate::ledger::run::Run;
use crate::limits::caps::present_consumer;
use crate::limits::holdings::{Holding, RunLength};
use crate::limits::limit::LimitId;
use crate::limits::planner::{JobName, Start};
use crate::model::amount::Amount;
use crate::model::gpus::Gpus;
use crate::model::time::Time;

pub struct ScheduledJob {
    /// Its name is empty for pods that the leader counts and has not yet recorded.
    pub job: JobName,
    pub gpus: Gpus,
    pub phase: Phase,
    pub start: Option<Time>,
    pub end: Option<Time>,
}

pub enum Phase {
    /// It holds GPUs, for this long.
    Running(RunLength),
    /// Its pods hold GPUs beyond what is admitted.
    Lingering,
    /// It is on its way to Kueue's quota.
    Starting,
    /// It is held. It has no plan if something beside the limits holds it too.
    Held(Option<PlannedStart>),
}

impl Outlook<'_> {
    /// Returns the work that holds GPUs, by its end, and then the held work in its order.
    pub fn schedule(&self, limit: &LimitId) -> Vec<ScheduledJob> {
        let is_under_limit = |run: &Run| match limit {
            LimitId::Cap(cap) => {
                let consumer = present_consumer(self.snapshot, &run.account.consumer);
                self.limits.caps_for(&consumer).iter().any(|it| it.id == *cap)
            }
            LimitId::Budget(name) => self.snapshot.budgets().iter().any(|it| {
                it.name == *name
                    && it.covers(&run.account)
                    && it.rate(&run.allocations) != Amount::ZERO
            }),
        };
        let holder = |run: &Run, holding: &Holding, phase| ScheduledJob {
            job: JobName {
                namespace: run.account.consumer.namespace.clone(),
                name: run.owner.clone(),
            },
            gpus: holding.gpus,
            phase,
            start: Some(holding.since),
            end: holding.expected_end(self.now),
        };
        let runs = self.ledger.runs().filter(|run| is_under_limit(run)).map(|run| {
            let holding = Holding::of_run(run, Vec::new());
            holder(run, &holding, Phase::Running(holding.length))
        });
        let pods = self.limits.held_by_pods().filter(|(run, _)| is_under_limit(run));
        let pods = pods.map(|(run, holding)| holder(run, holding, Phase::Lingering));
        let mut jobs: Vec<ScheduledJob> =
            runs.chain(pods).filter(|it| it.gpus > Gpus::ZERO).collect();
        jobs.sort_by_cached_key(|it| (it.end.is_none(), it.end, it.job.to_string()));

        for (key, wait) in self.waiting.on_limit(limit) {
            let Some(tracked) = self.workloads.get(&key.name) else { continue };
            let place = wait.place.as_deref();
            let by_owner = || {
                let job = tracked.workload.as_workload(None, &[]);
                JobName { name: format!("{}/{}", job.kind, job.name), namespace: job.namespace }
            };
            let is_starting = place.is_some_and(|it| it.start == Start::Now) && wait.plan.is_none();
            jobs.push(ScheduledJob {
                job: place.map_or_else(by_owner, |place| place.job.clone()),
                gpus: tracked.gpus,
                phase: if is_starting { Phase::Starting } else { Phase::Held(wait.plan.clone()) },
                start: if is_starting {
                    Some(self.now)
                } else {
                    place.and_then(|it| it.start.time())
                },
                end: place.and_then(|place| place.expected_end(self.now)),
            });
        }
        jobs
    }
}
