//! Appending and compacting. After any error the writer is dropped, and a new one reads what is true.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::checkpoint::Checkpoint;
use super::reader::{self, HEAD_KEY, IN_USE_KEY, Journal};
use super::store::{self, HEAD, Store};
use super::{JournalError, keys};
use crate::evidence::entry;
use crate::evidence::head::Head;
use crate::evidence::signing::Signer;
use crate::ledger::book::Book;
use crate::ledger::desk::Record;
use crate::ledger::run::Row;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::settings::Retention;

/// After this many appends, their segments are joined into one or folded into a checkpoint.
const MOST_SEGMENTS: usize = 64;
/// A checkpoint holds every open run, so it waits until the entries outweigh them.
const TAIL_FOR_EACH_RUN: usize = 1 << 10;
/// A restart reads this many bytes of entries at most, beside the checkpoint.
const MOST_TAIL: usize = 8 << 20;
/// So that evidence expires on a quiet cluster too.
const COMPACT_EVERY: Seconds = Seconds(86_400);

pub struct Writer<S> {
    pub store: S,
    pub signer: Signer,
    pub journal: Journal,
    /// The head's resourceVersion, which each write must still find.
    version: Option<String>,
    /// How many of the segments, and of the tail's bytes, have been joined.
    joined: (usize, usize),
}

impl<S: Store> Writer<S> {
    /// Reads the journal and starts a new term, and returns the book. From here on no earlier leader
    /// can write, whatever it believes about the lease.
    pub async fn take_over(
        store: S,
        signer: Signer,
        currency: &str,
    ) -> Result<(Self, Book), JournalError> {
        let trusted = keys::publish(&store, &signer.public_key()).await?;
        let (head, signed, version) = match reader::read_head(&store, &trusted).await? {
            Some((head, signed, version)) => (head, signed, Some(version)),
            None => (Head::empty(currency), Value::Null, None),
        };
        if head.currency != currency && head.tip.last > 0 {
            return Err(JournalError::Damaged(format!(
                "its amounts are in {}, and the setting `currency` is {currency}",
                head.currency
            )));
        }
        let mut journal = Journal::load(&store, head, signed, trusted).await?;
        let book = std::mem::take(&mut journal.book);
        let head = Head {
            term: journal.head.term + 1,
            currency: currency.to_owned(),
            ..journal.head.clone()
        };
        let mut writer = Self { store, signer, journal, version, joined: (0, 0) };
        writer.commit(head, &book).await?;
        writer.sweep().await;
        Ok((writer, book))
    }

    /// Makes the records durable, with one write for all of them. `book` has them applied already.
    pub async fn append(
        &mut self,
        records: &[Record],
        rows: &[Row],
        book: &Book,
        now: Time,
    ) -> Result<(), JournalError> {
        let mut head = self.journal.head.clone();
        let bodies = entry::bodies(records, &head.currency, &mut self.journal.checkpoint.policies);
        let lines = head.tip.extend(bodies, now, &self.signer);
        head.segments
            .push(store::store(&self.store, "segment", head.term, &store::compress(&lines)).await?);
        self.commit(head, book).await?;
        self.journal.tail.extend(lines);
        self.journal.rows.extend_from_slice(rows);
        Ok(())
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.journal.head.segments.len() - self.joined.0 >= MOST_SEGMENTS
            || self.needs_checkpoint(now)
    }

    fn needs_checkpoint(&self, now: Time) -> bool {
        let Journal { head, tail, checkpoint, .. } = &self.journal;
        match head.checkpoint {
            Some(_) => tail.len() >= MOST_TAIL || now.since(checkpoint.time) >= COMPACT_EVERY,
            None => head.tip.last > 0,
        }
    }

    /// Keeps the head short, at a cost for each entry that does not grow with the book.
    pub async fn shorten(
        &mut self,
        book: &Book,
        retention: &Retention,
        now: Time,
    ) -> Result<(), JournalError> {
        let Journal { head, tail, .. } = &self.journal;
        if self.needs_checkpoint(now) || tail.len() >= book.runs().count() * TAIL_FOR_EACH_RUN {
            return self.compact(book, retention, now).await;
        }
        let (mut head, lines) = (head.clone(), tail.get(self.joined.1..).unwrap_or_default());
        head.segments.truncate(self.joined.0);
        head.segments
            .push(store::store(&self.store, "segment", head.term, &store::compress(lines)).await?);
        self.joined = (head.segments.len(), tail.len());
        self.commit(head, book).await?;
        self.sweep().await;
        Ok(())
    }

    /// Folds the segments into a checkpoint, an archive and usage rows, and lets old data expire.
    pub(super) async fn compact(
        &mut self,
        book: &Book,
        retention: &Retention,
        now: Time,
    ) -> Result<(), JournalError> {
        let mut head = self.journal.head.clone();
        let mut checkpoint =
            Checkpoint { time: now, book: book.clone(), ..self.journal.checkpoint.clone() };
        checkpoint.archive(&self.store, &head, &self.journal.tail).await?;
        checkpoint.file_rows(&self.store, &head, &self.journal.rows).await?;
        head.first += checkpoint.expire(retention);
        let compressed = store::encode(&checkpoint)?;
        head.checkpoint =
            Some(store::store(&self.store, "checkpoint", head.term, &compressed).await?);
        head.segments.clear();
        self.commit(head, book).await?;
        self.journal.checkpoint = Checkpoint { book: Book::default(), ..checkpoint };
        (self.journal.tail, self.journal.rows, self.joined) = Default::default();
        self.sweep().await;
        Ok(())
    }

    async fn commit(&mut self, head: Head, book: &Book) -> Result<(), JournalError> {
        let signed = head.signed(&self.signer);
        let in_use = book.runs().any(|run| run.is_elastic).then(|| {
            let all = json!(book.in_use().into_iter().collect::<Vec<_>>()).to_string();
            BASE64_STANDARD.encode(store::compress(all.as_bytes()))
        });
        let content = json!({
            "data": {HEAD_KEY: signed.to_string()},
            "binaryData": {IN_USE_KEY: in_use},
        });
        let stored = match self
            .store
            .put(store::config_map(HEAD, "head", self.version.as_deref(), &content))
            .await
        {
            Ok(stored) => stored,
            Err(error) if error.has_code(409) || error.has_code(404) => {
                return Err(JournalError::Fenced);
            }
            Err(error) => return Err(error.into()),
        };
        self.version = store::version_of(&stored).map(str::to_owned);
        if head.tip != self.journal.head.tip {
            // A copy of this line, kept elsewhere, shows if the tail is ever cut off.
            tracing::info!(entry = head.tip.last, hash = head.tip.hash, "journal head");
        }
        (self.journal.head, self.journal.signed_head) = (head, signed);
        Ok(())
    }

    /// Deletes the parts that the head does not name. Those of a later term are a newer leader's,
    /// and may be about to be named. What cannot be deleted now is found again next time.
    async fn sweep(&self) {
        let named: HashSet<String> = self.journal.blobs().flat_map(store::part_names).collect();
        let is_spent = |part: &String| {
            !named.contains(part)
                && store::term_of(part).is_some_and(|term| term <= self.journal.head.term)
        };
        let spent: Vec<String> =
            self.store.parts().await.unwrap_or_default().into_iter().filter(is_spent).collect();
        stream::iter(spent)
            .for_each_concurrent(8, |part| async move {
                if let Err(error) = self.store.remove(&part).await {
                    tracing::warn!(part, %error, "cannot delete a spent part of the journal");
                }
            })
            .await;
    }
}
