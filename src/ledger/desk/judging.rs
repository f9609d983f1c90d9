//! The rules' part of a decision. It changes only with the Workload or the snapshot, so it is kept.

use std::sync::Arc;

use super::Desk;
use super::item::{Item, OwnerState};
use crate::model::claims;
use crate::model::duration::Seconds;
use crate::model::facts::{AdmissionCheck, Need};
use crate::model::keys;
use crate::model::kueue::Assignment;
use crate::model::prose::quoted;
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::assess::{self, Demand};
use crate::policy::caps::Cap;
use crate::policy::compile;
use crate::policy::finding::Verdict;
use crate::policy::route::Offer;
use crate::policy::snapshot::Snapshot;

pub struct Judged {
    pub workload: Workload,
    /// How many such Workloads its owner wants.
    pub groups: u64,
    pub assigned: Vec<Assignment>,
    pub offers: Vec<Offer>,
    pub verdict: Verdict,
    pub demand: Demand,
    /// Whether it will be stopped at its run time.
    pub is_bound: bool,
    pub caps: Vec<Cap>,
    pub check_fault: Option<String>,
    /// Whether its queue would not ask us, or has no flavor for it. Holding it would serve nothing.
    pub is_beyond_us: bool,
}

/// What is wrong with the policy that a check names, if it names one.
pub fn check_fault(snapshot: &Snapshot, check: &AdmissionCheck) -> Option<String> {
    let named = check.parameters.as_ref()?;
    if named.kind != compile::KIND || named.group != keys::GROUP {
        return Some(format!(
            "the AdmissionCheck's parameters must name a {} of {}",
            compile::KIND,
            keys::GROUP
        ));
    }
    let fault = match snapshot.policy(&named.name) {
        Some(policy) => format!("is malformed: {}", policy.mistakes.first()?),
        None => "does not exist".to_owned(),
    };
    Some(format!("GPU policy {}, which the AdmissionCheck names, {fault}", quoted(&named.name)))
}

impl Desk {
    /// Whether its owner has been read, if it has one. If not, the plan asks for it.
    pub(super) fn has_owner(&mut self, key: &str, now: Time) -> bool {
        let Some(item) = self.items.get_mut(key) else { return false };
        match (&item.owner, &item.workload.owner) {
            (OwnerState::Known(_), _) | (_, None) => return true,
            (OwnerState::Reading, _) => {}
            (OwnerState::RetryAt(time), _) if now < *time => {}
            (_, Some(owner)) => {
                let owners = match item.workload.group_members.as_slice() {
                    [] => vec![owner.clone()],
                    members => members.to_vec(),
                };
                self.plan.owners.push((key.to_owned(), owners));
                item.owner = OwnerState::Reading;
            }
        }
        false
    }

    /// None while something has to be read first; the plan then asks for it.
    pub(super) fn judged(&mut self, key: &str, now: Time) -> Option<Arc<Judged>> {
        if let Some(judged) = &self.items.get(key)?.judged {
            return Some(Arc::clone(judged));
        }
        if !self.has_owner(key, now) {
            return None;
        }
        match self.judge(self.items.get(key)?) {
            Ok(judged) => {
                Some(Arc::clone(self.items.get_mut(key)?.judged.insert(Arc::new(judged))))
            }
            Err(need) => {
                if !self.plan.needs.contains(&need) {
                    self.plan.needs.push(need);
                }
                None
            }
        }
    }

    fn judge(&self, item: &Item) -> Result<Judged, Need> {
        let (snapshot, queued) = (&*self.snapshot, &item.workload);
        let owner =
            if let OwnerState::Known(owner) = &item.owner { owner.as_deref() } else { None };
        let assigned = match (&queued.admission, item.note()) {
            (Some(admission), _) => admission.assignments.clone(),
            (None, Some(note)) => note.assigned.iter().map(|was| resized(was, item)).collect(),
            (None, None) => Vec::new(),
        };
        let mut workload = queued.as_workload(owner, &assigned);
        claims::count(&mut workload, &snapshot.facts, &snapshot.settings.accelerators);
        if let Some(need) = workload.needs().next() {
            return Err(need.clone());
        }
        snapshot.facts.namespaces.get(&workload.namespace)?;

        let possible = match queued.admission.is_some() && queued.is_active {
            true => None,
            false => assess::possible_offers(snapshot, &workload, &queued.queue)?,
        };
        let is_asked = self.entries(queued).next().is_some();
        // After a hold, an entry shows that the queue asks us on some flavor at least.
        let is_beyond_us =
            possible.is_none() && (assigned.is_empty() || !(is_asked || self.has_any_check(item)));
        // Kueue asks only once the claim templates exist.
        let is_beyond_us = is_beyond_us
            || (assigned.is_empty() && workload.unknowns.iter().any(|unknown| unknown.is_awaited));
        let offers = match possible {
            Some(possible) if assigned.is_empty() => possible,
            _ => assess::assigned_offers(snapshot, &workload, &assigned)?,
        };
        let (verdict, mut demand) = assess::assess(snapshot, &workload, &offers);
        // The manager cluster meters a MultiKueue job; its copy here would count twice.
        if queued.labels.contains_key(keys::MULTIKUEUE_ORIGIN) {
            demand.shares.clear();
        }
        // Kueue's limit is over all of a Workload's runs.
        let ran_before = queued.ran_before.unwrap_or_default();
        // Kueue has no limit for a pod group, so the leader keeps it. Like any other work, a group
        // that was running before we were asked has none.
        let is_group_bound =
            !queued.group_members.is_empty() && demand.is_run_time_enforced && !queued.is_running();
        let limit = queued.time_limit.or(if is_group_bound { demand.run_time } else { None });
        let left = limit.map(|limit| Seconds(limit.0.saturating_sub(ran_before.0)));
        demand.run_time = left.or(demand.run_time);
        let checks = self
            .entries(queued)
            .filter_map(|entry| snapshot.facts.checks.get(&entry.name).ok().flatten());
        Ok(Judged {
            check_fault: checks.filter_map(|check| check_fault(snapshot, check)).next(),
            caps: self.caps.on(snapshot, &demand.account.holder),
            groups: owner.map_or(1, |owner| owner.groups),
            workload,
            assigned,
            offers,
            verdict,
            demand,
            is_bound: limit.is_some(),
            is_beyond_us,
        })
    }

    /// Whether its ClusterQueue has a check of ours on any flavor. Kueue lists such a check on a
    /// Workload only while it has that flavor.
    fn has_any_check(&self, item: &Item) -> bool {
        let facts = &self.snapshot.facts;
        let local = facts
            .local_queues
            .get(&format!("{}/{}", item.workload.namespace, item.workload.queue))
            .ok()
            .flatten();
        let queue =
            local.and_then(|local| facts.cluster_queues.get(&local.cluster_queue).ok().flatten());
        let mut attached = queue.iter().flat_map(|queue| &queue.checks);
        attached.any(|attached| {
            facts.checks.get(&attached.name).ok().flatten().is_some_and(|check| check.is_ours)
        })
    }
}

/// An earlier assignment, for a Workload that may have been resized while it was held.
fn resized(was: &Assignment, item: &Item) -> Assignment {
    match item.workload.pod_sets.iter().find(|set| set.name == was.name) {
        Some(set) if set.count != was.wanted => {
            Assignment { count: set.count, wanted: set.count, ..was.clone() }
        }
        _ => was.clone(),
    }
}
