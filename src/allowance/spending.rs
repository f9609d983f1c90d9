//! What each namespace has been charged in this month and the last, and for which runs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::status::{RunCost, Spending};
use crate::ledger::adjustments::Adjustments;
use crate::ledger::report::{GroupBy, UsageReport};
use crate::ledger::run::{Source, UsageRecord};
use crate::model::account::Account;
use crate::model::amount::{Amount, Measure};
use crate::model::calendar::{Period, Window, Zone};
use crate::model::duration::Seconds;
use crate::model::signed_amount::SignedAmount;
use crate::model::time::Time;

const LISTED_RUNS: usize = 20;

/// The ended use of two months, under one set of adjustments.
pub struct SpendingHistory {
    /// The last month and this one, by namespace.
    months: [UsageReport; 2],
    adjustments: Arc<Adjustments>,
    namespaces: HashMap<String, NamespaceHistory>,
}

#[derive(Clone, Default)]
struct NamespaceHistory {
    accounts: HashSet<Arc<Account>>,
    /// The latest runs, newest first.
    runs: Vec<PricedUse>,
    /// The lingering use that may belong to one of those.
    lingering: Vec<PricedUse>,
}

#[derive(Clone)]
struct PricedUse {
    owner: String,
    flavors: BTreeSet<String>,
    window: Window,
    is_open: bool,
    metered: Amount,
    charged: Amount,
}

impl SpendingHistory {
    /// Returns a history that has only the charges. [`Self::use_needed`] says what to add to it.
    pub fn new(adjustments: Arc<Adjustments>, now: Time) -> Self {
        let this_month = Zone::UTC.window(Period::Monthly, now);
        let last_month = Zone::UTC.window(Period::Monthly, this_month.start.minus(Seconds(1)));
        let mut months = [last_month, this_month].map(by_namespace);
        for month in &mut months {
            adjustments.charges().for_each(|charge| month.add_charge(&charge));
        }
        Self { months, adjustments, namespaces: HashMap::new() }
    }

    /// Returns whether it is for this month and these adjustments. If not, it has to be read again.
    pub fn is_current(&self, adjustments: &Adjustments, now: Time) -> bool {
        let [_, this_month] = &self.months;
        this_month.window.contains(now) && self.adjustments.count() == adjustments.count()
    }

    pub fn use_needed(&self) -> Window {
        self.adjustments.use_reported_in(self.window())
    }

    fn window(&self) -> Window {
        let [last_month, this_month] = &self.months;
        last_month.window.spanning(this_month.window)
    }

    pub fn add(&mut self, record: &UsageRecord) {
        for month in &mut self.months {
            month.add_ended(record, &self.adjustments);
        }
        let Some(priced) = self.price(record).filter(|it| it.window.end > self.window().start)
        else {
            return;
        };
        let history = self.namespaces.entry(record.account.consumer.namespace.clone()).or_default();
        history.accounts.insert(Arc::clone(&record.account));
        history.add(record.source, priced);
    }

    fn price(&self, record: &UsageRecord) -> Option<PricedUse> {
        let UsageRecord { account, owner, intervals, .. } = record;
        let windows = intervals.iter().map(|it| Window { start: it.from, end: it.to });
        let billed = self.adjustments.bill(account, owner, intervals);
        Some(PricedUse {
            window: windows.reduce(Window::spanning)?,
            owner: owner.clone(),
            flavors: intervals.iter().map(|it| it.allocation.flavor.clone()).collect(),
            is_open: false,
            metered: intervals
                .iter()
                .map(|it| it.allocation.rate().times(it.to.since(it.from).0))
                .sum(),
            charged: billed.iter().map(|it| it.amount_in(it.window)).sum(),
        })
    }

    pub fn accounts_of(&self, namespace: &str) -> impl Iterator<Item = &Account> {
        self.namespaces.get(namespace).into_iter().flat_map(|it| &it.accounts).map(|it| &**it)
    }

    /// Returns the spending of the last month and of this one. `open` is the namespace's open use.
    pub fn months_of(&self, namespace: &str, open: &[UsageRecord]) -> [Spending; 2] {
        let key = vec![Some(namespace.to_owned())];
        self.months.each_ref().map(|ended| {
            let mut running = by_namespace(ended.window);
            open.iter().for_each(|record| running.add_open(record, &self.adjustments));
            let total = ended.lines.get(&key).map_or(SignedAmount::ZERO, |totals| totals.net())
                + running.total.net();
            Spending {
                month: Zone::UTC.month(ended.window.start),
                gpu_hours: total.show(Measure::Hours),
                cost: total.show(Measure::Cost),
            }
        })
    }

    /// Returns the latest runs, newest first. `open` is the namespace's open use.
    pub fn runs_of(&self, namespace: &str, open: &[UsageRecord]) -> Vec<RunCost> {
        let mut history = self.namespaces.get(namespace).cloned().unwrap_or_default();
        for record in open {
            if let Some(priced) = self.price(record) {
                history.add(record.source, PricedUse { is_open: true, ..priced });
            }
        }
        let NamespaceHistory { mut runs, lingering, .. } = history;
        for pods in lingering {
            let is_its_run = |run: &&mut PricedUse| {
                run.owner == pods.owner && run.window.start <= pods.window.start
            };
            if let Some(run) = runs.iter_mut().find(is_its_run) {
                run.metered += pods.metered;
                run.charged += pods.charged;
            }
        }
        runs.into_iter().map(PricedUse::into_run_cost).collect()
    }
}

impl NamespaceHistory {
    fn add(&mut self, source: Source, priced: PricedUse) {
        match source {
            Source::Queued => {
                let is_newer =
                    |run: &PricedUse| (run.window, &run.owner) > (priced.window, &priced.owner);
                let position = self.runs.partition_point(is_newer);
                self.runs.insert(position, priced);
                self.runs.truncate(LISTED_RUNS);
                if let Some(oldest) = self.runs.get(LISTED_RUNS - 1) {
                    self.lingering.retain(|pods| pods.window.start >= oldest.window.start);
                }
            }
            Source::Lingering => self.lingering.push(priced),
            Source::Unqueued | Source::Excepted => {}
        }
    }
}

impl PricedUse {
    fn into_run_cost(self) -> RunCost {
        RunCost {
            workload: self.owner,
            flavors: self.flavors.into_iter().filter(|flavor| !flavor.is_empty()).collect(),
            start: self.window.start,
            end: (!self.is_open).then_some(self.window.end),
            gpu_hours: Measure::Hours.show(self.charged),
            cost: Measure::Cost.show(self.charged),
            adjusted: self.charged != self.metered,
        }
    }
}

fn by_namespace(month: Window) -> UsageReport {
    UsageReport::new(vec![GroupBy::Namespace], month, Zone::UTC)
}
