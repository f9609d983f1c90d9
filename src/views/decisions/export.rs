//! The journal as JSON Lines, from the cluster, an archive or a file.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::Context;
use serde::Deserialize;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::archive::Archive;
use crate::cluster::client::NamespacedClient;
use crate::evidence::stored::Entry;
use crate::evidence::stored::PublicKey;
use crate::evidence::verify::Breach;
use crate::manifest;
use crate::views::installation;

pub struct JournalExport {
    /// The text, in batches of whole lines.
    pub batches: Box<dyn Iterator<Item = anyhow::Result<Vec<u8>>>>,
    /// The keys that the cluster lists as trusted. It is None for a file and an archive.
    pub(super) trusted_keys: Option<Vec<PublicKey>>,
}

impl JournalExport {
    pub async fn from_cluster(cluster: &NamespacedClient) -> anyhow::Result<Self> {
        let (batches, trusted) = installation::read_journal(cluster, async |journal| {
            Ok((journal.export(cluster).await?, journal.trusted.clone()))
        })
        .await?;
        Ok(Self { batches: Box::new(batches.map(|batch| Ok(batch?))), trusted_keys: Some(trusted) })
    }

    /// Each piece is read when the iterator reaches it, which blocks the thread.
    pub fn from_archive(archive: Archive) -> Self {
        let mut unread = Some(archive);
        let batches = std::iter::from_fn(move || {
            let archive = unread.as_mut()?;
            match block_in_place(|| Handle::current().block_on(archive.next_lines())) {
                Ok(None) => unread.take()?.head_line().map(Ok),
                read => read.map_err(anyhow::Error::from).transpose(),
            }
        });
        Self { batches: Box::new(batches), trusted_keys: None }
    }

    /// The path `-` is standard input.
    pub fn from_file(path: &Path) -> anyhow::Result<Self> {
        let mut reader: Box<dyn BufRead> = match path.to_str() {
            Some("-") => Box::new(io::stdin().lock()),
            _ => Box::new(BufReader::new(
                File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
            )),
        };
        // PowerShell's `>` writes UTF-16, which cannot be cut into lines byte by byte.
        if matches!(
            reader.fill_buf()?,
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0xef, 0xbb, 0xbf, ..]
        ) {
            let mut bytes = Vec::new();
            reader.read_to_end(&mut bytes)?;
            reader =
                Box::new(io::Cursor::new(manifest::decode(&bytes).map_err(anyhow::Error::msg)?));
        }
        let lines = reader.split(b'\n').map(|line| Ok([line?, b"\n".to_vec()].concat()));
        Ok(Self { batches: Box::new(lines), trusted_keys: None })
    }

    /// Calls `take` with each JSON value and the number of the line that it starts on. A value may
    /// span several lines, as `jq` prints them.
    pub fn for_each_value(
        self,
        mut take: impl FnMut(usize, Value) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut pending, mut starts_on, mut number) = (Vec::new(), 1, 0);
        for batch in self.batches {
            for line in batch?.split_inclusive(|byte| *byte == b'\n') {
                number += 1;
                if pending.trim_ascii().is_empty() {
                    (starts_on, pending) = (number, Vec::new());
                }
                pending.extend_from_slice(line);
                // A value that spans lines can only end at a brace in the first column.
                if number > starts_on && !line.starts_with(b"}") && !line.starts_with(b"{") {
                    continue;
                }
                match serde_json::from_slice(&pending) {
                    Ok(value) => {
                        pending.clear();
                        take(starts_on, value)?;
                    }
                    Err(error) if error.is_eof() => {}
                    Err(error) => return Err(not_json(starts_on, &error).into()),
                }
            }
        }
        match serde_json::from_slice(&pending) {
            _ if pending.trim_ascii().is_empty() => Ok(()),
            Ok(value) => take(starts_on, value),
            Err(error) => Err(not_json(starts_on, &error).into()),
        }
    }

    /// Calls `take` with each entry and the JSON that it was read from. The head is skipped.
    pub fn for_each_entry(
        self,
        mut take: impl FnMut(Entry, Value) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.for_each_value(|line, value| {
            if value.get("type").is_some_and(|kind| kind == "head") {
                return Ok(());
            }
            take(
                Entry::deserialize(&value)
                    .with_context(|| format!("line {line} is not a journal entry"))?,
                value,
            )
        })
    }
}

fn not_json(line: usize, error: &serde_json::Error) -> Breach {
    let cause = error.to_string();
    Breach {
        line,
        cause: format!("this is not JSON: {}", cause.split(" at line ").next().unwrap_or_default()),
    }
}
