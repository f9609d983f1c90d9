//! Appending to the journal and compacting it.
//!
//! After any error the writer must be dropped, because it cannot know whether its write was stored.
//! A new writer reads the journal again.

use std::collections::HashSet;

use futures::{StreamExt, stream};
use serde_json::Value;

use super::checkpoint::StillNeeded;
use super::error::JournalError;
use super::reader::{self, Journal};
use super::store::{HeadContent, PublishedContent, Store};
use super::{blobs, codec, keys};
use crate::evidence::chain;
use crate::evidence::head::SECOND_FORMAT;
use crate::evidence::signing::Signer;
use crate::evidence::stored::{Checkpoint, GpusInUse, Head, ReplacementLimits, StoredAs};
use crate::ledger::event::LedgerEvent;
use crate::ledger::state::LedgerState;
use crate::limits::published::Published;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::settings::Retention;
use crate::reconcile::plan::{JournalRecord, Plan};

/// After this many appends, their segments are merged into one or compacted into a checkpoint.
const MAX_SEGMENTS: usize = 64;
/// A checkpoint rewrites every open run, so it is worth writing only once the entries since the last
/// one take about as much space as those runs.
const TAIL_BYTES_PER_RUN: usize = 1 << 10;
/// A restart reads this many bytes of entries at most, beside the checkpoint.
const MAX_TAIL_BYTES: usize = 8 << 20;
/// Compaction is what expires old evidence, so it also runs on a quiet cluster.
const COMPACT_EVERY: Seconds = Seconds(86_400);

/// The leader's handle on the journal for one term.
pub struct Writer<S> {
    pub store: S,
    pub signer: Signer,
    pub journal: Journal,
    /// The head's version in the store. A write fails if the head is no longer at this version.
    version: Option<String>,
    /// What each write stores beside the head.
    published: PublishedContent,
    merged: Merged,
}

/// The start of the tail that has been merged already, and is not merged again.
#[derive(Default)]
struct Merged {
    segments: usize,
    bytes: usize,
}

impl<S: Store> Writer<S> {
    /// Reads the journal, starts a new term, and returns the ledger's state. After this no earlier
    /// leader can write, even one that believes it still holds the lease.
    pub async fn take_over(
        store: S,
        signer: Signer,
        currency: &str,
    ) -> Result<(Self, LedgerState), JournalError> {
        let trusted = keys::publish(&store, &signer.public_key()).await?;
        let (head, signed, published, version) = match reader::read_head(&store, &trusted).await? {
            Some(it) => (it.head, it.signed, it.published, Some(it.version)),
            None => (Head::empty(currency), Value::Null, PublishedContent::default(), None),
        };
        if head.currency != currency && head.tip.last > 0 {
            return Err(JournalError::Damaged(format!(
                "its amounts are in {}, and the setting `currency` is {currency}",
                head.currency
            )));
        }
        let mut journal = Journal::load(&store, head, signed, trusted).await?;
        let ledger = std::mem::take(&mut journal.ledger);
        let head = Head {
            term: journal.head.term + 1,
            currency: currency.to_owned(),
            ..journal.head.clone()
        };
        let mut writer =
            Self { store, signer, journal, version, published, merged: Merged::default() };
        writer.commit(head).await?;
        writer.delete_unused_parts().await;
        Ok((writer, ledger))
    }

    /// Makes the plan's records durable and publishes its figures, with one write for all of that.
    pub async fn append(&mut self, plan: &Plan, now: Time) -> Result<(), JournalError> {
        let Plan { records, usage, .. } = plan;
        let mut head = self.journal.head.clone();
        let published = plan.published.as_ref().map(encode_published).transpose()?;
        let changed = published.filter(|published| *published != self.published);
        let has_changed = changed.is_some();
        self.published = changed.unwrap_or_else(|| std::mem::take(&mut self.published));
        if records.is_empty() {
            return if has_changed { self.commit(head).await } else { Ok(()) };
        }
        // The first release knows neither these two events nor the code of a house rule.
        let needs_second_format = |record: &JournalRecord| match record {
            JournalRecord::Event(event) => {
                matches!(event, LedgerEvent::SettlePods(_) | LedgerEvent::Adjust(_))
            }
            JournalRecord::Decision(record) => record.annotation.decision.rule.is_some(),
        };
        if records.iter().any(needs_second_format) {
            head.format = SECOND_FORMAT;
        }
        let policies = &mut self.journal.checkpoint.policies;
        let bodies =
            records.iter().flat_map(|record| chain::bodies(record, &head.currency, policies));
        let lines = chain::extend(&mut head.tip, bodies, now, &self.signer);
        head.segments
            .push(blobs::write(&self.store, "segment", head.term, &codec::compress(&lines)).await?);
        self.commit(head).await?;
        self.journal.tail.extend(lines);
        self.journal.tail_usage.extend_from_slice(usage);
        Ok(())
    }

    /// Whether it is time to call [`Self::shorten`].
    pub fn is_due(&self, now: Time) -> bool {
        self.journal.head.segments.len() - self.merged.segments >= MAX_SEGMENTS
            || self.needs_checkpoint(now)
    }

    fn needs_checkpoint(&self, now: Time) -> bool {
        let Journal { head, tail, checkpoint, .. } = &self.journal;
        match head.checkpoint {
            Some(_) => tail.len() >= MAX_TAIL_BYTES || now.since(checkpoint.time) >= COMPACT_EVERY,
            None => head.tip.last > 0,
        }
    }

    /// Shortens the head's list of segments, by a checkpoint or by merging the newest segments. The
    /// choice keeps the cost per entry from growing with the number of open runs.
    pub async fn shorten(
        &mut self,
        ledger: &LedgerState,
        retention: &Retention,
        needed: StillNeeded,
        now: Time,
    ) -> Result<(), JournalError> {
        let Journal { head, tail, .. } = &self.journal;
        let open = ledger.runs().count() + ledger.pod_uses().count();
        if self.needs_checkpoint(now) || tail.len() >= open * TAIL_BYTES_PER_RUN {
            return self.compact(ledger, retention, needed, now).await;
        }
        let (mut head, lines) = (head.clone(), tail.get(self.merged.bytes..).unwrap_or_default());
        head.segments.truncate(self.merged.segments);
        head.segments
            .push(blobs::write(&self.store, "segment", head.term, &codec::compress(lines)).await?);
        self.merged = Merged { segments: head.segments.len(), bytes: tail.len() };
        self.commit(head).await?;
        self.delete_unused_parts().await;
        Ok(())
    }

    /// Replaces the segments with a checkpoint and its blocks, and expires old data.
    pub(super) async fn compact(
        &mut self,
        ledger: &LedgerState,
        retention: &Retention,
        needed: StillNeeded,
        now: Time,
    ) -> Result<(), JournalError> {
        let mut head = self.journal.head.clone();
        let mut checkpoint =
            Checkpoint { time: now, ledger: ledger.to_stored(), ..self.journal.checkpoint.clone() };
        checkpoint.add_evidence(&self.store, &head, &self.journal.tail).await?;
        checkpoint.add_usage(&self.store, &head, &self.journal.tail_usage).await?;
        head.first += checkpoint.expire(retention, needed, head.first, &ledger.adjustments);
        let compressed = codec::encode(&checkpoint)?;
        head.checkpoint =
            Some(blobs::write(&self.store, "checkpoint", head.term, &compressed).await?);
        head.segments.clear();
        self.commit(head).await?;
        self.journal.checkpoint = Checkpoint { ledger: Default::default(), ..checkpoint };
        (self.journal.tail, self.journal.tail_usage, self.merged) = Default::default();
        self.delete_unused_parts().await;
        Ok(())
    }

    /// Signs and stores a new head. The blobs that it names count as written from here on.
    async fn commit(&mut self, head: Head) -> Result<(), JournalError> {
        let signed = head.signed(&self.signer);
        let content = HeadContent { signed: signed.to_string(), published: self.published.clone() };
        self.version = match self.store.write_head(content, self.version.as_deref()).await {
            Ok(version) => Some(version),
            Err(error) if error.has_code(409) || error.has_code(404) => {
                return Err(JournalError::Fenced);
            }
            Err(error) => return Err(error.into()),
        };

        if head.tip != self.journal.head.tip {
            // Logs are kept outside the cluster, so this line can show that the journal was truncated.
            tracing::info!(entry = head.tip.last, hash = head.tip.hash, "journal head");
        }
        (self.journal.head, self.journal.signed_head) = (head, signed);
        Ok(())
    }

    /// Deletes the parts that the head does not name. Parts of a later term are kept, because a newer
    /// leader may be about to name them. A delete that fails is tried again on the next call.
    async fn delete_unused_parts(&self) {
        let named: HashSet<String> = self.journal.blobs().flat_map(blobs::part_names).collect();
        let is_unused = |part: &String| {
            !named.contains(part)
                && blobs::term_of(part).is_some_and(|term| term <= self.journal.head.term)
        };
        let unused: Vec<String> = self
            .store
            .list_parts()
            .await
            .unwrap_or_default()
            .into_iter()
            .filter(is_unused)
            .collect();
        stream::iter(unused)
            .for_each_concurrent(8, |part| async move {
                if let Err(error) = self.store.delete_part(&part).await {
                    tracing::warn!(part, %error, "cannot delete an unused part of the journal");
                }
            })
            .await;
    }
}

fn encode_published(published: &Published) -> Result<PublishedContent, JournalError> {
    let in_use: GpusInUse = published.in_use.to_stored();
    let replacement_limits: ReplacementLimits = published.replacement_limits.to_stored();
    Ok(PublishedContent {
        in_use: (!in_use.is_empty()).then(|| codec::encode(&in_use)).transpose()?,
        replacement_limits: (published.replacement_limits != Default::default())
            .then(|| codec::encode(&replacement_limits))
            .transpose()?,
    })
}
