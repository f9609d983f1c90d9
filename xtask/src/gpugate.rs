//! A running `gpugate serve`.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::api::{Reply, agent};
use crate::eventually;
use crate::process::{Process, Scratch, free_port};

pub struct Gpugate {
    pub process: Process,
    pub(crate) port: u16,
    pub(crate) admin_port: u16,
    pub scratch: Scratch,
}

impl Gpugate {
    /// With a fresh certificate in a folder of its own. Returns once it listens.
    pub fn start(binary: &Path, settings: &Value, arguments: &[&OsStr]) -> Result<Self> {
        Self::start_with(binary, settings, |command, scratch| {
            command.args(arguments).arg("--tls-dir").arg(scratch.path("tls"));
        })
    }

    pub fn start_with(
        binary: &Path,
        settings: &Value,
        more: impl FnOnce(&mut Command, &Scratch),
    ) -> Result<Self> {
        let (scratch, port, admin_port) = (Scratch::new()?, free_port()?, free_port()?);
        let mut command = Command::new(binary);
        // The caller's own collector is no place for a test's traces.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OTEL_"))
        {
            command.env_remove(name);
        }
        more(command.arg("serve").env("NO_PROXY", "127.0.0.1"), &scratch);
        command.arg(format!("--listen=127.0.0.1:{port}"));
        command.env("GPUGATE_ADMIN_LISTEN", format!("127.0.0.1:{admin_port}"));
        command.arg("--config").arg(scratch.write("settings.json", settings.to_string())?);
        let process = Process::start(command, &scratch.path("gpugate.log"))?;
        let mut gpugate = Self { process, port, admin_port, scratch };
        gpugate.wait_until_live()?;
        Ok(gpugate)
    }

    /// `kill -9`, and a new process on the same ports.
    pub fn restart(&mut self) -> Result<()> {
        self.process.restart()?;
        self.wait_until_live()?;
        self.wait_until_ready()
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
        eventually("gpugate to decide", || {
            let metrics = self.admin("/metrics")?.body.to_string();
            ensure!(metrics.contains("gpugate_deciding 1"), "{}", self.process.tail());
            Ok(())
        })
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn ca(&self) -> Result<String> {
        Ok(std::fs::read_to_string(self.scratch.path("tls/ca.crt"))?)
    }

    pub fn admin(&self, path: &str) -> Result<Reply> {
        probe(self.admin_port, path)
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
}

pub(crate) fn probe(admin_port: u16, path: &str) -> Result<Reply> {
    Reply::read(agent("")?.get(format!("http://127.0.0.1:{admin_port}{path}")).call()?)
}
