//! Makes pods run in a cluster that has no node: a simulated scheduler and kubelet, beside
//! Kubernetes' real workload controllers and garbage collector.
//!
//! A pod acts out its [`crate::samples::Program`]. A test compares the result with a real node's, and
//! where the two differ, the simulator is wrong.

mod container;
mod kubelet;
mod scheduler;

use std::time::Duration;

use anyhow::Result;

use self::kubelet::Kubelet;
use crate::background::Background;
use crate::cache::Cache;
use crate::cluster::Cluster;
use crate::node;
use crate::process::Process;

const CONTROLLERS: &str =
    "deployment,replicaset,statefulset,job,cronjob,garbagecollector,clusterrole-aggregation";

/// Stops when it is dropped.
pub struct Simulator {
    _rounds: Background,
    pub controller_manager: Process,
}

impl Simulator {
    /// Creates a Node like the real one, and runs the pods of every Node. Start it after Kueue,
    /// because the garbage collector looks for new kinds only every 30 s.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        crate::kubelet::node(&cluster.admin, node::NAME, node::GPU_MODEL, node::GPUS)?;
        let controller_manager = cluster.start_controller_manager(CONTROLLERS)?;
        let mut cache = Cache::start(&cluster.admin, &["v1/pods", "v1/nodes"])?;
        let mut kubelet = Kubelet::default();
        let _rounds = Background::repeat(move || {
            cache.catch_up(Duration::from_millis(100));
            scheduler::schedule(&mut cache);
            kubelet.sync(&mut cache);
        });
        Ok(Self { _rounds, controller_manager })
    }
}
