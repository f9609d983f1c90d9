//! The cgroups in which the node's processes and pods live.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::process::Cleanup;

/// Removes the cgroups that `$0` lists, once their processes have gone. It thaws them first, because
/// runc freezes a container while it changes it, and a frozen process outlives SIGKILL.
const REMOVE: &str = r#"for group in $0; do for _ in $(seq 300); do
    [ -d "$group" ] || break
    find "$group" -name freezer.state | while read -r state; do echo THAWED >"$state"; done
    find "$group" -depth -type d -delete || sleep 0.1
done; done"#;

/// One new cgroup in each hierarchy. Each is below this process's own, whose limits therefore hold.
pub struct Cgroups {
    pub folders: Vec<PathBuf>,
    _cleanup: Cleanup,
}

impl Cgroups {
    pub fn create() -> Result<Self> {
        let name = format!("gpugate-node-{:08x}", fastrand::u32(..));
        let mut folders = Vec::new();
        for line in fs::read_to_string("/proc/self/cgroup")?.lines() {
            let (_, rest) = line.split_once(':').context("no hierarchy")?;
            let (controllers, own) = rest.split_once(':').context("no path")?;
            // The hierarchy of version 2 has no controllers in its line.
            if !controllers.is_empty() {
                let hierarchy = controllers.trim_start_matches("name=");
                folders.push(PathBuf::from(format!("/sys/fs/cgroup/{hierarchy}{own}")).join(&name));
            }
        }
        let has_memory = folders.iter().any(|folder| folder.starts_with("/sys/fs/cgroup/memory"));
        ensure!(has_memory, "the memory controller is not in a hierarchy of version 1");

        let list: Vec<_> = folders.iter().map(|folder| folder.to_string_lossy()).collect();
        let _cleanup = Cleanup::new(REMOVE, list.join(" "))?;
        for folder in &folders {
            fs::create_dir(folder).with_context(|| folder.display().to_string())?;
            // A new cpuset is empty, and takes no process until it has CPUs and memory.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if folder.join(file).exists() {
                    fs::write(folder.join(file), fs::read(folder.with_file_name(file))?)?;
                }
            }
        }
        Ok(Self { folders, _cleanup })
    }
}
