//! The command line: one module for each command.

mod check;
mod output;
mod serve;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::cluster::client::{ApiError, Client};

/// Guards a Kubernetes cluster's GPUs.
#[derive(Parser)]
#[command(
    name = "gpugate",
    version,
    after_help = "Exit status: 0 fine, 1 refused or found a problem, 2 could not run."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Give the webhook's answer for manifests, with no cluster
    Check(check::Options),
    /// Serve the admission webhooks
    Serve(serve::Options),
}

/// How a command that ran came out. One that could not run returns an error.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Fine = 0,
    Problem = 1,
    CouldNotRun = 2,
}

#[derive(Args)]
struct Connection {
    /// The kubeconfig file to use
    #[arg(long, value_name = "FILE", env = "GPUGATE_KUBECONFIG")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME", env = "GPUGATE_CONTEXT")]
    context: Option<String>,
}

impl Connection {
    async fn open(&self) -> Result<Client, ApiError> {
        Client::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

/// Runs the `gpugate` command with this process's arguments.
pub fn run() -> ExitCode {
    // It fails only if a provider is already installed.
    let _ = crate::tls::provider().install_default();
    let outcome = match Cli::parse().command {
        Command::Check(options) => check::run(&options),
        Command::Serve(options) => block_on(serve::run(options)),
    };
    let outcome = outcome.unwrap_or_else(|error| {
        output::error(format_args!("{error:#}"));
        Outcome::CouldNotRun
    });
    ExitCode::from(outcome as u8)
}

fn block_on(command: impl Future<Output = anyhow::Result<Outcome>>) -> anyhow::Result<Outcome> {
    tokio::runtime::Runtime::new()?.block_on(command)
}
