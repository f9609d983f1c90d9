//! Seeded states that mix all that `capacity` counts. The stand-in for Kueue has no cohorts.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use xtask::cluster::Cluster;
use xtask::kubelet::{self, PodState};
use xtask::kueue::Kueue;
use xtask::{ValueExt, eventually, merged, samples};

use super::{pods_on, row};
use crate::binary;
use crate::e2e::budgets::hours;
use crate::e2e::workloads::{is_held, is_running};
use crate::e2e::{Tenant, TestEnv};

const STATES: u64 = 60;
const AT_ONCE: usize = 12;
const FLAVORS: [&str; 2] = ["a100", "l4"];
/// Each of these has to bind in some state, or the test has not tried it.
const REASONS: [&str; 9] = [
    "quota",
    "strict_order",
    "queue_stopped",
    "policy",
    "house_rule",
    "ceiling",
    "cap",
    "budget",
    "work_ahead",
];

/// A team, and a neighbour whose queue may be in the same cohort.
struct State<'a> {
    env: &'a TestEnv,
    own: Tenant<'a>,
    neighbour: Tenant<'a>,
    rng: Rng,
    /// The hours that the jobs which are tried state, if they state any.
    run_time: Option<u32>,
}

fn sometimes(rng: &mut Rng, percent: u8, value: Value) -> Value {
    if rng.u8(..100) < percent { value } else { Value::Null }
}

fn random_queue(rng: &mut Rng, name: &str, cohort: Option<&str>) -> Value {
    let mut queue = samples::cluster_queue(name, &FLAVORS, 0, &["gpugate"]);
    for index in 0..FLAVORS.len() {
        let (nominal, borrowing) = (rng.u64(2..=10), rng.u64(0..=4));
        let lending = rng.u64(0..=nominal);
        let percent = if cohort.is_some() { 40 } else { 0 };
        let quota = json!({
            "nominalQuota": nominal,
            "borrowingLimit": sometimes(rng, percent, borrowing.into()),
            "lendingLimit": sometimes(rng, percent, lending.into()),
        });
        let entry = &mut queue["spec"]["resourceGroups"][0]["flavors"][index]["resources"][2];
        *entry = merged(entry.clone(), &quota);
    }
    let spec = json!({
        "cohortName": cohort,
        "queueingStrategy": sometimes(rng, 25, "StrictFIFO".into()),
        "preemption": sometimes(rng, if cohort.is_some() { 30 } else { 0 }, json!({"reclaimWithinCohort": "Any"})),
    });
    merged(queue, &json!({"spec": spec}))
}

fn random_policy(rng: &mut Rng, team: &str) -> Value {
    let [team_cap, namespace_cap, ceiling, rule] =
        [6..=12, 6..=12, 2..=6, 2..=6].map(|range| rng.u64(range));
    let (gpu_hours, default) = (rng.u64(8..=30), rng.u64(1..=6));
    let house_rule = json!([{"name": "small", "expression": format!("workload.gpus <= {rule}")}]);
    json!({
        "queue": {"default": "gpu"},
        "runTime": {"default": format!("{default}h"), "enforce": rng.bool()},
        "teamGPUQuota": sometimes(rng, 50, json!({team: team_cap})),
        "namespaceGPUQuota": sometimes(rng, 25, json!({"*": namespace_cap})),
        "maxGPUsPerWorkload": sometimes(rng, 15, ceiling.into()),
        "maxGPUHoursPerWorkload": sometimes(rng, 10, gpu_hours.into()),
        "allowedFlavors": sometimes(rng, 25, json!(["l4"])),
        "validations": sometimes(rng, 12, house_rule),
    })
}

impl<'a> State<'a> {
    fn set_up(env: &'a TestEnv, seed: u64) -> Result<Self> {
        let (mut rng, name) = (Rng::with_seed(seed), format!("state-{seed}"));
        let policy = merged(json!({}), &random_policy(&mut rng, &name));
        let own = Tenant::without_queue(&env.cluster, &name, policy)?;
        own.api.apply(&samples::namespace(&name, &json!({"tenant": name, "team": name})))?;
        let neighbour = Tenant::without_queue(
            &env.cluster,
            &format!("{name}-neighbour"),
            json!({"queue": {"default": "gpu"}}),
        )?;
        let cohort = (rng.u8(..100) < 65).then_some(name.as_str());
        for tenant in [&own, &neighbour] {
            tenant.add_queue("gpu", random_queue(&mut rng, &tenant.name, cohort))?;
        }
        if rng.u8(..100) < 40 {
            let waived = json!({"codes": ["disallowed_flavor", "over_workload_gpus"]});
            own.api.apply(&samples::exception(&name, &name, &waived))?;
        }
        match rng.u8(..100) {
            0..25 => drop(own.set_budget(json!({"gpuHours": rng.u64(10..=50)}))?),
            25..45 => drop(own.set_budget(json!({"cost": rng.u64(15..=80).to_string()}))?),
            _ => {}
        }
        let run_time = rng.bool().then(|| rng.u32(1..=12));
        let mut state = Self { env, own, neighbour, rng, run_time };
        if seed % 6 == 3 {
            state.lend_to_neighbour()?;
        }
        state.quiet()?;
        if seed % 30 == 11 {
            state.leave_a_pod_under_a_cap()?;
        } else {
            state.add_work()?;
        }
        if seed % 30 == 7 {
            state.own.change_queue(json!({"stopPolicy": "Hold"}))?;
        } else if seed % 30 == 14 {
            state.own.api.patch(
                &samples::local_queue(&name, "gpu", &name),
                &json!({"spec": {"stopPolicy": "Hold"}}),
            )?;
        }
        Ok(state)
    }

    /// Has the neighbour borrow some of the team's quota, which the team may or may not take back.
    fn lend_to_neighbour(&mut self) -> Result<()> {
        let preemption =
            json!({"reclaimWithinCohort": if self.rng.u8(..3) == 0 { "Never" } else { "Any" }});
        let spec = json!({"spec": {"cohortName": self.own.name, "preemption": preemption}});
        for tenant in [&self.own, &self.neighbour] {
            tenant.api.apply(&merged(
                samples::cluster_queue(&tenant.name, &FLAVORS, 5, &["gpugate"]),
                &spec,
            ))?;
        }
        for flavor in FLAVORS {
            let job = self.neighbour.submit(
                &format!("borrows-{flavor}"),
                1,
                pods_on(flavor, self.rng.u64(6..=9)),
            )?;
            self.neighbour.running(&job)?;
        }
        Ok(())
    }

    /// Submits jobs that run, wait, are held or are refused. Some end and leave a pod behind.
    fn add_work(&mut self) -> Result<()> {
        for index in 0..self.rng.u8(2..=7) {
            let tenant = if self.rng.u8(..100) < 35 { &self.neighbour } else { &self.own };
            let (flavor, gpus) = (FLAVORS[self.rng.usize(..2)], self.rng.u64(1..=7));
            // The half hour keeps a planned start apart from the end of a job that is tried.
            let limit = json!({"metadata": {"labels": {samples::TIME_LIMIT: (self.rng.u64(1..=8) * 3600 + 1800).to_string()}}});
            let lingers = self.rng.u8(..100) < 30;
            let Some(job) =
                submit(tenant, &format!("work-{index}"), gpus, merged(pods_on(flavor, 1), &limit))?
            else {
                continue;
            };
            if outcome(tenant, &job)? && lingers {
                self.finish_and_leave_a_pod(tenant, &job, flavor)?;
            }
        }
        Ok(())
    }

    /// Fills half of a cap with a lingering pod. `add_work` leaves one only if a job starts at once,
    /// which on a busy machine may never happen under a cap that binds.
    fn leave_a_pod_under_a_cap(&self) -> Result<()> {
        self.own.set_policy(json!({
            "queue": {"default": "gpu"},
            "runTime": {"default": "1h"},
            "namespaceGPUQuota": {"*": 2},
        }))?;
        let job = self.own.submit("lingers", 1, pods_on("l4", 1))?;
        self.finish_and_leave_a_pod(&self.own, &job, "l4")
    }

    fn finish_and_leave_a_pod(&self, tenant: &Tenant<'_>, job: &Value, node: &str) -> Result<()> {
        tenant.running(job)?;
        kubelet::pod(tenant.api, &tenant.api.reread(job)?, &PodState::Running { node })?;
        self.quiet()?;
        tenant.finish(job)
    }

    /// Waits until no Workload of the two namespaces has changed for two seconds.
    fn quiet(&self) -> Result<()> {
        // Kueue never stops rewriting the conditions of a gated Workload in a stopped queue.
        let state = |it: &Value| {
            json!([
                it["metadata"]["annotations"],
                it["spec"]["active"],
                it["status"]["admission"],
                is_running(it)
            ])
        };
        let workloads = || {
            let all = [self.own.workloads()?, self.neighbour.workloads()?].concat();
            anyhow::Ok(all.iter().map(state).collect::<Vec<_>>())
        };
        eventually("the Workloads to come to rest", || {
            let before = workloads()?;
            std::thread::sleep(Duration::from_secs(2));
            let changes = json_patch::diff(&json!(before), &json!(workloads()?));
            ensure!(changes.is_empty(), "{changes}");
            Ok(())
        })
    }

    fn capacity(&self, flavor: &str) -> Result<Value> {
        self.quiet()?;
        let run_time = self.run_time.map(|hours| format!("--run-time={hours}h"));
        let arguments =
            ["capacity", "-n", &self.own.name, "-o=json"].into_iter().chain(run_time.as_deref());
        Ok(row(&self.env.run(&arguments.collect::<Vec<_>>()).json(), flavor)?.clone())
    }

    /// Submits a job of this size and deletes it again. Returns whether it started.
    fn starts(&self, flavor: &str, gpus: u64, is_expected: bool) -> Result<bool> {
        let patch = merged(pods_on(flavor, gpus), &self.run_time.map_or(json!({}), hours));
        let Some(job) = submit(&self.own, &format!("{flavor}-{gpus}-{is_expected}"), 1, patch)?
        else {
            return Ok(false);
        };
        if is_expected {
            // If it does not start, the last look below says so.
            let _ = self.own.wait(&job, "running", is_running);
        } else {
            self.own.wait(&job, "known", |_| true)?;
            self.quiet()?;
        }
        let workload = self.own.wait(&job, "known", |_| true)?;
        self.own
            .api
            .send(
                "DELETE",
                &xtask::api::path_of(&job),
                &json!({"propagationPolicy": "Background"}),
            )?
            .ok()?;
        eventually("the Workload to go", || {
            let _ = self.own.api.delete(&workload);
            ensure!(self.own.workloads()?.iter().all(|it| it.name() != workload.name()));
            Ok(())
        })?;
        Ok(is_running(&workload))
    }

    /// Returns the rows that have been tried.
    fn try_each_flavor(&self) -> Result<Vec<Value>> {
        let try_flavor = |flavor| {
            let row = self.capacity(flavor)?;
            let gpus = row["gpus"].as_u64().context("gpus is no whole number")?;
            ensure!(
                !self.starts(flavor, gpus + 1, false)?,
                "a job with a GPU more has started: {row}"
            );
            let after = self.capacity(flavor)?;
            ensure!(
                after["gpus"] == gpus,
                "the job that did not start has changed {row} to {after}"
            );
            ensure!(
                gpus == 0 || self.starts(flavor, gpus, true)?,
                "a job of that size has not started: {row}"
            );
            Ok(row)
        };
        FLAVORS.into_iter().map(try_flavor).collect()
    }
}

/// Returns None if the webhook refuses the job.
fn submit(
    tenant: &Tenant<'_>,
    name: &str,
    gpus_per_pod: u64,
    patch: Value,
) -> Result<Option<Value>> {
    let reply =
        tenant.api.try_create(&merged(tenant.workload("Job", name, gpus_per_pod), &patch))?;
    let is_refused = reply.code == 403 && reply.body.text("/message").contains("gpugate.dev");
    if is_refused { Ok(None) } else { reply.ok().map(Some) }
}

/// Gives the job a moment, and returns whether it has started. The order of jobs goes by whole seconds.
fn outcome(tenant: &Tenant<'_>, job: &Value) -> Result<bool> {
    tenant.wait(job, "known", |_| true)?;
    std::thread::sleep(Duration::from_millis(1500));
    let workload = tenant.wait(job, "known", |_| true)?;
    Ok(is_running(&workload) && !is_held(&workload))
}

/// `GPUGATE_TEST_SEED` runs that state alone.
#[test]
#[ignore = "needs a real Kueue in KUEUE_BIN; see docs/development.md"]
fn a_job_of_that_size_starts_and_one_with_a_gpu_more_does_not() -> Result<()> {
    let cluster = Cluster::start()?;
    let kueue = Kueue::start_real(&cluster, &json!({}))?;
    let env = TestEnv::beside(kueue, cluster, |it| it.start_gpugate(binary(), &Value::Null))?;
    env.cluster.register(&env.gpugate)?;
    kubelet::node(&env.cluster.admin, "a100", "NVIDIA-A100-SXM4-80GB", 1000)?;
    kubelet::node(&env.cluster.admin, "l4", "NVIDIA-L4", 1000)?;

    let only: Option<u64> =
        std::env::var("GPUGATE_TEST_SEED").ok().map(|seed| seed.parse()).transpose()?;
    let seeds = only.map_or(0..STATES, |seed| seed..seed + 1);
    let (next, rows, failures) =
        (AtomicU64::new(seeds.start), Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some(seed) =
                    Some(next.fetch_add(1, Ordering::Relaxed)).filter(|it| seeds.contains(it))
                {
                    match State::set_up(&env, seed).and_then(|state| state.try_each_flavor()) {
                        Ok(tried) => rows.lock().unwrap().extend(tried),
                        Err(error) => {
                            failures.lock().unwrap().push(format!("seed {seed}: {error:#}"))
                        }
                    }
                }
            });
        }
    });
    let (rows, failures) = (rows.into_inner()?, failures.into_inner()?);
    let mut by_reason = BTreeMap::new();
    for row in &rows {
        *by_reason.entry(row.text("/reason")).or_insert(0) += 1;
    }
    let with_room = rows.iter().filter(|row| row["gpus"] != 0).count();
    println!("{} rows, {with_room} with room, bound by {by_reason:?}", rows.len());
    let log = env.gpugate.process.log();
    let trouble: Vec<&str> = log
        .lines()
        .filter(|line| line.contains("WARN") || line.contains("ERROR"))
        .take(20)
        .collect();
    assert!(failures.is_empty(), "{}\n{}", failures.join("\n"), trouble.join("\n"));
    if only.is_none() {
        assert!(REASONS.iter().all(|reason| by_reason.contains_key(reason)), "{by_reason:?}");
        assert!(!by_reason.contains_key("unknown") && with_room >= 50, "{with_room} {by_reason:?}");
        for words in
            ["It can borrow", "Its cohort has borrowed", "other work preempted", "Lingering"]
        {
            assert!(rows.iter().any(|row| row.to_string().contains(words)), "no row says {words}");
        }
    }
    Ok(())
}
