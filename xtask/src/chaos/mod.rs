//! Two replicas under a mixed load and every fault in turn, and then a checker that trusts neither.
//!
//! The seed fixes the jobs, and the order and lengths of the faults. How they interleave is up to
//! the machine.

mod checker;
mod faults;
mod injector;
mod load;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};

use self::checker::Checker;
use self::faults::FAULTS;
use self::injector::FaultInjector;
use self::load::Load;
use crate::cluster::{Cluster, SERVICE_ACCOUNT};
use crate::gpugate::Gpugate;
use crate::kueue::Kueue;
use crate::proxy::Service;
use crate::{eventually, relay, samples, tools};

const TENANT: &str = "chaos";
/// GPUs at once, for each team.
const CAP: u64 = 8;
/// The team with a budget, and that budget in GPU-seconds for each round.
const FRUGAL: (&str, u64) = ("c", 1440);
/// Every job's bound run time, in seconds. None gets near it.
const RUN_TIME: u64 = 300;

pub struct Plan {
    pub seed: u64,
    /// With none, there is load for a while and no fault.
    pub rounds: u32,
    /// Has gpugate misread its policy, its budget and when jobs end, to show that the checker can fail.
    pub plants_bugs: bool,
}

struct Harness {
    replicas: Vec<Gpugate>,
    injector: Arc<FaultInjector>,
    binary: PathBuf,
    random: fastrand::Rng,
    cluster: Cluster,
}

fn policy() -> Value {
    let rules = json!({"allowedImageRegistries": ["ghcr.io/acme"], "teamGPUQuota": {"a": CAP, "b": CAP, "c": CAP}, "defaultGPUHourPrice": "2"});
    samples::policy(TENANT, &rules)
}

/// Returns the promises that were broken.
pub fn run(binary: &Path, plan: &Plan) -> Result<Vec<String>> {
    let cluster = Cluster::start()?;
    let kueue = Kueue::start(&cluster)?;
    eprintln!("Seed {}, with {}.", plan.seed, kueue.describe());
    let budget = FRUGAL.1 * u64::from(plan.rounds.max(1));
    furnish(&cluster, budget)?;

    let (injector, service) = (Arc::new(FaultInjector::new(plan.plants_bugs)), Service::start()?);
    let replicas = [0, 1]
        .map(|_| replica(binary, &cluster, &injector))
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    replicas
        .iter()
        .try_for_each(|replica| replica.wait_until_ready().map(|()| service.add(replica)))?;
    cluster.register_with(&json!({"webhook": {"url": service.url, "timeoutSeconds": 2}}))?;

    let (api, is_over) = (cluster.admin.clone(), AtomicBool::new(false));
    let mut harness = Harness {
        replicas,
        injector,
        binary: binary.to_owned(),
        random: fastrand::Rng::with_seed(plan.seed),
        cluster,
    };
    let (mut load, mut checker) =
        (Load::new(api.clone(), harness.random.fork()), Checker::new(api, budget));
    let mut violations = std::thread::scope(|scope| {
        let until_over = |step: &mut dyn FnMut()| {
            while !is_over.load(Ordering::Relaxed) {
                step();
                std::thread::sleep(Duration::from_millis(250));
            }
        };
        let (load, checker) = (&mut load, &mut checker);
        scope.spawn(move || until_over(&mut || load.step(true)));
        scope.spawn(move || until_over(&mut || drop(checker.look())));
        let outcome = harness.strike(plan.rounds);
        is_over.store(true, Ordering::Relaxed);
        outcome
    })?;

    // With the faults over, whatever fits must start and can then finish.
    let drained = eventually("the queue to drain", || {
        load.step(false);
        checker.look()?.map_or(Ok(()), |waiting| Err(anyhow!("{waiting}")))
    });
    violations.extend(drained.err().map(|error| format!("stuck: {error:#}")));
    let found = checker.finish(&|arguments| harness.command(arguments));
    violations.extend(
        found.unwrap_or_else(|error| vec![format!("no account of the charges: {error:#}")]),
    );
    if !violations.is_empty() && !plan.plants_bugs {
        harness.replicas.iter().for_each(|replica| eprintln!("{}", replica.process.tail()));
    }
    Ok(violations)
}

fn furnish(cluster: &Cluster, budget: u64) -> Result<()> {
    // The check names the policy, so that losing it stops the queue rather than lifts the rules.
    let parameters =
        json!({"apiGroup": "gpugate.dev", "kind": "GPUAdmissionPolicy", "name": TENANT});
    let objects = [
        samples::namespace(TENANT, &Value::Null),
        policy(),
        samples::budget(
            TENANT,
            &json!({"scope": {"team": FRUGAL.0}, "period": "Once", "start": "2020-01-01", "gpuHours": budget as f64 / 3600.0}),
        ),
        samples::kueue("ResourceFlavor", "l4", &json!({})),
        samples::kueue(
            "AdmissionCheck",
            "gpugate",
            &json!({"controllerName": "gpugate.dev/admission-check", "parameters": parameters}),
        ),
        samples::cluster_queue(TENANT, &["l4"], 100, &["gpugate"]),
        samples::local_queue(TENANT, "gpu", TENANT),
    ];
    objects.iter().try_for_each(|object| {
        eventually("Kueue's webhooks", || cluster.admin.apply(object).map(drop))
    })
}

/// Behind the relay, and with a clock that a file can step.
fn replica(binary: &Path, cluster: &Cluster, injector: &Arc<FaultInjector>) -> Result<Gpugate> {
    let (api, injector) = (cluster.admin.as_user(SERVICE_ACCOUNT), Arc::clone(injector));
    let kubeconfig = cluster.scratch.write(
        &format!("relay-{:08x}", fastrand::u32(..)),
        relay::start(move |call| injector.answer(call, &api))?,
    )?;
    let mut faketime = std::process::Command::new(tools::FAKETIME.program("faketime")?);
    let library =
        tools::run(faketime.args(["-m", "-f", "+0", "sh", "-c", r#"printf %s "$LD_PRELOAD""#]))?;
    let clock = cluster.scratch.write("clock", "+0")?;
    Gpugate::start_with(
        binary,
        &json!({"leaseDuration": "4s", "certificates": {"overlap": "2s"}}),
        |command, _| {
            command
                .arg("--kubeconfig")
                .arg(kubeconfig)
                .env("LD_PRELOAD", library)
                .env("FAKETIME_TIMESTAMP_FILE", clock);
            command
                .env("FAKETIME_NO_CACHE", "1")
                .env("DONT_FAKE_MONOTONIC", "1")
                .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        },
    )
}

impl Harness {
    fn strike(&mut self, rounds: u32) -> Result<Vec<String>> {
        let mut violations = Vec::new();
        std::thread::sleep(Duration::from_secs(if rounds == 0 { 20 } else { 3 }));
        for _ in 0..rounds {
            let mut faults = FAULTS;
            self.random.shuffle(&mut faults);
            for (name, fault) in faults {
                eprintln!("{:.0} {name}", jiff::Timestamp::now());
                violations.extend(fault(self).context(name)?);
                self.pause();
            }
        }
        Ok(violations)
    }

    fn pause(&mut self) {
        std::thread::sleep(Duration::from_millis(self.random.u64(1500..3500)));
    }

    /// A gpugate command, straight at the API server: whether it succeeded, and what it printed.
    fn command(&self, arguments: &[&str]) -> Result<(bool, String)> {
        let output = std::process::Command::new(&self.binary)
            .args(arguments)
            .env("KUBECONFIG", self.cluster.kubeconfig())
            .output()?;
        Ok((output.status.success(), String::from_utf8([output.stdout, output.stderr].concat())?))
    }
}
