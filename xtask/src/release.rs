//! The last release, taken from git and built, so that this tree can be compared with it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::tools::{self, cargo};
use crate::{ValueExt, repo};

/// The released commit. After changing it, run `cargo xtask upgrade --record`.
pub const COMMIT: &str = "f3bd0e888491ec35ac2a4525255721f602b4e227";

/// The name under which the release's binary is built, so that it never replaces this tree's.
const BINARY: &str = "gpugate-released";

/// The Cargo profile to build with.
#[derive(Clone, Copy)]
pub enum Profile {
    Debug,
    Optimized,
}

/// The release's source tree. The first call extracts it into Cargo's target folder.
pub fn tree() -> Result<PathBuf> {
    let parent = target_folder()?.join("released");
    let tree = parent.join(COMMIT);
    if tree.exists() {
        return Ok(tree);
    }
    let git = || {
        let mut git = Command::new("git");
        git.current_dir(repo(""));
        git
    };
    tools::run(git().args(["cat-file", "-e", COMMIT])).with_context(|| {
        format!(
            "the released commit {COMMIT:.7} is not in this clone. If the clone is shallow, run \
             `git fetch --unshallow`"
        )
    })?;

    // The tree gets its final name only once it is complete.
    fs::create_dir_all(&parent)?;
    let staging = tempfile::tempdir_in(&parent)?;
    let (archive, extracted) = (staging.path().join("tree.tar"), staging.path().join("tree"));
    tools::run(git().args(["archive", "--prefix=tree/", COMMIT, "--output"]).arg(&archive))?;
    tools::run(Command::new("tar").arg("-xf").arg(&archive).current_dir(staging.path()))?;
    rename_build_outputs(&extracted)?;
    fs::rename(extracted, &tree)?;
    Ok(tree)
}

/// The binary that `GPUGATE_RELEASE_BIN` names, or else one built from the release's tree.
///
/// The build shares this tree's target folder. Cargo therefore reuses the dependencies that the two
/// have in common, and builds nothing the second time.
pub fn binary(profile: Profile) -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("GPUGATE_RELEASE_BIN").filter(|path| !path.is_empty()) {
        return fs::canonicalize(&path)
            .with_context(|| format!("GPUGATE_RELEASE_BIN names {}", path.display()));
    }
    let (flags, folder): (&[&str], _) = match profile {
        Profile::Debug => (&[], "debug"),
        // There are no examples. Asking for them gives the dependencies the features that they have
        // under `cargo bench`, so both sides of a benchmark link the same builds.
        Profile::Optimized => (&["--release", "--examples"], "release"),
    };
    let target = target_folder()?;
    let mut build = cargo();
    build.current_dir(tree()?).args(["build", "--locked", "--bin", BINARY]).args(flags);
    tools::run(build.arg("--target-dir").arg(&target).stderr(Stdio::inherit()))?;
    Ok(target.join(folder).join(BINARY))
}

/// Gives the release's package its own version and its binary its own name. Cargo identifies a
/// workspace's package by name and version, so it would otherwise take one tree's build for the other's.
fn rename_build_outputs(tree: &Path) -> Result<()> {
    let replace = |file: &str, old: &str, new: &str| {
        let text = fs::read_to_string(tree.join(file))?;
        ensure!(text.matches(old).count() == 1, "the release's {file} does not have {old:?} once");
        Ok(fs::write(tree.join(file), text.replace(old, new))?)
    };
    let package = "name = \"gpugate\"\nversion = \"";
    let manifest = fs::read_to_string(tree.join("Cargo.toml"))?;
    let (_, rest) = manifest.split_once(package).context("the release has no package gpugate")?;
    let (version, _) = rest.split_once('"').context("the release has no version")?;
    for file in ["Cargo.toml", "Cargo.lock"] {
        replace(file, &format!("{package}{version}"), &format!("{package}{version}+{COMMIT:.7}"))?;
    }
    replace("Cargo.toml", "[[bin]]\nname = \"gpugate\"", &format!("[[bin]]\nname = \"{BINARY}\""))
}

fn target_folder() -> Result<PathBuf> {
    let metadata = tools::run(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    Ok(serde_json::from_str::<Value>(&metadata)?.text("/target_directory").into())
}
