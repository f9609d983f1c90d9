//! containerd, the kubelet and kube-proxy, in mount, PID, UTS, IPC and cgroup namespaces of their own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use super::cgroups::Cgroups;
use super::network::{NODE_ADDRESS, POD_RANGE};
use super::{NAME, image};
use crate::cluster::Cluster;
use crate::process::{Process, Scratch};
use crate::tools::{self, NODE};
use crate::{debian, repo};

/// Dropping it ends the first process of the PID namespace, which ends every other process there.
/// The mounts go with them.
pub struct Runtime {
    init: Process,
    _cgroups: Cgroups,
    state: Scratch,
    /// The folder with Debian's unpacked packages.
    packages: PathBuf,
}

impl Runtime {
    pub fn start(cluster: &Cluster, gpugate: &Path) -> Result<Self> {
        let (state, packages) = (Scratch::new()?, debian::container_runtime()?);
        let busybox = tools::find("busybox", &[packages.join("bin"), packages.join("usr/bin")]);
        image::write_all(&state.path("images"), gpugate, &busybox.context("busybox is missing")?)?;
        configure_containerd(&state, &packages)?;
        configure_kubelet(&state, cluster)?;

        let mut folders = vec![packages.join("usr/bin"), packages.join("usr/sbin")];
        folders.extend(NODE.program("kubelet")?.parent().map(Path::to_owned));
        folders.extend(debian::system_folders());
        let _cgroups = Cgroups::create()?;
        let mut init = Command::new("bash");
        init.arg(repo("xtask/src/node/init.sh")).args(&_cgroups.folders);
        init.current_dir(state.path("")).env_clear().env("PATH", std::env::join_paths(folders)?);
        init.env("KUBECONFIG", cluster.kubeconfig());
        init.envs([("NODE_NAME", NAME), ("NODE_ADDRESS", NODE_ADDRESS), ("POD_RANGE", POD_RANGE)]);
        let init = Process::start(init, &state.path("init.log"))?;
        Ok(Self { init, _cgroups, state, packages })
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        self.init.ensure_running()
    }

    pub fn kill_container(&self, id: &str) -> Result<()> {
        self.tasks(&["kill", "--signal=KILL", id]).map(drop)
    }

    pub fn is_running(&self, id: &str) -> Result<bool> {
        Ok(self
            .tasks(&["list"])?
            .lines()
            .any(|line| line.starts_with(id) && line.contains("RUNNING")))
    }

    /// Runs `ctr tasks` on the kubelet's containers.
    fn tasks(&self, arguments: &[&str]) -> Result<String> {
        let mut ctr = Command::new(self.packages.join("usr/bin/ctr"));
        ctr.arg("--address").arg(self.state.path("containerd.sock"));
        tools::run(ctr.args(["--namespace=k8s.io", "tasks"]).args(arguments))
    }

    /// The last lines of each container's log in this namespace.
    pub fn log_tails(&self, namespace: &str) -> String {
        let script = format!("tail --verbose --lines=15 var/log/pods/{namespace}_*/*/*.log");
        tools::run(Command::new("sh").args(["-c", &script]).current_dir(self.state.path("")))
            .unwrap_or_else(|_| format!("No pod in {namespace} has a log."))
    }
}

fn configure_containerd(state: &Scratch, packages: &Path) -> Result<()> {
    let config = format!(
        r#"version = 2
# The first of these would write to the machine's /opt.
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
grpc.address = {socket:?}
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
# Lowering an OOM score needs CAP_SYS_RESOURCE, which root lacks in some sandboxes.
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = {plugins:?}, conf_dir = {networks:?} }}
"#,
        socket = state.path("containerd.sock"),
        pause = image::PAUSE,
        plugins = packages.join("usr/lib/cni"),
        networks = state.path("cni"),
    );
    state.write("containerd.toml", config)?;
    let addresses = json!({"type": "host-local", "subnet": POD_RANGE});
    let bridge = json!({"type": "bridge", "isDefaultGateway": true, "ipam": addresses});
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]});
    state.write("cni/pods.conflist", network.to_string()).map(drop)
}

fn configure_kubelet(state: &Scratch, cluster: &Cluster) -> Result<()> {
    let limits = fs::read_to_string("/proc/self/limits")?;
    let open_files = limits.lines().find_map(|line| line.strip_prefix("Max open files"));
    let hard_limit = open_files.and_then(|line| line.split_whitespace().nth(1));
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": cluster.pki.file("ca.crt")}},
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": format!("unix://{}", state.path("containerd.sock").display()),
        "cgroupDriver": "cgroupfs",
        "failSwapOn": false,
        "maxPods": 250,
        "resolvConf": "",
        "volumePluginDir": state.path("volume-plugins"),
        // The kubelet's own values for these two need CAP_SYS_RESOURCE.
        "oomScoreAdj": 0,
        "maxOpenFiles": hard_limit.context("no limit on open files")?.parse::<u64>()?,
        // Eviction and image clean-up would go by the whole machine's disk and memory.
        "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%", "nodefs.inodesFree": "0%"},
        "imageGCHighThresholdPercent": 100,
        // The GPUs become allocatable at the next status update.
        "nodeStatusUpdateFrequency": "2s",
    });
    state.write("kubelet.json", config.to_string()).map(drop)
}
