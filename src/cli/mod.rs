//! The command line: one module for each command.

mod audit;
mod check;
mod doctor;
mod evidence;
mod output;
mod release;
mod serve;
mod ui;
mod usage;
mod why;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::cluster::client::{ApiError, Client, NamespacedClient};
use crate::cluster::reader::{self, ClusterReader};
use crate::journal::JournalError;
use crate::journal::reader::Journal;
use crate::manifest::load;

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
    /// Give the webhook's answer for manifests, with or without a cluster
    Check(check::Options),
    /// Serve the admission webhooks and the Kueue AdmissionCheck
    Serve(serve::Options),
    /// List what already runs in the cluster and breaks policy
    Audit(audit::Options),
    /// Say why a job waits, who owns the reason, and what to do next
    Why(why::Options),
    /// Serve a read-only console on this machine, with your own rights
    Ui(ui::Options),
    /// Report GPU-hours and cost, for chargeback
    Usage(usage::Options),
    /// Read and prove the AdmissionCheck's decisions
    Evidence(evidence::Options),
    /// Let go of everything that gpugate holds or gates, for an emergency or an uninstall
    Release(release::Options),
    /// Find out whether this installation can do its job
    Doctor(doctor::Options),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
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
    #[arg(long, value_name = "FILE", env = "GPUGATE_KUBECONFIG", global = true)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME", env = "GPUGATE_CONTEXT", global = true)]
    context: Option<String>,
}

impl Connection {
    async fn open(&self) -> Result<Client, ApiError> {
        Client::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

/// Where the journal is.
#[derive(Args)]
struct Home {
    /// gpugate's own namespace, which holds the journal
    #[arg(
        long,
        value_name = "NAMESPACE",
        env = "GPUGATE_NAMESPACE",
        default_value = "gpugate-system",
        global = true
    )]
    gpugate_namespace: String,
    #[command(flatten)]
    connection: Connection,
}

impl Home {
    async fn open(&self) -> Result<NamespacedClient, ApiError> {
        Ok(NamespacedClient {
            client: self.connection.open().await?,
            namespace: self.gpugate_namespace.clone(),
        })
    }

    /// Under the settings in this file, else the server's if the caller may read them, else the defaults.
    async fn survey(&self, config: Option<&Path>) -> anyhow::Result<ClusterReader> {
        let client = self.connection.open().await?;
        let settings = match config {
            Some(_) => load::settings(config)?,
            None => reader::settings(&client, &self.gpugate_namespace).await?.unwrap_or_default(),
        };
        Ok(ClusterReader::new(client, settings.into()))
    }

    /// Reads from the journal. A part that is missing may just have been compacted away, so it
    /// counts as damage only if it stays missing from the newest head.
    async fn read<T>(
        &self,
        read: impl AsyncFn(&Journal, &NamespacedClient) -> Result<T, JournalError>,
    ) -> anyhow::Result<T> {
        let shelf = self.open().await?;
        let attempt = async || match Journal::open(&shelf).await? {
            Some(journal) => read(&journal, &shelf).await.map(Some),
            None => Ok(None),
        };
        let mut outcome = attempt().await;
        for _ in 0..4 {
            if matches!(outcome, Err(JournalError::Damaged(_))) {
                outcome = attempt().await;
            }
        }
        outcome?.with_context(|| self.no_journal())
    }

    fn no_journal(&self) -> String {
        format!(
            "namespace {} has no journal; if gpugate runs in another, name it with --gpugate-namespace",
            self.gpugate_namespace
        )
    }
}

/// Runs the `gpugate` command with this process's arguments.
pub fn run() -> ExitCode {
    // It fails only if a provider is already installed.
    let _ = crate::tls::provider().install_default();
    let outcome = match Cli::parse().command {
        Command::Check(options) => check::run(&options),
        Command::Audit(options) => block_on(audit::run(options)),
        Command::Why(options) => block_on(why::run(options)),
        Command::Ui(options) => block_on(ui::run(options)),
        Command::Completions { shell } => completions(shell),
        Command::Doctor(options) => block_on(doctor::run(options)),
        Command::Evidence(options) => block_on(evidence::run(options)),
        Command::Release(options) => block_on(release::run(options)),
        Command::Usage(options) => block_on(usage::run(options)),
        Command::Serve(options) => block_on(serve::run(options)),
    };
    let outcome = outcome.unwrap_or_else(|error| {
        output::error(format_args!("{error:#}"));
        Outcome::CouldNotRun
    });
    ExitCode::from(outcome as u8)
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gpugate", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(Outcome::Fine)
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Runtime::new()?.block_on(command)
}
