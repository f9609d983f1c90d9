//! A running `gpugate serve`.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::api::{Reply, agent};
use crate::process::{Process, Scratch, free_port};
use crate::{ValueExt, eventually};

pub struct Gpugate {
    pub process: Process,
    pub(crate) port: u16,
    pub admin_port: u16,
    pub scratch: Scratch,
}

impl Gpugate {
    /// Starts gpugate with a new certificate in its own folder, and returns once it listens.
    pub fn start(binary: &Path, settings: &Value, arguments: &[&OsStr]) -> Result<Self> {
        Self::start_with(binary, settings, |command, scratch| {
            command.args(arguments).arg("--tls-dir").arg(scratch.path("tls"));
        })
    }

    /// Starts gpugate on free ports, with the flags and variables that `customize` adds.
    pub fn start_with(
        binary: &Path,
        settings: &Value,
        customize: impl FnOnce(&mut Command, &Scratch),
    ) -> Result<Self> {
        let (scratch, port, admin_port) = (Scratch::new()?, free_port()?, free_port()?);
        let mut command = Command::new(binary);
        // A test's traces must not go to a collector that the user has configured.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OTEL_"))
        {
            command.env_remove(name);
        }
        customize(command.arg("serve").env("NO_PROXY", "127.0.0.1"), &scratch);
        command.arg(format!("--listen=127.0.0.1:{port}"));
        command.env("GPUGATE_ADMIN_LISTEN", format!("127.0.0.1:{admin_port}"));
        command.arg("--config").arg(scratch.write("settings.json", settings.to_string())?);
        let process = Process::start(command, &scratch.path("gpugate.log"))?;
        let mut gpugate = Self { process, port, admin_port, scratch };
        gpugate.wait_until_live()?;
        Ok(gpugate)
    }

    /// Kills the process, starts a new one on the same ports, and waits until it is ready.
    pub fn restart(&mut self) -> Result<()> {
        self.process.restart()?;
        self.wait_until_live()?;
        self.wait_until_ready()
    }

    /// Stops it as the kubelet would, so that it gives up its lease.
    pub fn shut_down(mut self) -> Result<()> {
        self.process.signal("TERM")?;
        let status = self.process.wait()?;
        ensure!(status.success(), "gpugate ended with {status}:\n{}", self.process.tail());
        Ok(())
    }

    fn wait_until_live(&mut self) -> Result<()> {
        eventually("gpugate to listen", || {
            self.process.ensure_running()?;
            self.admin("/healthz")?.ok().map(drop)
        })
    }

    pub fn wait_until_ready(&self) -> Result<()> {
        eventually("gpugate to be ready", || {
            ensure!(self.admin("/readyz")?.code == 200, "{}", self.process.log());
            Ok(())
        })
    }

    /// Waits until it holds the lease, has read the journal and answers the check.
    pub fn wait_until_deciding(&self) -> Result<()> {
        self.wait_for_metric("gpugate_deciding 1").with_context(|| self.process.tail())
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// The CA certificate of a process that [`Self::start`] started.
    pub fn ca(&self) -> Result<String> {
        Ok(std::fs::read_to_string(self.scratch.path("tls/ca.crt"))?)
    }

    /// Gets a path from the admin port, which serves the probes and the metrics.
    pub fn admin(&self, path: &str) -> Result<Reply> {
        probe(self.admin_port, path)
    }

    pub fn metrics(&self) -> Result<String> {
        Ok(self.admin("/metrics")?.ok()?.text("").to_owned())
    }

    /// Fails unless the metrics have this whole line. A part of a line could be in a metric's help text.
    pub fn ensure_metric(&self, line: &str) -> Result<()> {
        ensure!(self.metrics()?.lines().any(|served| served == line), "{line:?} is not served");
        Ok(())
    }

    pub fn wait_for_metric(&self, line: &str) -> Result<()> {
        eventually(line, || self.ensure_metric(line))
    }

    /// Posts to a webhook as the API server would.
    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Result<Reply> {
        let request = agent(&self.ca()?)?.post(format!("{}{path}?timeout=10s", self.url()));
        Reply::read(request.content_type("application/json").send(body.as_ref())?)
    }

    /// The log's lines with this message.
    pub fn logged(&self, message: &str) -> Vec<Value> {
        let log = self.process.log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line.get("message").is_some_and(|text| text == message)).collect()
    }

    /// Waits until the log has a line with this message, and returns the latest such line.
    pub fn wait_for_log(&self, message: &str) -> Result<Value> {
        eventually(&format!("the log line {message:?}"), || {
            self.logged(message).pop().context("it is not logged")
        })
    }
}

pub(crate) fn probe(admin_port: u16, path: &str) -> Result<Reply> {
    Reply::read(agent("")?.get(format!("http://127.0.0.1:{admin_port}{path}")).call()?)
}
