//! gpugate, OPA and the floor, each in its own process with the same certificate.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::pki::Pki;
use xtask::process::{Process, Scratch, free_port};
use xtask::{eventually, read_yaml, repo, samples, tools};

use crate::load::Load;

pub fn peer(name: &str) -> PathBuf {
    repo("benches/compare/peers").join(name)
}

/// The policy that all contenders apply, and the namespace of the reviews.
pub fn rules() -> Result<Vec<Value>> {
    Ok(vec![read_yaml(&peer("policy.yaml"))?.remove(0), samples::namespace("ml", &Value::Null)])
}

pub struct Contender {
    pub name: &'static str,
    pub process: Process,
    pub port: u16,
    pub ca: String,
    _scratch: Scratch,
}

impl Contender {
    fn start(
        name: &'static str,
        command: impl FnOnce(&Scratch, &Pki, u16) -> Result<Command>,
    ) -> Result<Self> {
        let (scratch, port) = (Scratch::new()?, free_port()?);
        let pki = Pki::create(&scratch)?;
        let mut process = Process::start(command(&scratch, &pki, port)?, &scratch.path("log"))?;
        eventually(name, || {
            process
                .ensure_running()
                .and_then(|()| Ok(std::net::TcpStream::connect(("127.0.0.1", port))?))
        })?;
        Ok(Self { name, process, port, ca: pki.ca, _scratch: scratch })
    }

    /// Under these policies and facts.
    pub fn gpugate(given: &[Value]) -> Result<Self> {
        Self::start("gpugate", |scratch, pki, port| {
            let mut command = Command::new(crate::binary());
            command.arg("serve").arg("--policy").arg(
                scratch
                    .write("given.json", given.iter().map(Value::to_string).collect::<String>())?,
            );
            command.arg("--tls-dir").arg(&pki.folder).args([
                format!("--listen=127.0.0.1:{port}"),
                format!("--admin-listen=127.0.0.1:{}", free_port()?),
            ]);
            Ok(command)
        })
    }

    pub fn opa() -> Result<Self> {
        Self::start("OPA", |_, pki, port| {
            let mut command = Command::new(tools::OPA.program("opa")?);
            command.args([
                "run",
                "--server",
                "--skip-version-check",
                &format!("--addr=127.0.0.1:{port}"),
            ]);
            command
                .args([
                    "--tls-cert-file",
                    &pki.file("tls.crt"),
                    "--tls-private-key-file",
                    &pki.file("tls.key"),
                ])
                .arg(peer("admission.rego"));
            Ok(command)
        })
    }

    pub fn floor() -> Result<Self> {
        Self::start("floor", |_, pki, port| {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["floor", &port.to_string()]).arg(&pki.folder);
            Ok(command)
        })
    }

    pub fn all() -> Result<[Self; 3]> {
        Ok([Self::gpugate(&rules()?)?, Self::opa()?, Self::floor()?])
    }

    /// Once it has given the right answer. The floor allows everything, and OPA only validates.
    pub fn load(&self, step: &str, review: &Value, is_allowed: bool) -> Result<Load> {
        let path = if self.name == "OPA" { "/".to_owned() } else { format!("/{step}?timeout=10s") };
        let load = Load::new(&self.ca, self.port, &path, "", review)?;
        let answer = load.once()?["response"].take();
        let patches = self.name == "gpugate" && step == "mutate";
        ensure!(
            answer["allowed"] == (is_allowed || self.name == "floor")
                && answer["uid"] == review["request"]["uid"]
                && answer["patch"].is_string() == patches,
            "{} answers {answer}",
            self.name
        );
        Ok(load)
    }
}
