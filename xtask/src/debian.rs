//! Finds the two programs that conda-forge lacks on PATH, or gets them from Debian's packages.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::repo;
use crate::tools::{find, path_folders, run};

/// Finds promtool. Its package is only unpacked, because installing it would start a Prometheus.
pub fn promtool() -> Result<PathBuf> {
    let folder = repo(".tools/promtool");
    let places = [path_folders(), vec![folder.join("usr/bin")]].concat();
    find_or_install("promtool", &places, || {
        fs::create_dir_all(&folder)?;
        let download =
            |package| run(Command::new("apt-get").args(["download", package]).current_dir(&folder));
        download("promtool").or_else(|_| download("prometheus"))?;
        run(Command::new("sh")
            .args(["-c", "dpkg-deb -x ./*.deb . && rm ./*.deb"])
            .current_dir(&folder))
    })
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
