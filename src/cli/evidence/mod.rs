//! `gpugate evidence`: listing, verifying and replaying the check's decisions.

mod browse;
mod verify;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::{Args, Subcommand};

use super::output::{self, Format};
use super::{ExitStatus, JournalArgs};
use crate::archive::Bucket;
use crate::views::decisions::{self, JournalExport, SigningKeys};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    journal: JournalArgs,
    #[arg(short, long, value_enum, default_value = "text", global = true)]
    output: Format,
}

#[derive(Subcommand)]
enum Command {
    /// List decisions, oldest first
    List(browse::ListOptions),
    /// Show one decision. With -o json, show all of its inputs too
    Show {
        /// The decision's id, or the start of it
        id: String,
        /// Read an export, not the cluster
        #[arg(short, long)]
        file: Option<PathBuf>,
    },
    /// Print the whole journal as JSON Lines
    Export,
    /// Verify that the journal is complete, in order and signed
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

/// Opens the export in `file`, the archive, or else the cluster's journal.
async fn open(file: Option<&Path>, journal: &JournalArgs) -> anyhow::Result<JournalExport> {
    ensure!(file.is_none() || journal.archive.is_none(), "name a file or --archive, and not both");
    match (file, journal.open_archive().await?) {
        (Some(path), _) => JournalExport::from_file(path),
        (None, Some(archive)) => Ok(JournalExport::from_archive(archive)),
        (None, None) => JournalExport::from_cluster(&journal.installation.open().await?).await,
    }
}

pub async fn run(options: Options) -> anyhow::Result<ExitStatus> {
    let (journal, format) = (&options.journal, options.output);
    match options.command {
        Command::List(filter) => {
            browse::list(open(filter.file.as_deref(), journal).await?, filter, format)
        }
        Command::Show { id, file } => {
            browse::show(open(file.as_deref(), journal).await?, &id, format)
        }
        Command::Export => {
            for batch in open(None, journal).await?.batches {
                output::print(&String::from_utf8_lossy(&batch?))?;
            }
            Ok(ExitStatus::Success)
        }
        Command::Verify { file, key, head } => {
            let verification = match &journal.archive {
                Some(url) if file.is_none() => {
                    decisions::verify_archive(Bucket::open(url)?, key.as_deref(), head).await?
                }
                None if file.is_none() => {
                    let cluster = journal.installation.open().await?;
                    decisions::verify_cluster(&cluster, key.as_deref(), head).await?
                }
                _ => decisions::verify(open(file.as_deref(), journal).await, key.as_deref(), head)?,
            };
            verify::print(&verification, format)
        }
        Command::Replay { file, policy } => {
            verify::replay(open(file.as_deref(), journal).await?, &policy, format)
        }
        Command::Keys => {
            let keys = match journal.open_archive().await? {
                Some(archive) => SigningKeys::of(&archive.keys()),
                None => SigningKeys::read(&journal.installation.open().await?).await?,
            };
            match format {
                Format::Text => output::print(
                    &keys.keys.iter().map(|key| key.pem.as_str()).collect::<String>(),
                )?,
                Format::Json => output::print_json(&keys)?,
            }
            Ok(ExitStatus::Success)
        }
    }
}
