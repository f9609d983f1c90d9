//! The node's network namespace.

use std::process::Command;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};

use crate::{debian, tools};

pub const NODE_ADDRESS: &str = "10.200.0.1";
pub const POD_RANGE: &str = "10.244.0.0/23";

/// Moves this thread into a new network namespace, which has the node's address and no way out.
/// The kernel removes the namespace once nothing uses it.
pub fn isolate_this_thread() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET).context("cannot create a network namespace")?;
    let ip = tools::find("ip", &debian::system_folders()).context("ip is missing")?;
    for command in [
        "link set lo up",
        // An empty bridge holds the address, because some kernels have no dummy link.
        "link add eth0 type bridge",
        &format!("address add {NODE_ADDRESS}/24 dev eth0"),
        "link set eth0 up",
        // A packet to a Service needs a route before kube-proxy's rules can redirect it.
        "route add default dev eth0",
    ] {
        tools::run(Command::new(&ip).args(command.split(' ')))?;
    }
    Ok(())
}
