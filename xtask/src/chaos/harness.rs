//! The cluster and the two replicas that the faults act on.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::injector::FaultInjector;
use super::scenario::POLICY_GRACE_PERIOD;
use crate::cluster::{Cluster, SERVICE_ACCOUNT};
use crate::count::Disruptions;
use crate::gpugate::Gpugate;
use crate::proxy::Service;
use crate::simulator::Simulator;
use crate::{relay, tools};

/// The file in the cluster's scratch folder from which libfaketime reads the clock's offset.
const CLOCK_FILE: &str = "clock";

pub struct Harness {
    pub replicas: [Gpugate; 2],
    pub injector: Arc<FaultInjector>,
    pub random: fastrand::Rng,
    /// The violations that the faults themselves have found.
    pub violations: Vec<String>,
    pub disruptions: Disruptions,
    binary: PathBuf,
    _service: Service,
    pub simulator: Simulator,
    pub cluster: Cluster,
}

impl Harness {
    /// Starts the replicas behind one Service, and registers the webhooks.
    pub fn start(
        binary: &Path,
        cluster: Cluster,
        simulator: Simulator,
        injector: FaultInjector,
        seed: u64,
    ) -> Result<Self> {
        let (injector, service) = (Arc::new(injector), Service::start()?);
        cluster.scratch.write(CLOCK_FILE, "+0")?;
        let start = || start_replica(binary, &cluster, &injector);
        let replicas = [start()?, start()?];
        for replica in &replicas {
            replica.wait_until_ready()?;
            service.add(replica);
        }
        cluster.register_with(&json!({"webhook": {"url": service.url, "timeoutSeconds": 2}}))?;
        Ok(Self {
            replicas,
            injector,
            random: fastrand::Rng::with_seed(seed),
            violations: Vec::new(),
            disruptions: Disruptions::default(),
            binary: binary.to_owned(),
            _service: service,
            simulator,
            cluster,
        })
    }

    /// Lets the load run for a time that the seed fixes.
    pub fn pause(&mut self) {
        std::thread::sleep(Duration::from_millis(self.random.u64(1000..2600)));
    }

    /// Sets both replicas' wall clocks this many seconds from the true time.
    pub fn set_clock_offset(&self, seconds: i64) -> Result<()> {
        // The replicas read the file at any moment, so it is replaced atomically.
        let next = self.cluster.scratch.write("clock.new", format!("{seconds:+}"))?;
        Ok(std::fs::rename(next, self.cluster.scratch.path(CLOCK_FILE))?)
    }

    /// Runs a gpugate command with `-ojson`, bypassing the relay, and returns what it printed.
    pub fn report(&self, arguments: &[&str]) -> Result<Value> {
        self.cluster.report(&self.binary, arguments)
    }
}

/// Starts a replica that reaches the API server through the injector, and runs under libfaketime.
fn start_replica(
    binary: &Path,
    cluster: &Cluster,
    injector: &Arc<FaultInjector>,
) -> Result<Gpugate> {
    let (api, injector) = (cluster.admin.as_user(SERVICE_ACCOUNT), Arc::clone(injector));
    let kubeconfig = cluster.scratch.write(
        &format!("relay-{:08x}", fastrand::u32(..)),
        relay::start(move |request| injector.respond(request, &api))?,
    )?;
    let faketime = tools::faketime_env()?;
    let settings = json!({"leaseDuration": "4s", "policyGracePeriod": POLICY_GRACE_PERIOD, "certificates": {"overlap": "2s"}});
    Gpugate::start_with(binary, &settings, |command, _| {
        command
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .envs(faketime)
            .env("FAKETIME_TIMESTAMP_FILE", cluster.scratch.path(CLOCK_FILE))
            .env("FAKETIME_NO_CACHE", "1");
    })
}
