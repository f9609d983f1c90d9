//! The parts `backfill` and `held` of `cargo xtask bench`. They are here because only the library can
//! run on a simulated clock. `docs/performance.md` has the method.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use xtask::samples;

use super::fake_cluster::{FakeCluster, Job};
use crate::model::time::Time;

const START: &str = "2027-03-01T00:00:00Z";
const MONTH: i64 = 30 * 86_400;
const CAP: u64 = 256;
/// The GPUs of a job, and how many in 100 jobs have that many.
const SIZES: [(u64, usize); 6] = [(1, 38), (2, 15), (4, 15), (8, 22), (32, 8), (128, 2)];
const SEEDS: [u64; 3] = [840, 841, 842];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    Strict,
    Backfill,
    /// Whatever fits starts. gpugate has no such setting, so a job is submitted only once it fits.
    None,
}

struct Arrival {
    /// In seconds from the start of the month.
    time: i64,
    gpus: u64,
    runs_for: i64,
    limit: u64,
}

/// Returns a month of jobs that together ask for `load` times what the cap can give.
fn arrivals(seed: u64, load: f64) -> Vec<Arrival> {
    let mut random = fastrand::Rng::with_seed(seed);
    let sizes: Vec<u64> = SIZES.iter().flat_map(|(gpus, share)| vec![*gpus; *share]).collect();
    let (mut jobs, mut asked) = (Vec::new(), 0.0);
    while asked < load * CAP as f64 * MONTH as f64 {
        // From ten minutes to a day, evenly on a logarithmic scale.
        let runs_for = 600.0 * 144f64.powf(random.f64());
        let limit = (runs_for * (1.1 + 2.9 * random.f64())) as u64;
        let gpus = sizes[random.usize(..sizes.len())];
        asked += gpus as f64 * runs_for;
        jobs.push(Arrival { time: random.i64(0..MONTH), gpus, runs_for: runs_for as i64, limit });
    }
    jobs.sort_by_key(|job| job.time);
    jobs
}

/// Returns when each job starts. The simulation goes on past the month until all have.
fn simulate(jobs: &[Arrival], order: Order) -> Vec<i64> {
    let settings = if order == Order::Strict { json!({"backfillDepth": 0}) } else { Value::Null };
    let mut cluster = FakeCluster::with_settings(START, &settings, &[]);
    cluster.apply(samples::policy("default", &json!({"namespaceGPUQuota": {"*": CAP}})));
    let origin = cluster.now.0;
    let (mut starts, mut ends) = (vec![-1; jobs.len()], BTreeSet::<(i64, usize)>::new());
    let (mut arrived, mut unsubmitted, mut free) = (0, Vec::new(), CAP);
    let next = |ends: &BTreeSet<(i64, usize)>, arrived: usize| {
        jobs.get(arrived).map(|job| job.time).into_iter().chain(ends.first().map(|it| it.0)).min()
    };
    while let Some(now) = next(&ends, arrived) {
        cluster.now = Time(origin + now);
        for (_, index) in ends.extract_if(..(now + 1, 0), |_| true) {
            free += jobs[index].gpus;
            cluster.finish(&index.to_string(), cluster.now);
            cluster.delete(&index.to_string());
        }
        while jobs.get(arrived).is_some_and(|job| job.time == now) {
            unsubmitted.push(arrived);
            arrived += 1;
        }
        let mut room = free;
        unsubmitted.retain(|index: &usize| {
            let Arrival { gpus, limit, .. } = jobs[*index];
            let is_submitted = order != Order::None || gpus <= room;
            if is_submitted {
                room = room.saturating_sub(gpus);
                cluster.submit(&Job {
                    name: &index.to_string(),
                    gpus,
                    limit: Some(limit),
                    ..Job::ANY
                });
            }
            !is_submitted
        });
        cluster.settle();
        for name in std::mem::take(&mut cluster.started) {
            let index: usize = name.parse().unwrap();
            free = free.checked_sub(jobs[index].gpus).expect("the cap is passed");
            starts[index] = now;
            ends.insert((now + jobs[index].runs_for, index));
        }
    }
    assert!(!starts.contains(&-1), "a job never started");
    starts
}

#[derive(Default)]
struct Outcome {
    /// The GPU-seconds that were used within the months.
    used: i64,
    /// The waits in seconds, by the job's GPUs.
    waits: BTreeMap<u64, Vec<i64>>,
}

impl Outcome {
    fn of(load: f64, order: Order) -> Self {
        let mut outcome = Self::default();
        for seed in SEEDS {
            let jobs = arrivals(seed, load);
            for (job, start) in jobs.iter().zip(simulate(&jobs, order)) {
                outcome.used +=
                    job.gpus as i64 * ((start + job.runs_for).min(MONTH) - start).max(0);
                outcome.waits.entry(job.gpus).or_default().push(start - job.time);
            }
        }
        outcome
    }

    fn mean_wait_hours(&self, gpus: u64) -> f64 {
        let waits = &self.waits[&gpus];
        waits.iter().sum::<i64>() as f64 / waits.len() as f64 / 3600.0
    }
}

#[test]
#[ignore = "it is `cargo xtask bench backfill`"]
fn a_month_under_three_orders() {
    for load in [0.85, 1.0] {
        let orders = [Order::Strict, Order::Backfill, Order::None];
        let outcomes = orders.map(|order| Outcome::of(load, order));
        let jobs: usize = outcomes[0].waits.values().map(Vec::len).sum();
        println!("{} jobs a month ask for {:.0}% of {CAP} GPUs", jobs / SEEDS.len(), load * 100.0);
        let sizes = SIZES.map(|(gpus, _)| format!("{gpus:>7}")).concat();
        println!("order     GPU time used   mean wait in hours, by GPUs:\n{:23}{sizes}", "");
        for (order, outcome) in orders.iter().zip(&outcomes) {
            let share = outcome.used as f64 / (CAP as f64 * MONTH as f64 * SEEDS.len() as f64);
            let waits = SIZES.map(|(gpus, _)| format!("{:7.1}", outcome.mean_wait_hours(gpus)));
            println!("{:10}{:12.1}%{}", format!("{order:?}"), share * 100.0, waits.concat());
        }
        let [strict, backfill, none] = &outcomes;
        let won_back = (backfill.used - strict.used) as f64 / (none.used - strict.used) as f64;
        let largest = backfill.mean_wait_hours(128) / strict.mean_wait_hours(128);
        println!(
            "backfill wins back {won_back:.2} of what strict order loses (target: at least 0.5)"
        );
        println!(
            "the largest jobs wait {largest:.2} times as long as in strict order (target: at most 1.1)\n"
        );
    }
}

/// A full cap with a steady number of held jobs.
struct Backlog {
    cluster: FakeCluster,
    teams: usize,
    running: VecDeque<String>,
    submitted: usize,
}

impl Backlog {
    /// All teams share the cap and a budget. With more than one, each also has a cap of its own.
    fn new(held: usize, teams: usize) -> Self {
        let mut cluster =
            FakeCluster::new(START, &[samples::budget("all", &json!({"gpuHours": 1e9}))]);
        let team_caps: BTreeMap<_, _> = (0..teams).map(|it| (format!("team-{it}"), 32)).collect();
        let team_caps = (teams > 1).then_some(team_caps);
        let spec = json!({"namespaceGPUQuota": {"*": CAP}, "teamGPUQuota": team_caps});
        cluster.apply(samples::policy("default", &spec));
        let mut backlog = Self { cluster, teams, running: VecDeque::new(), submitted: 0 };
        for _ in 0..held + CAP as usize / 8 {
            backlog.submit();
        }
        assert_eq!(backlog.cluster.reconciler.held_count(), held);
        backlog
    }

    fn submit(&mut self) {
        self.submitted += 1;
        let (name, team) =
            (self.submitted.to_string(), format!("team-{}", self.submitted % self.teams));
        let limit = Some(3600 + self.submitted as u64 % 7 * 600);
        self.cluster.submit(&Job { name: &name, team: &team, gpus: 8, limit, ..Job::ANY });
        self.cluster.settle();
        self.running.extend(self.cluster.started.drain(..));
    }

    /// Times 50 rounds in which a job ends, the first held one is allowed, and a new one is held.
    fn time_decisions(&mut self) -> Duration {
        let (began, running) = (Instant::now(), self.running.len());
        for _ in 0..50 {
            let name = self.running.pop_front().unwrap();
            self.cluster.now.0 += 1;
            self.cluster.finish(&name, self.cluster.now);
            self.cluster.delete(&name);
            self.cluster.settle();
            self.submit();
        }
        assert_eq!(self.running.len(), running);
        began.elapsed() / 100
    }
}

#[test]
#[ignore = "it is `cargo xtask bench held`"]
fn a_decision_with_many_held_jobs() {
    for teams in [1, 20] {
        let mut backlogs = [100, 10_000].map(|held| Backlog::new(held, teams));
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..9 {
            for (backlog, times) in backlogs.iter_mut().zip(&mut times) {
                times.push(backlog.time_decisions());
            }
        }
        let [few, many] = times.map(|mut times| {
            times.sort();
            times[times.len() / 2]
        });
        let ratio = many.as_secs_f64() / few.as_secs_f64();
        println!(
            "teams: {teams}. A decision takes {few:.0?} with 100 held, and {many:.0?} with 10,000"
        );
        println!("ratio {ratio:.2} (target: at most 1.5)");
    }
}
