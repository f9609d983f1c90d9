//! Finding the programs that the tests and the demo run, or installing them from conda-forge.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::repo;

/// Programs that are installed together.
pub struct Bundle {
    name: &'static str,
    programs: &'static [&'static str],
    packages: &'static [&'static str],
}

pub const KUBERNETES: Bundle = Bundle {
    name: "kubernetes",
    programs: &["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"],
    packages: &[
        "etcd",
        "kubernetes-server>=1.33",
        "kubernetes-node>=1.33",
        "kubernetes-client>=1.33",
    ],
};

/// What a node needs beside [`KUBERNETES`], whose packages hold these programs too.
pub const NODE: Bundle =
    Bundle { programs: &["kubelet", "kube-proxy", "kube-scheduler"], ..KUBERNETES };

pub const HELM: Bundle =
    Bundle { name: "helm", programs: &["helm"], packages: &["kubernetes-helm>=3.17"] };

pub const FAKETIME: Bundle =
    Bundle { name: "faketime", programs: &["faketime"], packages: &["libfaketime"] };
pub const LINTERS: Bundle = Bundle {
    name: "linters",
    programs: &["actionlint", "biome", "shellcheck"],
    packages: &["actionlint", "biome", "shellcheck"],
};
pub const OPA: Bundle = Bundle { name: "opa", programs: &["opa"], packages: &["opa"] };
pub const SEAWEEDFS: Bundle =
    Bundle { name: "seaweedfs", programs: &["weed"], packages: &["seaweedfs>=4"] };
const PYTHON: Bundle =
    Bundle { name: "python", programs: &["python3.12"], packages: &["python=3.12"] };

/// The FinOps Foundation's validator, which only PyPI has. Returns the program and its package folder.
pub fn focus_validator() -> Result<(PathBuf, PathBuf)> {
    let environment = repo(".tools/focus");
    let program = environment.join("bin/focus-validator");
    if !program.exists() {
        // The Python on PATH is not used, because it may be a version manager's stub.
        let python = find("python3.12", &PYTHON.install()?).context("python3.12 is missing")?;
        run(Command::new(python).args(["-m", "venv", "--clear"]).arg(&environment))?;
        run(Command::new(environment.join("bin/pip")).args([
            "install",
            "--quiet",
            "--no-compile",
            "focus-validator==2.2.1",
            // Later versions of pyarrow need a NumPy that the validator rules out.
            "pyarrow<22",
        ]))?;
    }
    Ok((program, environment.join("lib/python3.12/site-packages")))
}

/// The environment in which libfaketime shifts a process's wall clock, and leaves its timers alone.
/// The caller adds the variable that gives the shift.
pub fn faketime_env() -> Result<Vec<(&'static str, String)>> {
    let mut faketime = Command::new(FAKETIME.program("faketime")?);
    let library = run(faketime.args(["-m", "-f", "+0", "sh", "-c", r#"printf %s "$LD_PRELOAD""#]))?;
    Ok(vec![
        ("LD_PRELOAD", library),
        ("DONT_FAKE_MONOTONIC", "1".to_owned()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
    ])
}

impl Bundle {
    /// Finds a program in `KUBEBUILDER_ASSETS` or on PATH, if those have the whole bundle. Otherwise
    /// it installs the bundle into `.tools/`.
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        let mut folders: Vec<PathBuf> =
            std::env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from).into_iter().collect();
        folders.extend(path_folders());
        if !self.programs.iter().all(|program| find(program, &folders).is_some()) {
            folders = self.install()?;
        }
        find(name, &folders).with_context(|| format!("{name} is not in {folders:?}"))
    }

    /// Installs the bundle now, unless all its programs are found.
    pub fn ensure(&self) -> Result<()> {
        for program in self.programs {
            self.program(program)?;
        }
        Ok(())
    }

    /// Installs the bundle once, and returns the folders that may hold its programs.
    fn install(&self) -> Result<Vec<PathBuf>> {
        let prefix = repo(".tools").join(self.name);
        let folders = vec![prefix.join("bin"), prefix.join(".pixi/envs/default/bin")];
        fs::create_dir_all(repo(".tools"))?;
        // Tests start at the same time, and only one of them may install.
        let lock = File::create(prefix.with_extension("lock"))?;
        lock.lock()?;
        let done = prefix.join("installed");
        if done.exists() {
            return Ok(folders);
        }
        let installers = ["micromamba", "mamba", "conda", "pixi"];
        let Some(installer) = installers.iter().find_map(|name| find(name, &path_folders())) else {
            bail!(
                "this needs {}. Put them on PATH or in the folder that KUBEBUILDER_ASSETS names, or \
                 install one of {} and they will be fetched from conda-forge.",
                self.programs.join(", "),
                installers.join(", "),
            );
        };
        eprintln!(
            "Installing {} from conda-forge into {} …",
            self.programs.join(", "),
            prefix.display()
        );
        // An interrupted attempt may have left a partial install.
        let _ = fs::remove_dir_all(&prefix);
        if installer.ends_with("pixi") {
            run(Command::new(&installer).args(["init", "--channel", "conda-forge"]).arg(&prefix))?;
            run(Command::new(&installer).arg("add").args(self.packages).current_dir(&prefix))?;
        } else {
            let create = [
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "--channel",
                "conda-forge",
                "--prefix",
            ];
            run(Command::new(&installer).args(create).arg(&prefix).args(self.packages))?;
        }
        fs::write(done, "")?;
        Ok(folders)
    }
}

pub(crate) fn path_folders() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}

pub(crate) fn find(program: &str, folders: &[PathBuf]) -> Option<PathBuf> {
    folders.iter().map(|folder| folder.join(program)).find(|path| Path::is_file(path))
}

/// A `cargo` command that runs in the repository's root.
pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(repo(""));
    // Cargo sets these variables for the program that it runs. If they were passed on, build scripts
    // that watch them would run again, and all that depends on those would be rebuilt.
    for (name, _) in std::env::vars_os() {
        let is_set_by_cargo =
            |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        if name.to_str().is_some_and(is_set_by_cargo) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Runs a command and returns its stdout. If the command fails, the error holds all its output.
pub fn run(command: &mut Command) -> Result<String> {
    let output =
        command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let [out, err] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(output.status.success(), "{command:?} failed:\n{out}{err}");
    Ok(out)
}
