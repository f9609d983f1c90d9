//! Who holds the GPUs under each cap, and for how long.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::ledger::run::Run;
use crate::metering::present::PresentUse;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::caps::CapId;
use crate::policy::demand::Demand;

/// How long work keeps its GPUs, with its grace period and its TTL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunLength {
    /// It is stopped after this long.
    Enforced(Seconds),
    /// Its owner expects this, and nothing stops it.
    Estimated(Seconds),
    /// It is a job that gives no run time.
    Unknown,
    /// It is a service.
    Endless,
}

impl RunLength {
    pub fn of_demand(demand: &Demand, is_time_limited: bool, is_service: bool) -> Self {
        let after_end = [demand.shutdown_time, demand.short_grace_period];
        Self::of(demand.run_time, after_end, is_time_limited, is_service)
    }

    fn of_run(run: &Run) -> Self {
        let after_end = [run.shutdown_time, run.short_grace_period];
        Self::of(run.run_time, after_end, run.is_time_limited, run.is_service)
    }

    fn of(
        run_time: Option<Seconds>,
        after_end: [Seconds; 2],
        is_time_limited: bool,
        is_service: bool,
    ) -> Self {
        let total = |time: Seconds| {
            Seconds(after_end.iter().fold(time.0, |sum, it| sum.saturating_add(it.0)))
        };
        match run_time {
            Some(time) if is_time_limited => Self::Enforced(total(time)),
            Some(time) => Self::Estimated(total(time)),
            None if is_service => Self::Endless,
            None => Self::Unknown,
        }
    }

    /// Returns when work that starts at `start` is expected to have released its GPUs.
    pub fn expected_end(self, start: Time) -> Option<Time> {
        match self {
            Self::Enforced(length) | Self::Estimated(length) => {
                Some(start.plus(length.max(Seconds(1))))
            }
            Self::Unknown | Self::Endless => None,
        }
    }

    /// Returns when such work is sure to have released its GPUs.
    pub fn certain_end(self, start: Time) -> Option<Time> {
        if matches!(self, Self::Enforced(_)) { self.expected_end(start) } else { None }
    }
}

/// The GPUs of one run, or those that one job's pods hold beyond its runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub gpus: Gpus,
    pub caps: Vec<CapId>,
    pub since: Time,
    pub length: RunLength,
    /// Whether these are pods that are being stopped.
    pub is_stopping: bool,
}

impl Holding {
    pub fn of_run(run: &Run, caps: Vec<CapId>) -> Self {
        let since = run.began_at.unwrap_or(run.allowed_at);
        Self {
            gpus: run.capped_gpus(),
            caps,
            since,
            length: RunLength::of_run(run),
            is_stopping: false,
        }
    }

    pub fn of_pods(pods: &PresentUse, caps: Vec<CapId>) -> Self {
        Self { gpus: pods.gpus, is_stopping: pods.is_stopping, ..Self::of_run(&pods.run, caps) }
    }

    /// Returns when the GPUs are expected back. Work past its limit is being stopped. Work past a
    /// mere estimate may run for any time.
    pub fn expected_end(&self, now: Time) -> Option<Time> {
        let end = self.length.expected_end(self.since)?;
        match self.length {
            RunLength::Enforced(_) => Some(end.max(now.plus(Seconds(1)))),
            _ => (now < end).then_some(end),
        }
    }
}

/// The holdings, by Workload uid or by job key.
#[derive(Default)]
pub struct Holdings {
    by_holder: HashMap<Arc<str>, Arc<Holding>>,
    by_cap: HashMap<CapId, BTreeMap<Arc<str>, Arc<Holding>>>,
}

impl Holdings {
    /// Replaces what the holder holds. Returns whether that is a change.
    pub fn set(&mut self, holder: &str, holding: Option<Holding>) -> bool {
        let holding = holding.filter(|it| it.gpus > Gpus::ZERO && !it.caps.is_empty());
        if self.by_holder.get(holder).map(Arc::as_ref) == holding.as_ref() {
            return false;
        }
        for cap in self.by_holder.remove(holder).iter().flat_map(|old| &old.caps) {
            if let Some(holders) = self.by_cap.get_mut(cap) {
                holders.remove(holder);
            }
        }
        if let Some(holding) = holding.map(Arc::new) {
            let holder: Arc<str> = holder.into();
            for cap in &holding.caps {
                let holders = self.by_cap.entry(cap.clone()).or_default();
                holders.insert(Arc::clone(&holder), Arc::clone(&holding));
            }
            self.by_holder.insert(holder, holding);
        }
        true
    }

    pub fn under(&self, cap: &CapId) -> impl Iterator<Item = (&str, &Holding)> + use<'_> {
        self.by_cap.get(cap).into_iter().flatten().map(|(holder, holding)| (&**holder, &**holding))
    }
}
