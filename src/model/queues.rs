//! Kueue's queues and cohorts, as far as decisions read them.

use std::collections::BTreeMap;

use super::labels::Selector;

#[derive(Clone, Debug, PartialEq)]
pub struct LocalQueue {
    pub cluster_queue: String,
    /// Whether its `stopPolicy` keeps Kueue from admitting work.
    pub is_stopped: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterQueue {
    /// It goes up with each change of the spec.
    pub generation: u64,
    pub groups: Vec<ResourceGroup>,
    pub checks: Vec<AttachedCheck>,
    pub quotas: Quotas,
    pub cohort: Option<String>,
    /// The namespaces whose work it admits. Without a selector it admits none.
    pub namespace_selector: Option<Selector>,
    /// Whether its `stopPolicy` keeps Kueue from admitting work.
    pub is_stopped: bool,
    /// Whether Kueue reports that it admits nothing, as when a flavor or a check is missing.
    pub is_inactive: bool,
    /// Whether its first waiting Workload blocks all the others.
    pub is_strict_fifo: bool,
    pub preemption: Preemption,
    pub reclaim: Reclaim,
    /// If its work may preempt in the cohort even while it borrows, the highest priority that it may stop.
    pub borrow_preemption_threshold: Option<i64>,
}

impl ClusterQueue {
    /// Returns false if the flavor has no quota of the resource, and can borrow none.
    pub fn may_offer(&self, flavor: &str, resource: &str) -> bool {
        let quota = self.quotas.get(flavor).and_then(|quotas| quotas.get(resource));
        quota.is_none_or(|it| {
            it.nominal > 0 || (self.cohort.is_some() && it.borrowing_limit != Some(0))
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceGroup {
    pub resources: Vec<String>,
    pub flavors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AttachedCheck {
    pub name: String,
    /// The flavors that the check applies to. An empty list means every flavor.
    pub on_flavors: Vec<String>,
}

impl AttachedCheck {
    pub fn is_on(&self, flavor: &str) -> bool {
        self.on_flavors.is_empty() || self.on_flavors.iter().any(|name| name == flavor)
    }
}

/// By flavor, and then by resource.
pub type Quotas = BTreeMap<String, BTreeMap<String, Quota>>;

/// The amounts are in whole units of the resource.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    pub nominal: u64,
    /// None lets the queue borrow all that its cohort has.
    pub borrowing_limit: Option<u64>,
    /// None lets the cohort borrow all that is unused.
    pub lending_limit: Option<u64>,
}

/// Whom Kueue may stop in a ClusterQueue to make room for other work of that queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preemption {
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
}

/// Whom Kueue may stop in the cohort's other queues, to take back the quota that they have borrowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reclaim {
    Never,
    LowerPriority,
    Any,
}

/// A Cohort object. A cohort that queues only name has none.
#[derive(Clone, Debug, PartialEq)]
pub struct Cohort {
    pub parent: Option<String>,
    /// What the cohort itself adds to its members' quotas.
    pub quotas: Quotas,
}
