//! Usage rows, packed: each account and each priced flavor is written once for a whole block.

use std::collections::HashMap;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

use crate::ledger::run::{Row, Stretch};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::money::Money;
use crate::model::time::Time;
use crate::policy::assess::{Account, Share};

#[derive(Default, Serialize, Deserialize)]
pub struct Block {
    accounts: Vec<Account>,
    rates: Vec<(String, Option<Money>)>,
    /// Account, owner, whether it is estimated, and the stretches.
    rows: Vec<(usize, String, bool, Vec<Packed>)>,
}

/// Rate, GPUs, start, and length.
type Packed = (usize, Gpus, i64, Seconds);

impl Block {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn extend(&mut self, rows: &[Row]) {
        let (mut accounts, mut rates) = (index(&self.accounts), index(&self.rates));
        for row in rows {
            let stretches = row.stretches.iter().map(|Stretch { share, from, to }| {
                (
                    place(&mut rates, &mut self.rates, &(share.flavor.clone(), share.price)),
                    share.gpus,
                    from.0,
                    to.since(*from),
                )
            });
            let stretches = stretches.collect();
            self.rows.push((
                place(&mut accounts, &mut self.accounts, &row.account),
                row.owner.clone(),
                row.is_estimated,
                stretches,
            ));
        }
    }

    /// From its earliest start to its latest end.
    pub fn span(&self) -> (Time, Time) {
        let stretches = || self.rows.iter().flat_map(|row| &row.3);
        let from = stretches().map(|(_, _, from, _)| Time(*from)).min();
        let to = stretches().map(|(_, _, from, length)| Time(*from).plus(*length)).max();
        (from.unwrap_or_default(), to.unwrap_or_default())
    }

    pub fn into_rows(self) -> impl Iterator<Item = Row> {
        let accounts: Vec<std::sync::Arc<Account>> =
            self.accounts.into_iter().map(Into::into).collect();
        self.rows.into_iter().filter_map(move |(account, owner, is_estimated, packed)| {
            let stretches = packed.into_iter().filter_map(|(rate, gpus, from, length)| {
                let (flavor, price) = self.rates.get(rate)?.clone();
                Some(Stretch {
                    share: Share { flavor, price, gpus },
                    from: Time(from),
                    to: Time(from).plus(length),
                })
            });
            Some(Row {
                account: accounts.get(account)?.clone(),
                owner,
                stretches: stretches.collect(),
                is_estimated,
            })
        })
    }
}

fn index<T: Clone + Eq + Hash>(items: &[T]) -> HashMap<T, usize> {
    items.iter().cloned().zip(0..).collect()
}

fn place<T: Clone + Eq + Hash>(
    index: &mut HashMap<T, usize>,
    items: &mut Vec<T>,
    item: &T,
) -> usize {
    *index.entry(item.clone()).or_insert_with(|| {
        items.push(item.clone());
        items.len() - 1
    })
}
