//! GPUs that pods hold beyond what Kueue has admitted for their job. `metering` works these out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::run::{Run, Source, UsageInterval, UsageRecord};
use super::unknown::UnknownKeys;
use crate::model::account::{Account, Allocation, class_price, total_gpus};
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::money::Money;
use crate::model::priority::ClassTerms;
use crate::model::time::Time;
use crate::policy::settings::Settings;

/// How long after its end a run is remembered, so that a pod which is seen late can be set against it.
pub const ENDED_RUN_MEMORY: Seconds = Seconds(120);

/// An entry is held in memory several times over while it is hashed.
const JOBS_PER_ENTRY: usize = 250;

/// The ledger's part for pods.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodLedger {
    /// When metering began.
    pub since: Time,
    /// Every change up to this time has been recorded. A new leader works out the later ones again.
    pub settled_until: Time,
    /// By job key. The pod meter shares each of them for as long as it is unchanged.
    pub open: BTreeMap<String, Arc<PodUse>>,
    /// The runs that ended lately, by Workload uid.
    pub ended_runs: BTreeMap<String, Vec<EndedRun>>,
    /// The spans in which pods may have come and gone unseen, oldest first.
    pub unseen: Vec<Window>,
    pub unknown_keys: UnknownKeys,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EndedRun {
    pub run: Run,
    pub at: Time,
}

/// What one job's pods hold now beyond its admitted GPUs, and all that a new leader needs to find
/// those pods and to charge them as before.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodUse {
    /// The job key, which is unique in the cluster.
    pub key: String,
    pub source: Source,
    /// The job, as `Kind/name`.
    pub owner: String,
    pub account: Account,
    /// The price of each flavor, which stays as it was when the job first had that flavor, unless it
    /// is repriced.
    pub prices: Vec<(String, Option<Money>)>,
    /// The prices that reprices have replaced after `since`, oldest first. A reprice settles no use,
    /// because a pod may have ended before it and be reported after it.
    pub earlier_prices: Vec<EarlierPrice>,
    /// The terms of the job's priority class, which those prices include.
    pub class: Option<ClassTerms>,
    pub allocations: Vec<Allocation>,
    /// Since when the pods have held just these allocations.
    pub since: Time,
    /// When the last grace period ends, if all of the pods are terminating.
    pub ends_by: Option<Time>,
    /// When the pods are expected to be gone, if the job's last run has ended.
    pub expected_end: Option<Time>,
    /// The GPUs of pods that outlive their Workload and have no node yet. They fill caps, because
    /// they can start at any moment, but are not charged.
    pub pending_gpus: Gpus,
    /// Whether a pod also has a claim whose GPUs cannot be counted.
    pub has_uncounted_claim: bool,
    /// The uids and Workload names by which pods belong to this job.
    pub links: BTreeSet<String>,
    /// The uids of the pods that have lost a label or their controller.
    pub detached_pods: BTreeSet<String>,
    /// The uids of the pods that these allocations count, unless there are too many to store. By them
    /// a new leader tells a pod that has vanished from one whose end was reported late.
    pub counted_pods: Vec<String>,
    pub unknown_keys: UnknownKeys,
}

/// What a job paid for a flavor up to a reprice.
#[derive(Clone, Debug, PartialEq)]
pub struct EarlierPrice {
    pub flavor: String,
    pub price: Option<Money>,
    pub until: Time,
}

/// All that has changed in the use by pods since the last settlement.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settlement {
    /// The time of the latest change. It comes from the objects, so the leader's clock cannot move it.
    pub until: Time,
    pub usage: Vec<UsageRecord>,
    /// The uses that are new or have changed.
    pub open: Vec<Arc<PodUse>>,
    /// The keys of the uses that have ended.
    pub closed: Vec<String>,
    pub unseen: Vec<Window>,
}

impl Settlement {
    /// Splits the settlement into entries of bounded size. They must be stored in one write.
    pub fn split(self) -> Vec<Self> {
        let Self { until, mut usage, mut open, closed, unseen } = self;
        let mut parts = vec![Self { until, closed, unseen, ..Self::default() }];
        loop {
            if let Some(part) = parts.last_mut() {
                part.usage = usage.split_off(usage.len().saturating_sub(JOBS_PER_ENTRY));
                part.open = open.split_off(open.len().saturating_sub(JOBS_PER_ENTRY));
            }
            if usage.is_empty() && open.is_empty() {
                return parts;
            }
            parts.push(Self { until, ..Self::default() });
        }
    }
}

impl PodLedger {
    pub(super) fn apply(&mut self, settlement: &Settlement) {
        self.settled_until = self.settled_until.max(settlement.until);
        for key in &settlement.closed {
            self.open.remove(key);
        }
        self.open.extend(settlement.open.iter().map(|open| (open.key.clone(), Arc::clone(open))));
        for span in &settlement.unseen {
            match self.unseen.last_mut() {
                Some(last) if span.start <= last.end => {
                    *last =
                        Window { start: last.start.min(span.start), end: last.end.max(span.end) }
                }
                _ => self.unseen.push(*span),
            }
        }
        let oldest = self.settled_until.minus(ENDED_RUN_MEMORY);
        self.ended_runs.retain(|_, runs| {
            runs.retain(|ended| ended.at >= oldest);
            !runs.is_empty()
        });
    }
}

impl PodUse {
    pub fn is_best_effort(&self) -> bool {
        self.class.as_ref().is_some_and(|class| class.is_best_effort)
    }

    /// Returns whether the pods fill caps and budgets.
    pub fn fills_limits(&self, settings: &Settings) -> bool {
        self.source.fills_limits(settings) && !self.is_best_effort()
    }

    /// Returns the flavor's price, which is None if it has none or the job has not had the flavor.
    pub fn price_of(&self, flavor: &str) -> Option<Money> {
        self.prices.iter().find(|(known, _)| known == flavor)?.1
    }

    pub fn has_flavor(&self, flavor: &str) -> bool {
        self.prices.iter().any(|(known, _)| known == flavor)
    }

    /// Notes the flavor's price, unless the job has had the flavor before.
    pub fn add_flavor(&mut self, flavor: &str, price: Option<Money>) {
        if !self.has_flavor(flavor) {
            self.prices.reserve_exact(1);
            self.prices.push((flavor.to_owned(), price));
        }
    }

    /// Charges the flavor at this price from `at` on, if the job has had the flavor.
    pub fn reprice(&mut self, flavor: &str, price: Money, at: Time) {
        let Some((_, known)) = self.prices.iter_mut().find(|(known, _)| known == flavor) else {
            return;
        };
        let earlier = std::mem::replace(known, class_price(self.class.as_ref(), price));
        self.earlier_prices.push(EarlierPrice { flavor: flavor.into(), price: earlier, until: at });
        self.allocations = self.allocations.iter().map(|it| it.repriced(flavor, price)).collect();
    }

    /// Returns the use of these allocations from `from` to `to`, each part at the price of its time.
    pub fn intervals(
        &self,
        allocations: &[Allocation],
        from: Time,
        to: Time,
    ) -> Vec<UsageInterval> {
        let mut intervals = Vec::new();
        for allocation in allocations {
            let earlier = self.earlier_prices.iter().filter(|it| it.flavor == allocation.flavor);
            let prices = earlier.map(|it| (it.price, it.until.min(to)));
            let mut start = from;
            for (price, end) in prices.chain([(allocation.price, to)]) {
                if start < end {
                    let allocation = Allocation { price, ..allocation.clone() };
                    intervals.push(UsageInterval { allocation, from: start, to: end });
                    start = end;
                }
            }
        }
        intervals
    }

    /// Replaces the allocations from `at` on, and returns the use of the old ones.
    pub fn change_allocations(
        &mut self,
        allocations: Vec<Allocation>,
        at: Time,
    ) -> Vec<UsageInterval> {
        let used = self.intervals(&self.allocations, self.since, at);
        (self.allocations, self.since) = (allocations, at);
        self.earlier_prices.retain(|earlier| at < earlier.until);
        used
    }

    /// Returns the GPUs that the pods hold at `now`, which are none once every grace period is over.
    pub fn gpus_at(&self, now: Time) -> Gpus {
        if self.ends_by.is_some_and(|end| end <= now) {
            Gpus::ZERO
        } else {
            total_gpus(&self.allocations)
        }
    }

    /// Returns the use of the present allocations up to `now`.
    pub fn record_until(&self, now: Time) -> UsageRecord {
        let to = self.ends_by.map_or(now, |end| end.min(now));
        self.record(self.intervals(&self.allocations, self.since, to), false)
    }

    pub fn record(&self, intervals: Vec<UsageInterval>, is_estimated: bool) -> UsageRecord {
        UsageRecord {
            account: Arc::new(self.account.clone()),
            owner: self.owner.clone(),
            source: self.source,
            intervals,
            is_estimated,
        }
    }
}
