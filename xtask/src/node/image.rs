//! Builds the node's images as archives that containerd imports, since no registry can be reached.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tar::{Builder, Header};

use crate::samples::{self, Program};
use crate::tools;

/// The repository and tag of gpugate's image.
pub const GPUGATE: (&str, &str) = ("local.test/gpugate", "dev");
/// The image of the process that holds a pod's namespaces.
pub const PAUSE: &str = "local.test/pause:1";

/// Writes the archives of all the images into this folder.
pub fn write_all(folder: &Path, gpugate: &Path, busybox: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let shell = layer(&[("bin/sh", busybox), ("bin/sleep", busybox)])?;
    let pause = json!({"Entrypoint": ["/bin/sleep", "infinity"]});
    write(&folder.join("pause.tar"), PAUSE, &shell, &pause)?;
    let program = json!({"Cmd": ["/bin/sh", "-c", Program::SCRIPT]});
    write(&folder.join("program.tar"), samples::IMAGE, &shell, &program)?;

    let linked = tools::run(Command::new("ldd").arg(gpugate))?;
    let libraries = linked.split_whitespace().filter_map(|word| {
        let inside = word.strip_prefix('/')?;
        Some((inside, Path::new(word)))
    });
    let files: Vec<_> = libraries.chain([("usr/local/bin/gpugate", gpugate)]).collect();
    let (repository, tag) = GPUGATE;
    let serve = json!({"Entrypoint": ["/usr/local/bin/gpugate"]});
    write(&folder.join("gpugate.tar"), &format!("{repository}:{tag}"), &layer(&files)?, &serve)
}

/// A layer with these files, each given by its path in the image and on this machine.
fn layer(files: &[(&str, &Path)]) -> Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    for (inside, source) in files {
        append(&mut layer, inside, &fs::read(source)?)?;
    }
    Ok(layer.into_inner()?)
}

/// Writes an image of one layer, in the format of `docker save`. It has the Dockerfile's user.
fn write(path: &Path, name: &str, layer: &[u8], command: &Value) -> Result<()> {
    let id = format!("sha256:{}", hex::encode(digest(&SHA256, layer)));
    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [id]},
        "config": crate::merged(json!({"User": "65532:65532", "Env": ["PATH=/bin"]}), command),
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    let mut archive = Builder::new(File::create(path)?);
    append(&mut archive, "layer.tar", layer)?;
    append(&mut archive, "config.json", config.to_string().as_bytes())?;
    append(&mut archive, "manifest.json", manifest.to_string().as_bytes())?;
    Ok(archive.finish()?)
}

fn append(archive: &mut Builder<impl Write>, path: &str, content: &[u8]) -> Result<()> {
    let mut header = Header::new_gnu();
    header.set_size(content.len() as u64);
    header.set_mode(0o755);
    Ok(archive.append_data(&mut header, path, content)?)
}
