//! A real S3 server on loopback: SeaweedFS, with one bucket.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::api::{Reply, agent};
use crate::eventually;
use crate::process::{Process, Scratch, free_port};
use crate::tools::SEAWEEDFS;

pub const BUCKET: &str = "evidence";
const SECRET: &str = "only-for-this-test";

pub struct S3Server {
    port: u16,
    _process: Process,
    _scratch: Scratch,
}

impl S3Server {
    pub fn start() -> Result<Self> {
        let (scratch, port) = (Scratch::new()?, free_port()?);
        let identity = |name: &str, actions: &[&str]| json!({"name": name, "credentials": [{"accessKey": name, "secretKey": SECRET}], "actions": actions});
        let identities =
            [identity("writer", &["Read", "List", "Write"]), identity("reader", &["Read", "List"])];
        let config = scratch.write("s3.json", json!({"identities": identities}).to_string())?;
        let mut weed = Command::new(SEAWEEDFS.program("weed")?);
        weed.current_dir(scratch.path("")).args([
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-master.peers=none",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=16",
            "-volume.minFreeSpace=0",
            "-s3",
            "-s3.ip.bind=127.0.0.1",
            "-s3.port.iceberg=0",
            "-filer.localSocket=filer.sock",
            "-s3.localSocket=s3.sock",
        ]);
        let filer = free_port()?;
        weed.args([format!("-s3.port={port}"), format!("-filer.port={filer}")]);
        for flag in [
            "master.port",
            "volume.port",
            "master.port.grpc",
            "volume.port.grpc",
            "filer.port.grpc",
            "s3.port.grpc",
        ] {
            weed.arg(format!("-{flag}={}", free_port()?));
        }
        weed.arg("-s3.config").arg(config);
        let mut process = Process::start(weed, &scratch.path("weed.log"))?;
        eventually("the S3 server", || {
            process.ensure_running()?;
            // A bucket is a folder of the filer, which needs no signed request.
            let folder = format!("http://127.0.0.1:{filer}/buckets/{BUCKET}/");
            let made = Reply::read(agent("")?.post(folder).send_empty()?)?;
            let listed =
                Reply::read(agent("")?.get(format!("http://127.0.0.1:{port}/{BUCKET}")).call()?)?;
            ensure!([201, 409].contains(&made.code) && listed.code == 403, "{made:?} {listed:?}");
            Ok(())
        })?;
        Ok(Self { port, _process: process, _scratch: scratch })
    }

    /// Gives the command AWS's usual variables for this server, as `writer` or as `reader`.
    pub fn attach(&self, command: &mut Command, user: &str) {
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"))
        {
            command.env_remove(name);
        }
        command.env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.port)).envs([
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", user),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("NO_PROXY", "127.0.0.1"),
        ]);
    }
}
