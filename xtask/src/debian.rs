//! Finds the programs that conda-forge lacks on PATH, or gets them from Debian's packages.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::repo;
use crate::tools::{find, path_folders, run};

/// Finds promtool. Its package is only unpacked, because installing it would start a Prometheus.
pub fn promtool() -> Result<PathBuf> {
    let folder = repo(".tools/promtool");
    let places = [path_folders(), vec![folder.join("usr/bin")]].concat();
    find_or_install("promtool", &places, || {
        unpack(&["promtool"], &folder).or_else(|_| unpack(&["prometheus"], &folder))
    })
}

/// Finds Prometheus. Its package is only unpacked, as promtool's is.
pub fn prometheus() -> Result<PathBuf> {
    let folder = repo(".tools/prometheus");
    let unpacked = [&folder, &repo(".tools/promtool")].map(|root| root.join("usr/bin"));
    find_or_install("prometheus", &[path_folders(), unpacked.into()].concat(), || {
        unpack(&["prometheus"], &folder)
    })
}

/// Returns the command that starts Alertmanager. Debian's build reads its templates from a fixed
/// folder, so an unpacked one runs in a mount namespace that has them there.
pub fn alertmanager() -> Result<Command> {
    const NAME: &str = "prometheus-alertmanager";
    if let Some(installed) = find(NAME, &path_folders()) {
        return Ok(Command::new(installed));
    }
    let folder = repo(".tools").join(NAME);
    let program = find_or_install(NAME, &[folder.join("usr/bin")], || unpack(&[NAME], &folder))?;
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        r#"mount --bind "$0" /usr/share && exec "$@""#,
    ]);
    command.arg(folder.join("usr/share")).arg(program);
    Ok(command)
}

/// The folder that holds containerd, runc, the CNI plugins and a static busybox, at Debian's paths.
/// The packages are only unpacked, because installing them would start or replace the machine's
/// own containerd.
pub fn container_runtime() -> Result<PathBuf> {
    let folder = repo(".tools/containerd");
    find_or_install("containerd", &[folder.join("usr/bin")], || {
        unpack(&["containerd", "runc", "containernetworking-plugins", "busybox-static"], &folder)
    })?;
    Ok(folder)
}

/// Installs the programs that set up a node's network, if they are missing.
pub fn ensure_network_tools() -> Result<()> {
    for (program, package) in [("ip", "iproute2"), ("iptables", "iptables")] {
        find_or_install(program, &system_folders(), || {
            apt(&["install", "--yes", "--no-install-recommends", package])
        })?;
    }
    Ok(())
}

/// The folders on PATH, and those of the administrator's programs.
pub fn system_folders() -> Vec<PathBuf> {
    [path_folders(), vec!["/usr/sbin".into(), "/sbin".into()]].concat()
}

/// Downloads packages and unpacks them into a folder, which appears only once it is complete.
fn unpack(packages: &[&str], folder: &Path) -> Result<String> {
    let staging = tempfile::tempdir_in(repo(".tools"))?;
    run(Command::new("apt-get").arg("download").args(packages).current_dir(&staging))?;
    let script = r#"for package in ./*.deb; do dpkg-deb -x "$package" root; done"#;
    let output = run(Command::new("sh").args(["-ec", script]).current_dir(&staging))?;
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::rename(staging.path().join("root"), folder)?;
    Ok(output)
}

/// Finds chromedriver, which locates the matching Chromium by itself.
pub fn chromedriver() -> Result<PathBuf> {
    find_or_install("chromedriver", &path_folders(), || {
        apt(&[
            "install",
            "--yes",
            "--no-install-recommends",
            "chromium",
            "chromium-driver",
            "fonts-dejavu-core",
        ])
    })
}

fn find_or_install(
    program: &str,
    places: &[PathBuf],
    install: impl FnOnce() -> Result<String>,
) -> Result<PathBuf> {
    fs::create_dir_all(repo(".tools"))?;
    let lock = File::create(repo(".tools/debian.lock"))?;
    lock.lock()?;
    if find(program, places).is_none() {
        eprintln!("Installing {program} with apt-get …");
        // If the update fails, the existing package lists may still be good enough.
        let _ = apt(&["update"]);
        install().with_context(|| format!("this needs {program}; put it on PATH"))?;
    }
    find(program, places).with_context(|| format!("{program} is not in {places:?}"))
}

/// Runs `apt-get` as root, and never asks for a password.
fn apt(arguments: &[&str]) -> Result<String> {
    let script = r#"[ "$(id -u)" = 0 ] || sudo="sudo -n"; exec $sudo env DEBIAN_FRONTEND=noninteractive apt-get "$@""#;
    run(Command::new("sh").args(["-c", script, "sh"]).args(arguments))
}
