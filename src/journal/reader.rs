//! Reading the journal, with every byte checked against the signed head.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::checkpoint::Checkpoint;
use super::store::{self, HEAD, Store};
use super::usage::Block;
use super::{JournalError, keys};
use crate::evidence::entry::{Body, Entry};
use crate::evidence::head::{Blob, Head};
use crate::evidence::signing::PublicKey;
use crate::ledger::book::Book;
use crate::ledger::report::Report;
use crate::ledger::run::Row;
use crate::model::calendar::Window;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::assess::Account;
use crate::policy::caps::Holder;

pub const HEAD_KEY: &str = "head.json";
pub const IN_USE_KEY: &str = "in-use.json.gz";

/// The journal as of one head.
pub struct Journal {
    pub head: Head,
    pub signed_head: Value,
    pub trusted: Vec<PublicKey>,
    pub book: Book,
    pub(super) checkpoint: Checkpoint,
    /// The entries since the checkpoint, as JSON Lines, and the runs that they ended.
    pub(super) tail: Vec<u8>,
    pub(super) rows: Vec<Row>,
}

/// The head, its signed form, and the ConfigMap's version.
pub(super) async fn read_head(
    store: &impl Store,
    trusted: &[PublicKey],
) -> Result<Option<(Head, Value, String)>, JournalError> {
    let Some(object) = store.get(HEAD).await? else {
        return match store.parts().await?.len() {
            0 => Ok(None),
            // Starting afresh would forget every charge.
            parts => Err(JournalError::Damaged(format!(
                "its head, ConfigMap {HEAD}, is missing, though {parts} parts remain"
            ))),
        };
    };
    let text = object
        .get("data")
        .and_then(|data| data.get(HEAD_KEY))
        .and_then(Value::as_str)
        .unwrap_or_default();
    let signed: Value = store::decode(text.as_bytes())?;
    let (head, key) =
        Head::open(&signed).map_err(|cause| JournalError::Damaged(format!("its head {cause}")))?;
    // The key may have been rotated since the caller read the list.
    if !trusted.contains(&key) && !keys::trusted(store).await?.contains(&key) {
        return Err(JournalError::Damaged(format!(
            "its head is signed by key {}, which ConfigMap {} does not list",
            key.id(),
            keys::PUBLIC
        )));
    }
    Ok(Some((head, signed, store::version_of(&object).unwrap_or_default().to_owned())))
}

/// The GPUs in use. While an elastic job runs, the leader keeps them beside the head, so that a
/// replica with no book can judge its growth.
pub async fn in_use(store: &impl Store) -> Result<Vec<(Holder, Gpus)>, JournalError> {
    match store.get(HEAD).await?.and_then(|head| store::binary(&head, IN_USE_KEY)) {
        Some(compressed) => store::decode(&store::expand(&compressed)?),
        None => Ok(Vec::new()),
    }
}

impl Journal {
    /// None if no gpugate has led here yet.
    pub async fn open(store: &impl Store) -> Result<Option<Self>, JournalError> {
        let trusted = keys::trusted(store).await?;
        match read_head(store, &trusted).await? {
            Some((head, signed, _)) => {
                Self::load(store, head, signed, keys::trusted(store).await?).await.map(Some)
            }
            None => Ok(None),
        }
    }

    pub(super) async fn load(
        store: &impl Store,
        head: Head,
        signed_head: Value,
        trusted: Vec<PublicKey>,
    ) -> Result<Self, JournalError> {
        let mut checkpoint: Checkpoint = match &head.checkpoint {
            Some(blob) => store::decode(&store::expand(&store::fetch(store, blob).await?)?)?,
            None => Checkpoint::default(),
        };
        let (mut book, mut rows) = (std::mem::take(&mut checkpoint.book), Vec::new());
        let tail = store::expand_all(&fetch_all(store, head.segments.clone()).await?)?;
        for line in tail.split_inclusive(|byte| *byte == b'\n') {
            match store::decode::<Entry>(line)?.body {
                Body::Ledger(event) => rows.extend(book.apply(&event)),
                Body::Policy { digest, .. } => drop(checkpoint.policies.insert(digest)),
                Body::Decision(_) => {}
            }
        }
        Ok(Self { head, signed_head, trusted, book, checkpoint, tail, rows })
    }

    /// Every entry that has not expired, then the head: batches of JSON Lines, unpacked one at a time.
    pub async fn export<S: Store>(
        &self,
        store: &S,
    ) -> Result<impl Iterator<Item = Result<Vec<u8>, JournalError>> + use<S>, JournalError> {
        let archives = fetch_all(
            store,
            self.checkpoint.archives.iter().map(|archive| archive.blob.clone()).collect(),
        )
        .await?;
        let rest = [&self.tail, self.signed_head.to_string().as_bytes(), b"\n"].concat();
        Ok(archives.into_iter().map(|archive| store::expand(&archive)).chain([Ok(rest)]))
    }

    /// The rows of ended runs. Only blocks that lie outside `from..to` altogether are left out.
    pub async fn usage(
        &self,
        store: &impl Store,
        from: Time,
        to: Time,
        mut take: impl FnMut(Row),
    ) -> Result<(), JournalError> {
        let blocks =
            self.checkpoint.usage.iter().filter(|block| block.to > from && block.from < to);
        for compressed in fetch_all(store, blocks.map(|block| block.blob.clone()).collect()).await?
        {
            store::decode::<Block>(&store::expand(&compressed)?)?.into_rows().for_each(&mut take);
        }
        self.rows.iter().cloned().for_each(take);
        Ok(())
    }

    /// Adds the runs that `keep` takes, ended or not.
    pub async fn report(
        &self,
        store: &impl Store,
        report: &mut Report,
        keep: impl Fn(&Account) -> bool,
        now: Time,
    ) -> Result<(), JournalError> {
        let Window { start, end } = report.window;
        self.usage(store, start, end, |row| {
            if keep(&row.account) {
                report.add(&row, false)
            }
        })
        .await?;
        for run in self.book.runs().filter(|run| keep(&run.account)) {
            report.add(&run.row(run.latest_end(now), false), true);
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.blobs().map(|blob| blob.bytes).sum()
    }

    pub(super) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.head.checkpoint.iter().chain(&self.head.segments).chain(self.checkpoint.blobs())
    }
}

async fn fetch_all(store: &impl Store, blobs: Vec<Blob>) -> Result<Vec<Vec<u8>>, JournalError> {
    stream::iter(blobs)
        .map(|blob| async move { store::fetch(store, &blob).await })
        .buffered(8)
        .try_collect()
        .await
}
