//! The usage of all budgets, kept in step with the ledger one run at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::fit::BudgetFit;
use super::spans::UsageBySpan;
use super::usage::{BudgetUsage, FURTHEST_AHEAD};
use crate::ledger::adjustments::{Adjustments, BilledUse};
use crate::ledger::event::LedgerEvent;
use crate::ledger::grants::GrantHistory;
use crate::ledger::run::{Run, UsageInterval, UsageRecord};
use crate::ledger::state::LedgerState;
use crate::model::account::{Account, Allocation};
use crate::model::amount::Amount;
use crate::model::balance::Balance;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::budget::{Budget, ROLLING_RESERVATION};
use crate::policy::demand::Demand;
use crate::policy::snapshot::Snapshot;

/// How often a reservation that moves with the clock is brought forward.
const RENEWAL_INTERVAL: Seconds = Seconds(60);

/// Which balances to work out.
#[derive(Clone, Copy, PartialEq)]
pub enum Refresh<'a> {
    /// Those that something other than the passing of time has changed.
    Changed,
    All,
    /// Those of the budgets with these names.
    Named(&'a BTreeSet<String>),
}

/// Every `usize` in here is an index into `usages`.
#[derive(Default)]
pub struct AllBudgets {
    /// In the order of the snapshot's budgets.
    usages: Vec<BudgetUsage>,
    /// A cache of the budgets that cover each account that has had a run.
    coverage: HashMap<Account, Arc<[usize]>>,
    /// The budgets that still need the usage of ended runs.
    loading: BTreeSet<usize>,
    /// The budgets whose balance has changed since it was last taken.
    changed: BTreeSet<usize>,
    /// What pods hold beyond the ledger's runs, by job key. Budgets treat each as one more run.
    pod_runs: HashMap<String, Run>,
    /// By Workload uid, or by job key.
    reservations: HashMap<String, Reservation>,
    /// The uids of the reservations, by when each has to be renewed.
    renewals: BTreeSet<(Time, String)>,
    /// The adjustments that all of the above includes.
    adjustments: Arc<Adjustments>,
    /// When the next period of any budget begins.
    next_period: Time,
}

/// What one open run has added to its budgets.
struct Reservation {
    budgets: Arc<[usize]>,
    /// What the run has used, and what it may still use.
    billed: Vec<BilledUse>,
    /// The run's allocations if it is a service's, and otherwise none.
    of_service: Vec<Allocation>,
    renew_at: Time,
}

#[derive(Clone, Copy)]
enum Edit {
    Add,
    Remove,
}

impl AllBudgets {
    /// Returns the usage of each budget that covers `account`, from its published balance.
    pub fn from_published<'a>(
        snapshot: &Snapshot,
        budgets: impl Iterator<Item = &'a Arc<Budget>>,
        now: Time,
    ) -> Self {
        let from_status = |budget: &Arc<Budget>| {
            BudgetUsage::from_published(
                Arc::clone(budget),
                snapshot.current_balance(budget, now),
                now,
            )
        };
        Self { usages: budgets.map(from_status).collect(), ..Self::default() }
    }

    /// Returns the budgets whose scope covers the account.
    pub fn covering(&self, account: &Account) -> impl Iterator<Item = &BudgetUsage> + use<'_> {
        let indexes = self.indexes_covering(account).to_vec();
        indexes.into_iter().filter_map(|index| self.usages.get(index))
    }

    /// Returns the budgets that would charge for the demand, which depends on its flavors too.
    pub fn charging(&self, demand: &Demand) -> impl Iterator<Item = &BudgetUsage> {
        let covering = self.covering(&demand.account);
        covering.filter(|usage| usage.budget.rate(demand.allocations()) != Amount::ZERO)
    }

    fn indexes_covering(&self, account: &Account) -> Arc<[usize]> {
        if let Some(indexes) = self.coverage.get(account) {
            return Arc::clone(indexes);
        }
        let covering =
            self.usages.iter().enumerate().filter(|(_, usage)| usage.budget.covers(account));
        covering.map(|(index, _)| index).collect()
    }

    fn cached_indexes_covering(&mut self, account: &Account) -> Arc<[usize]> {
        if let Some(indexes) = self.coverage.get(account) {
            return Arc::clone(indexes);
        }
        let indexes = self.indexes_covering(account);
        self.coverage.insert(account.clone(), Arc::clone(&indexes));
        indexes
    }

    /// Returns whether this holds these very budgets, each in its present period, and has the
    /// ledger's adjustments.
    pub fn is_current(&self, budgets: &[Arc<Budget>], ledger: &LedgerState, now: Time) -> bool {
        now < self.next_period
            && self.adjustments.count() == ledger.adjustments.count()
            && budgets.len() == self.usages.len()
            && budgets.iter().zip(&self.usages).all(|(new, old)| Arc::ptr_eq(new, &old.budget))
    }

    /// Takes up changed budgets and new periods, and renews reservations. Returns the changes of grants.
    pub fn advance(
        &mut self,
        budgets: &[Arc<Budget>],
        ledger: &LedgerState,
        now: Time,
    ) -> Vec<LedgerEvent> {
        let events = if self.is_current(budgets, ledger, now) {
            Vec::new()
        } else {
            self.rebuild(budgets, ledger, now)
        };
        while let Some((_, uid)) = self.renewals.first().filter(|(time, _)| *time <= now).cloned() {
            let run = ledger.run(&uid).or(self.pod_runs.get(&uid)).cloned();
            self.reserve_again(&uid, run.as_ref(), now);
        }
        events
    }

    fn rebuild(
        &mut self,
        budgets: &[Arc<Budget>],
        ledger: &LedgerState,
        now: Time,
    ) -> Vec<LedgerEvent> {
        let adjustments = Arc::clone(&ledger.adjustments);
        let blank = Self { next_period: Time::NEVER, adjustments, ..Self::default() };
        let old = std::mem::replace(self, blank);
        // An adjustment changes what past use costs, so every budget loads its history again.
        let is_adjusted = old.adjustments.count() != self.adjustments.count();
        let mut loaded: HashMap<String, BudgetUsage> = HashMap::new();
        for (index, usage) in old.usages.into_iter().enumerate() {
            if !old.loading.contains(&index) && !is_adjusted {
                loaded.insert(usage.budget.name.clone(), usage);
            }
        }

        let mut events = Vec::new();
        for (index, budget) in budgets.iter().enumerate() {
            let recorded = ledger.grants.get(&budget.name);
            let history = GrantHistory::updated(recorded, budget, now);
            if recorded != Some(&history) {
                events.push(LedgerEvent::SetGrants {
                    budget: budget.name.clone(),
                    history: history.clone(),
                });
            }
            let mut usage = BudgetUsage::new(Arc::clone(budget), history, now);
            match loaded.remove(&budget.name) {
                // A new limit or grant moves no boundary in the past, so the loaded usage is still right.
                Some(old)
                    if old.counts_from <= usage.counts_from && old.budget.counts_like(budget) =>
                {
                    usage.continue_from(old);
                }
                _ => {
                    usage.add_charges(&self.adjustments);
                    self.loading.insert(index);
                }
            }
            self.next_period = self.next_period.min(budget.period(now).end);
            self.changed.insert(index);
            self.usages.push(usage);
        }
        for run in ledger.runs().chain(old.pod_runs.values()) {
            self.reserve_again(&run.uid, Some(run), now);
        }
        self.pod_runs = old.pod_runs;
        events
    }

    /// An invalid budget may turn out to need any use.
    pub fn earliest_relevant_use(&self) -> Time {
        let needs_from = |usage: &BudgetUsage| {
            if usage.budget.errors.is_empty() { usage.counts_from } else { Time::default() }
        };
        self.usages.iter().map(needs_from).min().unwrap_or(Time::NEVER)
    }

    pub fn history_needed_from(&self) -> Option<Time> {
        self.loading.iter().filter_map(|index| Some(self.usages.get(*index)?.counts_from)).min()
    }

    /// Charges an old run to the budgets that are loading their history.
    pub fn load_history(&mut self, record: &UsageRecord) {
        self.add_ended(record, |is_loading| is_loading);
    }

    pub fn finish_loading_history(&mut self) {
        self.loading.clear();
    }

    /// Charges a run that has just ended. It skips budgets that are still loading history, because
    /// the load includes this run.
    pub fn charge(&mut self, record: &UsageRecord) {
        self.add_ended(record, |is_loading| !is_loading);
    }

    /// Charges the budgets that cover the record, and that are wanted by whether they are loading.
    fn add_ended(&mut self, record: &UsageRecord, is_wanted: impl Fn(bool) -> bool) {
        let indexes = self.cached_indexes_covering(&record.account);
        if indexes.is_empty() {
            return;
        }
        let billed = self.adjustments.bill(&record.account, &record.owner, &record.intervals);
        for index in indexes.iter().filter(|index| is_wanted(self.loading.contains(index))) {
            if let Some(usage) = self.usages.get_mut(*index) {
                usage.ended.add(usage.charges_for(&billed));
            }
        }
    }

    /// Follows a run that has opened or changed, or with None, one that has ended.
    pub fn update_run(&mut self, uid: &str, run: Option<&Run>, now: Time) {
        self.mark_changed(uid);
        self.reserve_again(uid, run, now);
        self.mark_changed(uid);
    }

    /// Follows what a job's pods hold beyond its runs.
    pub fn update_pods(&mut self, key: String, run: Option<Run>, now: Time) {
        self.update_run(&key, run.as_ref(), now);
        match run {
            Some(run) => self.pod_runs.insert(key, run),
            None => self.pod_runs.remove(&key),
        };
    }

    pub fn pod_run(&self, key: &str) -> Option<&Run> {
        self.pod_runs.get(key)
    }

    fn mark_changed(&mut self, uid: &str) {
        if let Some(reservation) = self.reservations.get(uid) {
            self.changed.extend(reservation.budgets.iter());
        }
    }

    /// Replaces the run's reservation with what it has used and reserves now.
    fn reserve_again(&mut self, uid: &str, run: Option<&Run>, now: Time) {
        if let Some(old) = self.reservations.remove(uid) {
            self.renewals.remove(&(old.renew_at, uid.to_owned()));
            self.edit_open_use(&old, Edit::Remove);
        }
        let Some(run) = run else { return };
        let budgets = self.cached_indexes_covering(&run.account);
        if !budgets.is_empty() {
            let (intervals, renew_at) = used_and_reserved(run, now);
            let of_service = if run.is_service { run.allocations.clone() } else { Vec::new() };
            let billed = self.adjustments.bill(&run.account, &run.owner, &intervals);
            let reservation = Reservation { budgets, billed, of_service, renew_at };
            self.edit_open_use(&reservation, Edit::Add);
            self.renewals.insert((renew_at, uid.to_owned()));
            self.reservations.insert(uid.to_owned(), reservation);
        }
    }

    fn edit_open_use(&mut self, reservation: &Reservation, edit: Edit) {
        for index in reservation.budgets.iter() {
            if let Some(usage) = self.usages.get_mut(*index) {
                let charges = usage.charges_for(&reservation.billed);
                let service_rate = usage.budget.rate(&reservation.of_service);
                match edit {
                    Edit::Add => {
                        usage.open.add(charges);
                        usage.service_rate += service_rate;
                    }
                    Edit::Remove => {
                        usage.open.remove(charges);
                        usage.service_rate -= service_rate;
                    }
                }
            }
        }
    }

    /// Returns the open runs, by Workload uid, that a spent `Stop` budget ends.
    pub fn overdrawn_runs(
        &self,
        ledger: &LedgerState,
        currency: &str,
        now: Time,
    ) -> HashMap<String, BudgetFit> {
        // Adding up what is spent visits every run, so first rule out the budgets that are not
        // exhausted even with their reservations.
        let may_stop_work = |usage: &BudgetUsage| {
            usage.budget.spec.on_exhausted == OnExhausted::Stop
                && usage.budget.errors.is_empty()
                && usage.exhausted_by(&usage.spent_and_reserved(), currency, now).is_some()
        };
        let mut overdrawn = HashMap::new();
        for (usage, spent) in self.spent_so_far(|_, usage| may_stop_work(usage), ledger, now) {
            let Some(fit) = usage.exhausted_by(&spent, currency, now) else { continue };
            let budget = &usage.budget;
            for run in ledger.runs() {
                if budget.covers(&run.account) && budget.rate(&run.allocations) != Amount::ZERO {
                    overdrawn.insert(run.uid.clone(), fit.clone());
                }
            }
        }
        overdrawn
    }

    pub fn take_balances(
        &mut self,
        refresh: Refresh<'_>,
        ledger: &LedgerState,
        currency: &str,
        now: Time,
    ) -> Vec<(Arc<Budget>, Balance)> {
        let balances = self.balances(refresh, ledger, currency, now);
        self.changed.clear();
        balances
    }

    pub fn balances(
        &self,
        refresh: Refresh<'_>,
        ledger: &LedgerState,
        currency: &str,
        now: Time,
    ) -> Vec<(Arc<Budget>, Balance)> {
        let is_wanted = |index: usize, usage: &BudgetUsage| match refresh {
            Refresh::Changed => self.changed.contains(&index),
            Refresh::All => true,
            Refresh::Named(names) => names.contains(&usage.budget.name),
        };
        let spent = self.spent_so_far(is_wanted, ledger, now).into_iter();
        spent
            .map(|(usage, spent)| (Arc::clone(&usage.budget), usage.balance(&spent, currency, now)))
            .collect()
    }

    /// Returns each wanted budget with all its use up to now, without what is reserved.
    fn spent_so_far(
        &self,
        is_wanted: impl Fn(usize, &BudgetUsage) -> bool,
        ledger: &LedgerState,
        now: Time,
    ) -> Vec<(&BudgetUsage, UsageBySpan)> {
        let wanted =
            self.usages.iter().enumerate().filter(|(index, usage)| is_wanted(*index, usage));
        let mut spent: BTreeMap<usize, (&BudgetUsage, UsageBySpan)> =
            wanted.map(|(index, usage)| (index, (usage, usage.ended.clone()))).collect();
        if spent.is_empty() {
            return Vec::new();
        }
        for (uid, reservation) in &self.reservations {
            for index in reservation.budgets.iter() {
                if let Some((usage, spans)) = spent.get_mut(index)
                    && let Some(run) = ledger.run(uid).or(self.pod_runs.get(uid))
                {
                    let used = run.usage_until(now);
                    spans.add(usage.charges_for(&self.adjustments.bill(
                        &run.account,
                        &run.owner,
                        &used,
                    )));
                }
            }
        }
        spent.into_values().collect()
    }
}

/// Returns what a run has used and still reserves, and when that has to be worked out again.
fn used_and_reserved(run: &Run, now: Time) -> (Vec<UsageInterval>, Time) {
    let length = run.run_time.unwrap_or(ROLLING_RESERVATION).min(FURTHEST_AHEAD);
    let with_shutdown = |end: Time| end.plus(run.shutdown_time.min(FURTHEST_AHEAD));
    let Some(began_at) = run.began_at else {
        return (run.intervals(now, with_shutdown(now.plus(length))), now.plus(RENEWAL_INTERVAL));
    };
    let expected_end = began_at.plus(length);
    let (end, renew_at) = if run.run_time.is_some() && now < expected_end {
        (expected_end, expected_end)
    } else if run.is_time_limited {
        // The run has reached its limit, and is being stopped.
        (now.plus(Seconds(1)), now.plus(Seconds(1)))
    } else {
        (now.plus(ROLLING_RESERVATION), now.plus(RENEWAL_INTERVAL))
    };
    (run.usage_until(with_shutdown(end)), renew_at)
}
