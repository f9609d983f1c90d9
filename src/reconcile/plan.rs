//! What one pass of the reconciler wants done.

use std::sync::Arc;

use super::annotation::DecisionAnnotation;
use super::decision::DecisionInputs;
use super::write::WorkloadWrite;
use crate::ledger::event::LedgerEvent;
use crate::ledger::run::UsageRecord;
use crate::limits::published::Published;
use crate::metering::lookup::Lookup;
use crate::model::facts::MissingFact;
use crate::model::time::Time;
use crate::model::workload::{Owner, Workload};
use crate::policy::compile::Policy;
use crate::policy::demand::Demand;

/// The controller must store the `records` in the journal before it makes any of the `writes`.
#[derive(Default)]
pub struct Plan {
    pub records: Vec<JournalRecord>,
    /// The usage that the records complete.
    pub usage: Vec<UsageRecord>,
    /// What to keep beside the journal's head from now on, if that has changed.
    pub published: Option<Published>,
    pub writes: Vec<WorkloadWrite>,
    /// What has to be read before some pods can be metered.
    pub pod_lookups: Vec<Lookup>,
    /// Jobs to read, with the `namespace/name` of their Workload. Only a pod group has several.
    pub owners_to_read: Vec<(String, Vec<Owner>)>,
    /// Jobs to take our gate off if they have it, with the `namespace/name` of their Workload.
    pub stray_gates: Vec<(String, Owner)>,
    /// Objects that the snapshot lacks, to be read from the API server.
    pub missing_facts: Vec<MissingFact>,
    /// A budget needs the usage of the runs that ended since this time. Nothing is decided until
    /// that has been loaded.
    pub history_needed_from: Option<Time>,
}

/// Something that becomes an entry of the journal.
pub enum JournalRecord {
    Event(LedgerEvent),
    Decision(Box<DecisionRecord>),
}

/// One decision, with all that is needed to sign, log and replay it.
pub struct DecisionRecord {
    /// The Workload's `namespace/name`.
    pub key: String,
    pub annotation: DecisionAnnotation,
    pub inputs: DecisionInputs,
    pub demand: Demand,
    /// The policies that matched.
    pub policies: Vec<Arc<Policy>>,
    /// The names of the exceptions that waived a finding.
    pub exceptions_used: Vec<String>,
}

/// The result of reading one of a plan's `owners_to_read`.
pub enum OwnerRead {
    Found(Box<Workload>),
    Gone,
    Forbidden,
    Failed,
}

impl Plan {
    pub fn decisions(&self) -> impl Iterator<Item = &DecisionRecord> {
        self.records.iter().filter_map(|record| match record {
            JournalRecord::Decision(decision) => Some(&**decision),
            JournalRecord::Event(_) => None,
        })
    }
}
