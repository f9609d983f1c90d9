//! All the limits of one snapshot, with how much of each is in use.

use std::collections::HashMap;
use std::sync::Arc;

use super::budget::all::{AllBudgets, Refresh};
use super::budget::fit::BudgetFit;
use super::caps::{CapFit, CapUsage, present_consumer};
use super::fit::{Fit, FitRequest, Provisional, WorkAhead};
use super::limit::{FitStatus, LimitId};
use super::published::ReplacementLimit;
use crate::ledger::event::LedgerEvent;
use crate::ledger::run::{Run, UsageRecord};
use crate::ledger::state::LedgerState;
use crate::metering::present::{PresentUse, Replacements};
use crate::model::account::{Account, Consumer, total_gpus};
use crate::model::balance::Balance;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::budget::Budget;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::caps::{Cap, CapResolver};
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
    pod_gpus: HashMap<String, (Consumer, Gpus)>,
    budgets: AllBudgets,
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
        limits.count_gpus(ledger.admitted_gpus());
        limits
    }

    /// Returns the limits on one account as anyone but the leader can know them: from the budgets'
    /// statuses, and from the GPUs in use if the snapshot has those.
    pub fn from_published(snapshot: &Snapshot, account: &Account, now: Time) -> Self {
        let mut limits = Self::unused(snapshot, AllBudgets::from_published(snapshot, account, now));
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
            budgets,
        }
    }

    fn count_gpus<'a>(&mut self, in_use: impl IntoIterator<Item = (&'a Consumer, Gpus)>) {
        (self.resolver, self.cap_usage) = (CapResolver::of(&self.snapshot), CapUsage::default());
        for (consumer, gpus) in in_use {
            self.resize(consumer, HeldBy::Run, Gpus::ZERO, gpus);
        }
    }

    /// Notes that a consumer's GPUs have gone from one amount to another, and returns its caps.
    fn resize(&mut self, consumer: &Consumer, held_by: HeldBy, from: Gpus, to: Gpus) -> Vec<Cap> {
        let consumer = present_consumer(&self.snapshot, consumer);
        let caps = self.caps_for(&consumer);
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

    pub fn cap_usage(&self) -> &CapUsage {
        &self.cap_usage
    }

    /// Returns how the request stands with each cap and budget that covers it.
    pub fn fit(&self, request: FitRequest<'_>, ahead: WorkAhead<'_>) -> Fit {
        let asked = request.demand.gpus() - total_gpus(request.running_on);
        let mut fit = Fit::default();
        for cap in request.caps {
            let set_aside = ahead.provisional.caps.get(&cap.id).copied().unwrap_or_default();
            fit.caps.push(CapFit {
                cap: cap.clone(),
                used: self.cap_usage.under(&cap.id) + set_aside,
                used_by_pods: self.pod_usage.under(&cap.id),
                asked,
                has_work_ahead: (ahead.waits_for)(&LimitId::Cap(cap.id.clone())),
            });
        }
        for usage in self.budgets.charging(request.demand) {
            let name = &usage.budget.name;
            if !usage.budget.errors.is_empty() {
                continue;
            }
            let set_aside = ahead.provisional.budgets.get(name);
            let mut budget = usage.fit(request, set_aside, &self.snapshot.settings.currency);
            if budget.status == FitStatus::Fits && (ahead.waits_for)(&LimitId::Budget(name.clone()))
            {
                budget.status = FitStatus::Behind;
            }
            fit.budgets.push(budget);
        }
        fit
    }

    /// Sets room aside for a request that fits, so that the requests behind it do not get that room.
    pub fn set_aside(&self, request: FitRequest<'_>, provisional: &mut Provisional) {
        for cap in request.caps {
            *provisional.caps.entry(cap.id.clone()).or_default() += request.demand.gpus();
        }
        for usage in self.budgets.charging(request.demand) {
            let spans = provisional.budgets.entry(usage.budget.name.clone()).or_default();
            spans.add(usage.planned_use(request));
        }
    }

    /// Returns what is wrong with a budget that would charge the demand and can hold it.
    pub fn budget_error(&self, demand: &Demand) -> Option<String> {
        self.budgets.charging(demand).find_map(|usage| usage.budget.error())
    }

    // The rest keeps the leader's limits in step with the snapshot, the ledger and the clock.

    /// Takes up new policies. New budgets are taken up by the next [`Self::advance`].
    pub fn set_snapshot(&mut self, snapshot: &Snapshot, ledger: &LedgerState) {
        self.snapshot = snapshot.clone();
        self.count_gpus(ledger.admitted_gpus());
        self.pod_usage = CapUsage::default();
        for (consumer, gpus) in self.pod_gpus.values().cloned().collect::<Vec<_>>() {
            self.resize(&consumer, HeldBy::Pods, Gpus::ZERO, gpus);
        }
    }

    /// Returns whether a budget has changed, or entered a new period, since the last [`Self::advance`].
    pub fn have_budgets_changed(&self, now: Time) -> bool {
        !self.budgets.is_current(self.snapshot.budgets(), now)
    }

    /// Takes up changed budgets and new periods, and renews reservations that move with the clock.
    /// Returns the changes of grants, for the caller to apply to the ledger.
    pub fn advance(&mut self, ledger: &LedgerState, now: Time) -> Vec<LedgerEvent> {
        self.budgets.advance(self.snapshot.budgets(), ledger, now)
    }

    /// Follows one run from `before` to `after`, where None is a run that is not open. Returns the
    /// limits that have gained room.
    pub fn update_run(
        &mut self,
        before: Option<&Run>,
        after: Option<&Run>,
        now: Time,
    ) -> Vec<LimitId> {
        let Some(run) = after.or(before) else { return Vec::new() };
        self.budgets.update_run(&run.uid, after, now);
        let [from, to] = [before, after].map(|run| run.map_or(Gpus::ZERO, Run::gpus));
        if from == to {
            return Vec::new();
        }
        let caps = self.resize(&run.account.consumer, HeldBy::Run, from, to);
        if to > from { Vec::new() } else { self.limit_ids(caps, &run.account) }
    }

    /// Follows what the pods of the job with this key hold beyond its runs. Returns the limits that
    /// have gained room.
    pub fn update_pods(
        &mut self,
        key: String,
        pods: Option<PresentUse>,
        now: Time,
    ) -> Vec<LimitId> {
        let before = self.pod_gpus.remove(&key);
        let (from, to) = (before.as_ref().map(|(_, gpus)| *gpus), pods.as_ref().map(|it| it.gpus));
        let mut freed = Vec::new();
        if let Some((consumer, gpus)) = before {
            let caps = self.resize(&consumer, HeldBy::Pods, gpus, Gpus::ZERO);
            if to < from
                && let Some(run) = self.budgets.pod_run(&key)
            {
                freed = self.limit_ids(caps, &run.account);
            }
        }
        if let Some(PresentUse { gpus, run }) = &pods {
            self.resize(&run.account.consumer, HeldBy::Pods, Gpus::ZERO, *gpus);
            self.pod_gpus.insert(key.clone(), (run.account.consumer.clone(), *gpus));
        }
        self.budgets.update_pods(key, pods.map(|pods| pods.run), now);
        freed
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
        refresh: Refresh,
        ledger: &LedgerState,
        now: Time,
    ) -> Vec<(Arc<Budget>, Balance)> {
        self.budgets.take_balances(refresh, ledger, &self.snapshot.settings.currency, now)
    }
}
