//! A block of usage records. Each account and each priced flavor is written once for the whole block.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::convert::StoredAs;
use super::ledger::{Account, ClassTerms};
use crate::ledger::run::{Source, UsageInterval, UsageRecord};
use crate::ledger::unknown::UnknownKeys;
use crate::model::account::{self, Allocation};
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::money::Money;
use crate::model::time::Time;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct UsageBlock {
    accounts: Vec<Account>,
    /// Each flavor with its price.
    rates: Vec<(String, Option<Money>)>,
    /// The priority class of each rate that has one, by the rate's index.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    classes: BTreeMap<String, ClassTerms>,
    /// The records of runs. Format 2 added a list for each other source.
    rows: Vec<PackedRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lingering: Vec<PackedRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unqueued: Vec<PackedRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    excepted: Vec<PackedRecord>,
    #[serde(flatten)]
    unknown_keys: UnknownKeys,
}

/// The index of the account, the job, whether the record is estimated, and its intervals.
type PackedRecord = (usize, String, bool, Vec<PackedInterval>);

/// The index of the rate, the GPUs, the start in Unix seconds, and the length.
type PackedInterval = (usize, Gpus, i64, Seconds);

impl UsageBlock {
    pub fn len(&self) -> usize {
        self.lists().iter().map(|(_, rows)| rows.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn lists(&self) -> [(Source, &Vec<PackedRecord>); 4] {
        [
            (Source::Queued, &self.rows),
            (Source::Lingering, &self.lingering),
            (Source::Unqueued, &self.unqueued),
            (Source::Excepted, &self.excepted),
        ]
    }

    pub fn extend(&mut self, records: &[UsageRecord]) {
        let mut all_rates: Vec<_> = self
            .rates
            .drain(..)
            .enumerate()
            .map(|(index, rate)| (rate, self.classes.remove(&index.to_string())))
            .collect();
        let (mut accounts, mut rates) = (Table::of(&mut self.accounts), Table::of(&mut all_rates));
        for record in records {
            let mut intervals = Vec::new();
            for UsageInterval { allocation, from, to } in &record.intervals {
                let priced = (allocation.flavor.clone(), allocation.price);
                let rate = rates.index_of((priced, allocation.class.to_stored()));
                intervals.push((rate, allocation.gpus, from.0, to.since(*from)));
            }
            let account = accounts.index_of(record.account.to_stored());
            let rows = match record.source {
                Source::Queued => &mut self.rows,
                Source::Lingering => &mut self.lingering,
                Source::Unqueued => &mut self.unqueued,
                Source::Excepted => &mut self.excepted,
            };
            rows.push((account, record.owner.clone(), record.is_estimated, intervals));
        }
        for (index, (rate, class)) in all_rates.into_iter().enumerate() {
            self.rates.push(rate);
            self.classes.extend(class.map(|class| (index.to_string(), class)));
        }
    }

    /// Returns the time from the block's earliest start to its latest end.
    pub fn span(&self) -> Window {
        let rows = || self.lists().into_iter().flat_map(|(_, rows)| rows);
        let intervals = || rows().flat_map(|(.., intervals)| intervals);
        let start = intervals().map(|(_, _, from, _)| Time(*from)).min();
        let end = intervals().map(|(_, _, from, length)| Time(*from).plus(*length)).max();
        Window { start: start.unwrap_or_default(), end: end.unwrap_or_default() }
    }

    pub fn records(&self) -> impl Iterator<Item = UsageRecord> {
        let accounts = self.accounts.iter().cloned().map(StoredAs::from_stored);
        let accounts: Vec<Arc<account::Account>> = accounts.map(Arc::new).collect();
        let lists = self.lists().into_iter();
        let rows = lists.flat_map(|(source, rows)| rows.iter().map(move |row| (source, row)));
        rows.filter_map(move |(source, (account, owner, is_estimated, packed))| {
            let intervals = packed.iter().filter_map(|&(rate, gpus, from, length)| {
                let (flavor, price) = self.rates.get(rate)?.clone();
                let class = StoredAs::from_stored(self.classes.get(&rate.to_string()).cloned());
                let allocation = Allocation { flavor, price, gpus, class };
                Some(UsageInterval { allocation, from: Time(from), to: Time(from).plus(length) })
            });
            Some(UsageRecord {
                account: Arc::clone(accounts.get(*account)?),
                owner: owner.clone(),
                source,
                intervals: intervals.collect(),
                is_estimated: *is_estimated,
            })
        })
    }
}

impl StoredAs<UsageBlock> for Vec<UsageRecord> {
    fn to_stored(&self) -> UsageBlock {
        let mut block = UsageBlock::default();
        block.extend(self);
        block
    }

    fn from_stored(block: UsageBlock) -> Self {
        block.records().collect()
    }
}

/// One of a block's lists of distinct values, with an index into it.
struct Table<'a, T> {
    values: &'a mut Vec<T>,
    indexes: HashMap<T, usize>,
}

impl<'a, T: Clone + Eq + Hash> Table<'a, T> {
    fn of(values: &'a mut Vec<T>) -> Self {
        Self { indexes: values.iter().cloned().zip(0..).collect(), values }
    }

    /// Returns the value's index, and adds the value if it is new.
    fn index_of(&mut self, value: T) -> usize {
        *self.indexes.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() - 1
        })
    }
}
