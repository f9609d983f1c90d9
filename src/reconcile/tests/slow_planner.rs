//! The reconciler and its planner, against a planner that tries every hour and remembers nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::Config;
use serde_json::json;
use xtask::samples;

use super::fake_cluster::{FakeCluster, Job};
use crate::model::keys;
use crate::model::time::Time;
use crate::testing::seeded;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// A pod's default grace period. A job's limit is this much under whole hours, so plans are on the hour.
const GRACE: i64 = 30;
const NAMESPACE_CAP: i64 = 16;
const TEAM_CAP: i64 = 12;
const USER_CAP: i64 = 10;
/// The daily GPU-hours of everyone, and of team 0.
const BUDGETS: [i64; 2] = [72, 40];

#[derive(Clone, Copy, Debug)]
struct Shape {
    team: u8,
    user: u8,
    gpus: i64,
    hours: i64,
    priority: i64,
    /// Whether the planners are told the run time.
    has_limit: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Submit(Shape),
    /// Ends one of the running jobs early.
    Finish(prop::sample::Index),
    /// Deletes one of the waiting jobs.
    Withdraw(prop::sample::Index),
    NextHour,
    Restart,
}

/// A job over the time for which it has its GPUs, or is planned to.
#[derive(Clone, Copy)]
struct Slot {
    shape: Shape,
    from: i64,
    to: i64,
}

impl Slot {
    fn at(from: i64, shape: Shape) -> Self {
        Self { shape, from, to: from + shape.hours * HOUR - GRACE }
    }

    fn fits_caps(self, others: &[Slot]) -> bool {
        (self.from..self.to).step_by(HOUR as usize).all(|time| {
            let used = |shares: &dyn Fn(Shape) -> bool| -> i64 {
                let present = others.iter().filter(|it| (it.from..it.to).contains(&time));
                present.chain([&self]).filter(|it| shares(it.shape)).map(|it| it.shape.gpus).sum()
            };
            used(&|_| true) <= NAMESPACE_CAP
                && used(&|other| other.team == self.shape.team) <= TEAM_CAP
                && used(&|other| other.user == self.shape.user) <= USER_CAP
        })
    }

    fn fits_budgets(self, others: &[Slot]) -> bool {
        (self.from / DAY..=self.to / DAY).all(|day| {
            let used = |is_charged: &dyn Fn(Shape) -> bool| -> i64 {
                let seconds =
                    |it: &Slot| (it.to.min(day * DAY + DAY) - it.from.max(day * DAY)).max(0);
                let charged = others.iter().chain([&self]).filter(|it| is_charged(it.shape));
                charged.map(|it| it.shape.gpus * seconds(it)).sum()
            };
            used(&|_| true) <= BUDGETS[0] * HOUR
                && (self.shape.team != 0 || used(&|other| other.team == 0) <= BUDGETS[1] * HOUR)
        })
    }
}

struct Trial {
    cluster: FakeCluster,
    has_budgets: bool,
    /// By name, which is in the order of submission.
    waiting: BTreeMap<String, Shape>,
    running: BTreeMap<String, Slot>,
    ended: Vec<Slot>,
    submitted: usize,
}

impl Trial {
    fn new(has_budgets: bool, depth: u16) -> Self {
        let caps = json!({
            "namespaceGPUQuota": {"*": NAMESPACE_CAP},
            "teamGPUQuota": {"team-0": TEAM_CAP, "team-1": TEAM_CAP},
            "userGPUQuota": {"*": USER_CAP},
        });
        let settings = json!({"backfillDepth": depth});
        let mut cluster = FakeCluster::with_settings("2027-03-10T16:00:00Z", &settings, &[]);
        cluster.apply(samples::policy("default", &caps));
        if has_budgets {
            let daily =
                |hours, scope| json!({"period": "Daily", "gpuHours": hours, "scope": scope});
            cluster.apply(samples::budget("all", &daily(BUDGETS[0], json!({}))));
            cluster.apply(samples::budget("team", &daily(BUDGETS[1], json!({"team": "team-0"}))));
        }
        let (waiting, running) = Default::default();
        Self { cluster, has_budgets, waiting, running, ended: Vec::new(), submitted: 0 }
    }

    fn take(&mut self, step: &Step) {
        let now = self.cluster.now.0;
        match step {
            Step::Submit(shape) => {
                self.submitted += 1;
                let (name, team) =
                    (format!("{:03}", self.submitted), format!("team-{}", shape.team));
                let limit = shape.has_limit.then_some((shape.hours * HOUR - GRACE) as u64);
                let job =
                    Job { name: &name, team: &team, gpus: shape.gpus as u64, limit, ..Job::ANY };
                let more = json!({
                    "metadata": {"annotations": {keys::SUBMITTER: format!("user-{}", shape.user)}},
                    "spec": {"priority": shape.priority},
                });
                self.cluster.submit_with(&job, &more);
                self.waiting.insert(name, *shape);
            }
            Step::Finish(which) if !self.running.is_empty() => {
                let name = self.running.keys().nth(which.index(self.running.len())).unwrap();
                self.finish(&name.clone(), now);
            }
            Step::Withdraw(which) if !self.waiting.is_empty() => {
                let name =
                    self.waiting.keys().nth(which.index(self.waiting.len())).unwrap().clone();
                self.waiting.remove(&name);
                self.cluster.delete(&name);
            }
            Step::NextHour => {
                self.cluster.now.0 += HOUR;
                for (name, slot) in self.running.clone() {
                    if slot.to <= now + HOUR {
                        self.finish(&name, slot.to);
                    }
                }
            }
            Step::Restart => self.cluster.restart(),
            Step::Finish(_) | Step::Withdraw(_) => {}
        }
    }

    fn finish(&mut self, name: &str, to: i64) {
        self.ended.push(Slot { to, ..self.running.remove(name).unwrap() });
        self.cluster.finish(name, Time(to));
    }

    fn used(&self) -> Vec<Slot> {
        self.ended.iter().chain(self.running.values()).copied().collect()
    }

    /// Gives each waiting job, in order, the first hour at which it fits beside all before it. A job
    /// that a budget has no room for tries again in the next period.
    fn slow_plan(&self) -> BTreeMap<String, i64> {
        let mut in_order: Vec<_> = self.waiting.iter().collect();
        in_order.sort_by_key(|(name, shape)| (Reverse(shape.priority), *name));
        let (mut slots, mut plan) = (self.used(), BTreeMap::new());
        for (name, shape) in in_order {
            let mut slot = Slot::at(self.cluster.now.0, *shape);
            loop {
                slot = if !slot.fits_caps(&slots) {
                    Slot::at(slot.from + HOUR, *shape)
                } else if self.has_budgets && !slot.fits_budgets(&slots) {
                    Slot::at((slot.from / DAY + 1) * DAY, *shape)
                } else {
                    break;
                };
            }
            slots.push(slot);
            plan.insert(name.clone(), slot.from);
        }
        plan
    }

    /// Lets the reconciler decide, and checks that no start passes a limit. Returns the start of each
    /// job that was waiting, be it now or planned.
    fn decide(&mut self) -> BTreeMap<String, i64> {
        self.cluster.settle();
        let (now, mut plan) = (self.cluster.now, BTreeMap::new());
        for name in std::mem::take(&mut self.cluster.started) {
            let slot = Slot::at(now.0, self.waiting.remove(&name).unwrap());
            assert!(slot.fits_caps(&self.used()), "{name} passes a cap");
            assert!(!self.has_budgets || slot.fits_budgets(&self.used()), "{name} passes a budget");
            self.running.insert(name.clone(), slot);
            plan.insert(name, now.0);
        }
        for (key, planned) in self.cluster.reconciler.planned_starts(now) {
            plan.extend(planned.start.map(|start| (key.replace("ml/", ""), start.0)));
        }
        plan
    }

    /// Plans all waiting jobs again, as their timers do within a minute. A start can push the first free
    /// hour of an earlier job so late that it would run past midnight, and so fit a budget after all.
    fn plan_afresh(&mut self) -> BTreeMap<String, i64> {
        loop {
            let waiting = self.waiting.len();
            self.cluster.reconciler.set_snapshot(self.cluster.snapshot(), self.cluster.now);
            let plan = self.decide();
            if self.waiting.len() == waiting {
                return plan;
            }
        }
    }
}

fn steps(has_limit: impl Strategy<Value = bool> + 'static) -> impl Strategy<Value = Vec<Step>> {
    let priority = prop_oneof![4 => Just(0), 1 => Just(1)];
    let shape = (0..2u8, 0..3u8, 1..=8i64, 1..=4i64, priority, has_limit).prop_map(
        |(team, user, gpus, hours, priority, has_limit)| {
            Step::Submit(Shape { team, user, gpus, hours, priority, has_limit })
        },
    );
    let step = prop_oneof![
        12 => shape,
        3 => any::<prop::sample::Index>().prop_map(Step::Finish),
        1 => any::<prop::sample::Index>().prop_map(Step::Withdraw),
        5 => Just(Step::NextHour),
        1 => Just(Step::Restart),
    ];
    prop::collection::vec(step, 1..50)
}

proptest! {
    #![proptest_config(Config { cases: 300, ..seeded() })]

    #[test]
    fn every_start_and_every_plan_is_that_of_the_slow_planner(
        steps in steps(Just(true)),
        has_budgets: bool,
    ) {
        let mut trial = Trial::new(has_budgets, 100);
        let mut before: BTreeMap<String, i64> = BTreeMap::new();
        for step in &steps {
            trial.take(step);
            let expected = trial.slow_plan();
            let plan = trial.decide();
            prop_assert_eq!(&plan, &expected, "after {:?}", step);
            if matches!(step, Step::Submit(Shape { priority: 0, .. })) {
                let is_delayed = |(name, start): (&String, &i64)| plan.get(name) > Some(start);
                prop_assert!(!before.iter().any(is_delayed), "{:?} became {:?}", before, plan);
            }
            before = if has_budgets { trial.plan_afresh() } else { plan };
        }
    }

    /// The slow planner has neither a depth nor work with no run time.
    #[test]
    fn at_any_depth_and_without_run_times_no_cap_is_passed_and_all_work_starts(
        steps in steps(prop::bool::weighted(0.6)),
        depth in 0..4u16,
    ) {
        let mut trial = Trial::new(false, depth);
        for step in &steps {
            trial.take(step);
            trial.decide();
            let first = trial.waiting.iter().min_by_key(|(name, it)| (Reverse(it.priority), *name));
            let fits = |(_, shape): (_, &Shape)| Slot::at(trial.cluster.now.0, *shape).fits_caps(&trial.used());
            prop_assert!(!first.is_some_and(fits), "{:?} fits, and is first in line", first);
        }
        while !trial.running.is_empty() {
            trial.take(&Step::NextHour);
            trial.decide();
        }
        prop_assert!(trial.waiting.is_empty(), "{:?}", trial.waiting);
    }
}
