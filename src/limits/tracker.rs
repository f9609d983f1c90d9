//! All the limits of one snapshot, with how much of each is in use.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::budget::all::{AllBudgets, Refresh};
use super::budget::fit::BudgetFit;
use super::budget::usage::BudgetUsage;
use super::caps::{CapFit, CapUsage, present_consumer};
use super::fit::{Fit, FitRequest, Provisional};
use super::holdings::{Holding, Holdings};
use super::limit::LimitId;
use super::published::ReplacementLimit;
use crate::ledger::event::LedgerEvent;
use crate::ledger::run::{Run, UsageRecord};
use crate::ledger::state::LedgerState;
use crate::metering::present::{PresentUse, Replacements};
use crate::model::account::{Account, Consumer, capped_gpus};
use crate::model::balance::Balance;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::budget::Budget;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::caps::{Cap, CapId, CapResolver};
use crate::policy::demand::Demand;
use crate::policy::snapshot::Snapshot;

/// The use of every cap and budget. It can always be rebuilt from the ledger and the pods, so it is
/// never stored.
pub struct Limits {
    snapshot: Snapshot,
    resolver: CapResolver,
    cap_usage: CapUsage,
    /// The part of `cap_usage` that pods hold beyond the open runs.
    pod_usage: CapUsage,
    /// What that part is made of, by job key.
    pod_gpus: HashMap<String, (Consumer, Holding)>,
    holdings: Holdings,
    budgets: AllBudgets,
}

/// What a new snapshot has changed about the caps.
#[derive(Default)]
pub struct MovedCaps {
    /// The caps whose use has changed.
    pub limits: Vec<LimitId>,
    /// The teams that have left the pool of unnamed teams, or have joined it.
    pub teams: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum HeldBy {
    Run,
    Pods,
}

impl Limits {
    /// Returns the leader's limits. The budgets are taken up by the first [`Self::advance`].
    pub fn from_ledger(snapshot: &Snapshot, ledger: &LedgerState) -> Self {
        let mut limits = Self::unused(snapshot, AllBudgets::default());
        limits.count_runs(ledger);
        limits
    }

    /// Returns the limits on one account as anyone but the leader can know them: from the budgets'
    /// statuses, and from the GPUs in use if the snapshot has those.
    pub fn from_published(snapshot: &Snapshot, account: &Account, now: Time) -> Self {
        let budgets = AllBudgets::from_published(snapshot, snapshot.budgets_for(account), now);
        Self::with_published_gpus(snapshot, budgets)
    }

    /// As [`Self::from_published`], for every account.
    pub fn all_from_published(snapshot: &Snapshot, now: Time) -> Self {
        let budgets = AllBudgets::from_published(snapshot, snapshot.budgets().iter(), now);
        Self::with_published_gpus(snapshot, budgets)
    }

    fn with_published_gpus(snapshot: &Snapshot, budgets: AllBudgets) -> Self {
        let mut limits = Self::unused(snapshot, budgets);
        if let Some(in_use) = &snapshot.in_use {
            limits.count_gpus(in_use.iter().map(|(consumer, gpus)| (consumer, *gpus)));
        }
        limits
    }

    fn unused(snapshot: &Snapshot, budgets: AllBudgets) -> Self {
        Self {
            snapshot: snapshot.clone(),
            resolver: CapResolver::default(),
            cap_usage: CapUsage::default(),
            pod_usage: CapUsage::default(),
            pod_gpus: HashMap::new(),
            holdings: Holdings::default(),
            budgets,
        }
    }

    fn count_gpus<'a>(&mut self, in_use: impl IntoIterator<Item = (&'a Consumer, Gpus)>) {
        (self.resolver, self.cap_usage) = (CapResolver::of(&self.snapshot), CapUsage::default());
        for (consumer, gpus) in in_use {
            self.resize(consumer, HeldBy::Run, Gpus::ZERO, gpus);
        }
    }

    fn count_runs(&mut self, ledger: &LedgerState) {
        self.count_gpus(ledger.admitted_gpus());
        self.holdings = Holdings::default();
        let mut caps_by_consumer: HashMap<&Consumer, Vec<CapId>> = HashMap::new();
        for run in ledger.runs() {
            let consumer = &run.account.consumer;
            let caps = caps_by_consumer.entry(consumer).or_insert_with(|| {
                ids_of(&self.caps_for(&present_consumer(&self.snapshot, consumer)))
            });
            self.holdings.set(&run.uid, Some(Holding::of_run(run, caps.clone())));
        }
    }

    /// Notes that a consumer's GPUs have gone from one amount to another, and returns its caps.
    fn resize(&mut self, consumer: &Consumer, held_by: HeldBy, from: Gpus, to: Gpus) -> Vec<Cap> {
        let consumer = present_consumer(&self.snapshot, consumer);
        let caps = self.caps_for(&consumer);
        if from == to {
            return caps;
        }
        self.cap_usage.resize(&consumer, &caps, from, to);
        if held_by == HeldBy::Pods {
            self.pod_usage.resize(&consumer, &caps, from, to);
        }
        caps
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Returns the caps that the consumer's GPUs count against.
    pub fn caps_for(&self, consumer: &Consumer) -> Vec<Cap> {
        self.resolver.caps_for(&self.snapshot, consumer)
    }

    /// Returns whether an administrator has named the team, so that tenants cannot have invented it.
    pub fn is_named_team(&self, team: &str) -> bool {
        self.resolver.is_named_team(team)
    }

    pub fn cap_usage(&self) -> &CapUsage {
        &self.cap_usage
    }

    pub fn holdings(&self) -> &Holdings {
        &self.holdings
    }

    /// Returns what each job's pods hold beyond its open runs.
    pub fn held_by_pods(&self) -> impl Iterator<Item = (&Run, &Holding)> {
        let held = self.pod_gpus.iter();
        held.filter_map(|(key, (_, holding))| Some((self.budgets.pod_run(key)?, holding)))
    }

    pub(super) fn budgets_charging<'a>(
        &'a self,
        demand: &'a Demand,
    ) -> impl Iterator<Item = &'a BudgetUsage> {
        self.budgets.charging(demand)
    }

    /// Returns how the request stands with each cap and budget that covers it, whoever else waits.
    pub fn fit(&self, request: FitRequest<'_>) -> Fit {
        self.fit_beside(request, &Provisional::default())
    }

    pub(super) fn fit_beside(&self, request: FitRequest<'_>, provisional: &Provisional) -> Fit {
        let asked = request.demand.capped_gpus() - capped_gpus(request.running_on);
        let caps = request.caps.iter().map(|cap| CapFit {
            cap: cap.clone(),
            used: self.cap_usage.under(&cap.id)
                + provisional.caps.get(&cap.id).copied().unwrap_or_default(),
            used_by_pods: self.pod_usage.under(&cap.id),
            asked,
            has_work_ahead: false,
            planned_peak: None,
        });
        let valid = self.budgets.charging(request.demand).filter(|it| it.budget.errors.is_empty());
        let budgets = valid.map(|usage| {
            let set_aside = provisional.budgets.get(&usage.budget.name);
            usage.fit(request, set_aside, &self.snapshot.settings.currency)
        });
        Fit { caps: caps.collect(), budgets: budgets.collect() }
    }

    /// Returns what is wrong with a budget that would charge the demand and can hold it.
    pub fn budget_error(&self, demand: &Demand) -> Option<String> {
        self.budgets.charging(demand).find_map(|usage| usage.budget.error())
    }

    // The rest keeps the leader's limits in step with the snapshot, the ledger and the clock.

    /// Takes a snapshot under which all work counts against the same caps as before.
    pub fn set_snapshot_with_same_caps(&mut self, snapshot: &Snapshot) {
        self.snapshot = snapshot.clone();
    }

    /// Takes up new policies or Namespaces, and counts all work again. New budgets are taken up by the
    /// next [`Self::advance`].
    pub fn set_snapshot(&mut self, snapshot: &Snapshot, ledger: &LedgerState) -> MovedCaps {
        let (usage, resolver) =
            (std::mem::take(&mut self.cap_usage), std::mem::take(&mut self.resolver));
        self.snapshot = snapshot.clone();
        self.count_runs(ledger);
        self.pod_usage = CapUsage::default();
        for (key, (consumer, holding)) in self.pod_gpus.clone() {
            let caps = self.resize(&consumer, HeldBy::Pods, Gpus::ZERO, holding.gpus);
            self.holdings.set(&key, Some(Holding { caps: ids_of(&caps), ..holding }));
        }
        MovedCaps {
            limits: usage.differing_caps(&self.cap_usage).into_iter().map(LimitId::Cap).collect(),
            teams: resolver.differing_teams(&self.resolver),
        }
    }

    /// Returns whether a budget has changed or entered a new period, or an adjustment has been
    /// applied, since the last [`Self::advance`].
    pub fn have_budgets_changed(&self, ledger: &LedgerState, now: Time) -> bool {
        !self.budgets.is_current(self.snapshot.budgets(), ledger, now)
    }

    /// Takes up changed budgets and new periods, and renews reservations that move with the clock.
    /// Returns the changes of grants, for the caller to apply to the ledger.
    pub fn advance(&mut self, ledger: &LedgerState, now: Time) -> Vec<LedgerEvent> {
        self.budgets.advance(self.snapshot.budgets(), ledger, now)
    }

    /// Follows one run from `before` to `after`, where None is a run that is not open. Returns the
    /// limits on which that may change a planned start. The caller has planned around a new run.
    pub fn update_run(
        &mut self,
        before: Option<&Run>,
        after: Option<&Run>,
        now: Time,
    ) -> Vec<LimitId> {
        let Some(run) = after.or(before) else { return Vec::new() };
        self.budgets.update_run(&run.uid, after, now);
        let [from, to] = [before, after].map(|run| run.map_or(Gpus::ZERO, Run::capped_gpus));
        let caps = self.resize(&run.account.consumer, HeldBy::Run, from, to);
        let has_moved =
            self.holdings.set(&run.uid, after.map(|run| Holding::of_run(run, ids_of(&caps))));
        let is_resized = before.map(|run| &run.allocations) != after.map(|run| &run.allocations);
        if before.is_some() && (has_moved || is_resized) {
            self.limit_ids(caps, &run.account)
        } else {
            Vec::new()
        }
    }

    /// Follows what the pods of the job with this key hold beyond its runs. Returns the limits on which
    /// that may change a planned start.
    pub fn update_pods(
        &mut self,
        key: String,
        pods: Option<PresentUse>,
        now: Time,
    ) -> Vec<LimitId> {
        let before = self.pod_gpus.remove(&key);
        let mut caps = Vec::new();
        if let Some((consumer, holding)) = &before {
            caps = self.resize(consumer, HeldBy::Pods, holding.gpus, Gpus::ZERO);
        }
        let mut holding = None;
        if let Some(pods) = &pods {
            let consumer = &pods.run.account.consumer;
            caps = self.resize(consumer, HeldBy::Pods, Gpus::ZERO, pods.gpus);
            holding = Some(Holding::of_pods(pods, ids_of(&caps)));
            self.pod_gpus
                .insert(key.clone(), (consumer.clone(), Holding::of_pods(pods, Vec::new())));
        }
        let summary = |it: &Holding| (it.gpus, it.expected_end(now));
        let has_changed = before.map(|(_, it)| summary(&it)) != holding.as_ref().map(summary);
        let run = pods.as_ref().map(|pods| &pods.run).or(self.budgets.pod_run(&key));
        let changed = match run {
            Some(run) if has_changed => self.limit_ids(caps, &run.account),
            _ => Vec::new(),
        };
        self.holdings.set(&key, holding);
        self.budgets.update_pods(key, pods.map(|pods| pods.run), now);
        changed
    }

    fn limit_ids(&self, caps: Vec<Cap>, account: &Account) -> Vec<LimitId> {
        let budgets = self.budgets.covering(account);
        let budgets = budgets.map(|usage| LimitId::Budget(usage.budget.name.clone()));
        caps.into_iter().map(|cap| LimitId::Cap(cap.id)).chain(budgets).collect()
    }

    /// Returns the cap that has no room for a job's replacement pods, if there is one.
    pub fn replacement_limit(&self, replacements: &Replacements) -> Option<ReplacementLimit> {
        let Replacements { consumer, links, wanted, wanted_together, unused_admitted, reserved } =
            replacements;
        let caps = self.caps_for(&present_consumer(&self.snapshot, consumer)).into_iter();
        let (room, cap) = caps
            .filter(|cap| cap.on_exhausted != OnExhausted::Warn)
            .map(|cap| {
                (*unused_admitted + (cap.limit + *reserved - self.cap_usage.under(&cap.id)), cap)
            })
            .min_by_key(|(room, _)| *room)?;
        (room < *wanted).then(|| ReplacementLimit {
            namespace: consumer.namespace.clone(),
            links: links.clone(),
            room: if room < *wanted_together { Gpus::ZERO } else { room },
            cap: cap.id,
            limit: cap.limit,
        })
    }

    pub fn take_gpus_in_use(&mut self) -> Vec<(Consumer, Gpus)> {
        self.cap_usage.take_by_consumer()
    }

    /// Charges the budgets for use that has just ended.
    pub fn charge(&mut self, record: &UsageRecord) {
        if record.source.fills_limits(&self.snapshot.settings) {
            self.budgets.charge(record);
        }
    }

    /// Returns the time of the earliest use that a budget's balance depends on.
    pub fn earliest_relevant_use(&self) -> Time {
        self.budgets.earliest_relevant_use()
    }

    /// Returns the time from which a new or changed budget needs the usage of ended runs. No fit or
    /// balance is right until that usage has been loaded.
    pub fn history_needed_from(&self) -> Option<Time> {
        self.budgets.history_needed_from()
    }

    /// Takes one of the ended runs that [`Self::history_needed_from`] asks for.
    pub fn load_history(&mut self, record: &UsageRecord) {
        if record.source.fills_limits(&self.snapshot.settings) {
            self.budgets.load_history(record);
        }
    }

    pub fn finish_loading_history(&mut self) {
        self.budgets.finish_loading_history();
    }

    /// Returns the open runs, by Workload uid, that a spent `Stop` budget ends.
    pub fn overdrawn_runs(&self, ledger: &LedgerState, now: Time) -> HashMap<String, BudgetFit> {
        self.budgets.overdrawn_runs(ledger, &self.snapshot.settings.currency, now)
    }

    /// Returns the balances to publish. Their `held` is zero, since the limits do not know who waits.
    pub fn take_balances(
        &mut self,
        refresh: Refresh<'_>,
        ledger: &LedgerState,
        now: Time,
    ) -> Vec<(Arc<Budget>, Balance)> {
        self.budgets.take_balances(refresh, ledger, &self.snapshot.settings.currency, now)
    }

    /// Returns the balances of the budgets with these names, as [`Self::take_balances`] would.
    pub fn balances_of(
        &self,
        names: &BTreeSet<String>,
        ledger: &LedgerState,
        now: Time,
    ) -> Vec<(Arc<Budget>, Balance)> {
        self.budgets.balances(Refresh::Named(names), ledger, &self.snapshot.settings.currency, now)
    }
}

fn ids_of(caps: &[Cap]) -> Vec<CapId> {
    caps.iter().map(|cap| cap.id.clone()).collect()
}
