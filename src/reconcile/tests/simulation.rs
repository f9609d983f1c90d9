//! 100,000 runs under budgets, against sums that share no code with the ledger.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;
use xtask::samples;

use super::fake_cluster::{FakeCluster, Job, flavor};
use crate::ledger::report::{GroupBy, UsageReport};
use crate::model::calendar::{Window, Zone};
use crate::model::gpus::GpuTime;
use crate::model::time::Time;

/// The runs of each of the two simulations, which run side by side.
const RUNS: usize = 50_000;
const TICK: i64 = 1800;
const TEAMS: [&str; 3] = ["vision", "speech", "robots"];
const FLAVORS: [&str; 2] = ["a100", "l4"];

/// What the cluster itself saw of one run. The price is in cents.
#[derive(Clone, Copy)]
struct ActualRun {
    team: &'static str,
    flavor: usize,
    gpus: u64,
    limit: i64,
    cents: u64,
    from: i64,
    to: i64,
}

struct Simulation {
    cluster: FakeCluster,
    random: fastrand::Rng,
    cents: [u64; 2],
    /// With the time at which each was submitted.
    waiting: BTreeMap<String, (ActualRun, i64)>,
    running: BTreeMap<String, ActualRun>,
    ended: Vec<ActualRun>,
    submitted: usize,
    gave_up: usize,
}

impl Simulation {
    fn submit(&mut self) {
        let (team, flavor) = (TEAMS[self.random.usize(..3)], self.random.usize(..2));
        let (gpus, limit) = (self.random.u64(1..=8), self.random.i64(600..4 * 3600));
        self.submitted += 1;
        let name = format!("job-{}", self.submitted);
        let bound = Some(limit as u64);
        self.cluster.submit(&Job {
            name: &name,
            team,
            flavor: FLAVORS[flavor],
            gpus,
            limit: bound,
            service: None,
        });
        let run = ActualRun { team, flavor, gpus, limit, cents: 0, from: 0, to: 0 };
        self.waiting.insert(name, (run, self.cluster.now.0));
    }

    fn end_runs(&mut self) {
        let now = self.cluster.now.0;
        for (name, mut run) in std::mem::take(&mut self.running) {
            let (latest, outcome) = (run.from + run.limit, self.random.u8(..10));
            run.to = self.random.i64(now - TICK + 1..=now).min(latest);
            match outcome {
                0 if run.to < latest => {
                    self.cluster.evict(&name, Time(run.to), "Preempted");
                    self.cluster.requeue(&name);
                    let limit = latest - run.to;
                    self.waiting.insert(name, (ActualRun { limit, ..run }, now));
                }
                1 if now <= latest => {
                    run.to = now;
                    self.cluster.delete(&name);
                }
                2..5 => {
                    self.cluster.finish(&name, Time(run.to));
                    self.cluster.delete(&name);
                }
                _ if latest <= now => {
                    run.to = latest;
                    self.cluster.evict(
                        &name,
                        Time(latest),
                        "DeactivatedDueToMaximumExecutionTimeExceeded",
                    );
                    self.cluster.delete(&name);
                }
                _ => {
                    self.running.insert(name, run);
                    continue;
                }
            }
            self.ended.push(run);
        }
    }

    fn tick(&mut self, arrivals: usize) {
        self.cluster.now.0 += TICK;
        self.end_runs();
        let now = self.cluster.now.0;
        for (name, _) in self.waiting.extract_if(.., |_, (_, since)| now - *since > TICK) {
            self.gave_up += 1;
            self.cluster.delete(&name);
        }
        self.cluster.settle();
        self.record_starts();
        match self.random.u8(..100) {
            0 => self.cluster.restart(),
            1 | 2 => {
                let (which, cents) = (self.random.usize(..2), self.random.u64(50..400));
                self.cents[which] = cents;
                self.cluster
                    .apply(flavor(FLAVORS[which], &format!("{}.{:02}", cents / 100, cents % 100)));
            }
            _ => {}
        }
        for _ in 0..arrivals {
            self.submit();
        }
        self.cluster.settle();
        self.record_starts();
    }

    fn record_starts(&mut self) {
        for name in std::mem::take(&mut self.cluster.started) {
            let (run, _) = self.waiting.remove(&name).unwrap();
            let (cents, from) = (self.cents[run.flavor], self.cluster.now.0);
            self.running.insert(name, ActualRun { cents, from, ..run });
        }
    }

    /// The sum of `rate` × seconds in each period, which `format` names.
    fn by_period(&self, zone: &str, format: &str, rate: impl Fn(&ActualRun) -> u64) -> Vec<u64> {
        // Every period of these zones begins on the hour.
        let mut hours: HashMap<i64, u64> = HashMap::new();
        for run in &self.ended {
            for hour in run.from / 3600..=run.to / 3600 {
                let seconds = run.to.min(hour * 3600 + 3600) - run.from.max(hour * 3600);
                *hours.entry(hour).or_default() += rate(run) * seconds as u64;
            }
        }
        let (zone, mut periods) = (TimeZone::get(zone).unwrap(), BTreeMap::<String, u64>::new());
        for (hour, used) in hours {
            let local = Timestamp::from_second(hour * 3600).unwrap().to_zoned(zone.clone());
            *periods.entry(local.strftime(format).to_string()).or_default() += used;
        }
        periods.into_values().collect()
    }
}

#[test]
fn no_budget_is_passed_and_every_second_is_charged_once() {
    simulate("2027-01-01T00:07:11Z", 840);
}

/// Both zones change their clocks in March.
#[test]
fn no_budget_is_passed_when_the_clocks_change() {
    simulate("2027-03-01T00:07:11Z", 841);
}

fn simulate(start: &str, seed: u64) {
    let budgets = [
        samples::budget(
            "vision",
            &json!({"scope": {"team": "vision"}, "period": "Daily", "timeZone": "Europe/Berlin", "gpuHours": 2000}),
        ),
        samples::budget(
            "a100",
            &json!({"scope": {"flavors": ["a100"]}, "period": "Weekly", "timeZone": "America/New_York", "cost": "42000"}),
        ),
        samples::budget("all", &json!({"gpuHours": 150_000})),
    ];
    let mut simulation = Simulation {
        cluster: FakeCluster::new(start, &budgets),
        random: fastrand::Rng::with_seed(seed),
        cents: [250, 70],
        waiting: BTreeMap::new(),
        running: BTreeMap::new(),
        ended: Vec::new(),
        submitted: 0,
        gave_up: 0,
    };
    while simulation.ended.len() < RUNS {
        simulation.tick(36);
    }
    for _ in 0..20 {
        simulation.tick(0);
    }
    assert!(simulation.running.is_empty() && simulation.gave_up > 1000, "{}", simulation.gave_up);

    let only = |applies: bool, rate: u64| if applies { rate } else { 0 };
    let limits = [
        (simulation.by_period("Europe/Berlin", "%F", |r| only(r.team == "vision", r.gpus)), 2000),
        (
            simulation
                .by_period("America/New_York", "%G-%V", |r| only(r.flavor == 0, r.gpus * r.cents)),
            4_200_000,
        ),
        (simulation.by_period("UTC", "%Y-%m", |r| r.gpus), 150_000),
    ];
    for (used, limit) in limits {
        let most = *used.iter().max().unwrap();
        // A budget that was never nearly spent would show nothing.
        assert!(
            (limit * 3600 / 100 * 99..=limit * 3600).contains(&most),
            "{most} of {}",
            limit * 3600
        );
    }

    let mut report = UsageReport::new(
        vec![GroupBy::Team],
        Window { start: Time(0), end: Time::NEVER },
        Zone::UTC,
    );
    for record in &simulation.cluster.usage {
        report.add_ended(record, &Default::default());
    }
    assert_eq!(
        (report.total.runs, report.total.estimated.time),
        (simulation.ended.len() as u64, 0)
    );
    for team in TEAMS {
        let runs = || simulation.ended.iter().filter(|run| run.team == team);
        let seconds = |run: &ActualRun| u128::from(run.gpus) * (run.to - run.from) as u128;
        let time: u128 = runs().map(seconds).sum();
        let cost: u128 = runs().map(|run| seconds(run) * u128::from(run.cents) * 10_000).sum();
        let (charged, unit) =
            (report.lines[&vec![Some(team.to_owned())]].amount, GpuTime::HOUR.0 / 3600);
        assert_eq!((charged.time, charged.cost), (time * unit, cost * unit));
    }
    let month = *simulation.by_period("UTC", "%Y-%m", |run| run.gpus).last().unwrap();
    let spent = simulation.cluster.balance("all").gpu_hours.unwrap().spent;
    assert_eq!(spent, GpuTime(u128::from(month) * 840).to_string());
}
