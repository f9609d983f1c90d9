//! A block of usage records. Each account and each priced flavor is written once for the whole block.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::convert::StoredAs;
use super::ledger::Account;
use crate::ledger::run::{UsageInterval, UsageRecord};
use crate::model::account::{self, Allocation};
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::money::Money;
use crate::model::time::Time;

#[derive(Default, Serialize, Deserialize)]
pub struct UsageBlock {
    accounts: Vec<Account>,
    /// Each flavor with its price.
    rates: Vec<(String, Option<Money>)>,
    rows: Vec<PackedRecord>,
}

/// The index of the account, the job, whether the record is estimated, and its intervals.
type PackedRecord = (usize, String, bool, Vec<PackedInterval>);

/// The index of the rate, the GPUs, the start in Unix seconds, and the length.
type PackedInterval = (usize, Gpus, i64, Seconds);

impl UsageBlock {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn extend(&mut self, records: &[UsageRecord]) {
        let (mut accounts, mut rates) = (Table::of(&mut self.accounts), Table::of(&mut self.rates));
        for record in records {
            let mut intervals = Vec::new();
            for UsageInterval { allocation, from, to } in &record.intervals {
                let rate = rates.index_of((allocation.flavor.clone(), allocation.price));
                intervals.push((rate, allocation.gpus, from.0, to.since(*from)));
            }
            let account = accounts.index_of(record.account.to_stored());
            self.rows.push((account, record.owner.clone(), record.is_estimated, intervals));
        }
    }

    /// Returns the time from the block's earliest start to its latest end.
    pub fn span(&self) -> Window {
        let intervals = || self.rows.iter().flat_map(|(.., intervals)| intervals);
        let start = intervals().map(|(_, _, from, _)| Time(*from)).min();
        let end = intervals().map(|(_, _, from, length)| Time(*from).plus(*length)).max();
        Window { start: start.unwrap_or_default(), end: end.unwrap_or_default() }
    }

    pub fn into_records(self) -> impl Iterator<Item = UsageRecord> {
        let accounts: Vec<Arc<account::Account>> = self
            .accounts
            .into_iter()
            .map(|stored| Arc::new(StoredAs::from_stored(stored)))
            .collect();
        self.rows.into_iter().filter_map(move |(account, owner, is_estimated, packed)| {
            let intervals = packed.into_iter().filter_map(|(rate, gpus, from, length)| {
                let (flavor, price) = self.rates.get(rate)?.clone();
                let allocation = Allocation { flavor, price, gpus };
                Some(UsageInterval { allocation, from: Time(from), to: Time(from).plus(length) })
            });
            let account = Arc::clone(accounts.get(account)?);
            Some(UsageRecord { account, owner, intervals: intervals.collect(), is_estimated })
        })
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
