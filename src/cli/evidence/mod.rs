//! `gpugate evidence`: reading and proving the check's decisions.

mod browse;
mod prove;

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use super::output::{self, Format};
use super::{Home, Outcome};
use crate::journal::keys;
use crate::views::decisions::export::Source;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    home: Home,
    #[arg(short, long, value_enum, default_value = "text", global = true)]
    output: Format,
}

#[derive(Subcommand)]
enum Command {
    /// List decisions, oldest first
    List(browse::Filter),
    /// Show one decision with all that it rested on
    Show {
        /// The decision's id, or the start of it
        id: String,
        /// Read an export, not the cluster
        #[arg(short, long)]
        file: Option<PathBuf>,
    },
    /// Print the whole journal as JSON Lines
    Export,
    /// Prove that the journal is whole, in order and signed
    Verify {
        /// An export, an envelope, or - for standard input. Without it, the cluster's journal
        file: Option<PathBuf>,
        /// Accept only signatures by the public keys in this PEM file
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// Require an entry with this hash, as a "journal head" log line gave it
        #[arg(long, value_name = "HASH")]
        head: Option<String>,
    },
    /// Make each decision again from its recorded inputs
    Replay {
        /// An export, or - for standard input. Without it, the cluster's journal
        file: Option<PathBuf>,
        /// Try these policies, each in place of the one with its name. May be repeated
        #[arg(short, long, value_name = "PATH")]
        policy: Vec<PathBuf>,
    },
    /// Print every public key that has signed the journal, as PEM
    Keys,
}

async fn open(file: Option<&Path>, home: &Home) -> anyhow::Result<Source> {
    match file {
        Some(path) => Source::from_file(path),
        None => Source::from_cluster(&home.open().await?).await,
    }
}

pub async fn run(options: Options) -> anyhow::Result<Outcome> {
    let (home, format) = (&options.home, options.output);
    match options.command {
        Command::List(filter) => {
            browse::list(open(filter.file.as_deref(), home).await?, &filter, format)
        }
        Command::Show { id, file } => browse::show(open(file.as_deref(), home).await?, &id, format),
        Command::Export => {
            for batch in open(None, home).await?.batches {
                output::print(&String::from_utf8_lossy(&batch?))?;
            }
            Ok(Outcome::Fine)
        }
        Command::Verify { file, key, head } => {
            prove::verify(open(file.as_deref(), home).await, key.as_deref(), head, format)
        }
        Command::Replay { file, policy } => {
            prove::replay(open(file.as_deref(), home).await?, &policy, format)
        }
        Command::Keys => {
            let cluster = home.open().await?;
            let keys = keys::trusted(&cluster).await?;
            anyhow::ensure!(
                !keys.is_empty(),
                crate::views::installation::no_journal_message(&cluster)
            );
            match format {
                Format::Text => {
                    output::print(&keys.iter().map(|key| key.pem()).collect::<String>())?
                }
                Format::Json => {
                    let keys: Vec<_> = keys
                        .iter()
                        .map(|key| serde_json::json!({"id": key.id(), "pem": key.pem()}))
                        .collect();
                    output::print_json(&serde_json::json!({"keys": keys}))?;
                }
            }
            Ok(Outcome::Fine)
        }
    }
}
