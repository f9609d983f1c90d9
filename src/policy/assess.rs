//! The same rules for the AdmissionCheck, which knows the flavors that Kueue has picked.

use serde::{Deserialize, Serialize};

use super::budget::ROLLING;
use super::caps::Holder;
use super::case::Case;
use super::engine::{self, Subject};
use super::finding::Verdict;
use super::route::{Offer, Route};
use super::snapshot::Snapshot;

use crate::model::amount::Amount;
use crate::model::duration::Seconds;
use crate::model::facts::{Flavor, Need};
use crate::model::gpus::Gpus;
use crate::model::kueue::Assignment;
use crate::model::labels::Labels;
use crate::model::money::Money;
use crate::model::workload::Workload;

/// GPUs of one flavor, at its price for each hour.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    /// Empty while it could be one of several.
    pub flavor: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<Money>,
    pub gpus: Gpus,
}

impl Share {
    /// What one second of it comes to.
    pub fn rate(&self) -> Amount {
        Amount::of(self.gpus, self.price, Seconds(1))
    }
}

/// Who pays. A run keeps the account that it started with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    #[serde(flatten)]
    pub holder: Holder,
    /// The required labels, and the team's.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
}

/// What a workload would use, and on whose account.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub account: Account,
    /// Where a flavor is not assigned yet, at the lowest price that it could get.
    pub shares: Vec<Share>,
    /// One second of it at the highest prices that it could get.
    pub dearest: Amount,
    /// Whether its flavors are known, so that the prices are more than a policy's default.
    pub is_routed: bool,
    pub run_time: Option<Seconds>,
    /// Whether an enforcing policy says that the run time binds.
    pub is_run_time_enforced: bool,
}

impl Demand {
    pub fn gpus(&self) -> Gpus {
        self.shares.iter().map(|share| share.gpus).sum()
    }

    /// How much time a budget reserves for it.
    pub fn length(&self) -> Seconds {
        self.run_time.unwrap_or(ROLLING)
    }

    pub(super) fn of(case: &Case<'_>) -> Self {
        let mut shares: Vec<Share> = Vec::new();
        let mut add = |share: Share| match shares
            .iter_mut()
            .find(|s| (&s.flavor, s.price) == (&share.flavor, share.price))
        {
            Some(same) => same.gpus += share.gpus,
            None => shares.extend((share.gpus > Gpus::ZERO).then_some(share)),
        };
        let mut dearest = Amount::ZERO;
        for supply in case.route.supplies() {
            let is_allowed = |flavor: &&Flavor| {
                let mut enforced = case.policies.iter().filter(|policy| policy.enforces());
                enforced
                    .all(|policy| case.objection(policy, flavor, &supply.set.placement).is_none())
            };
            let mut flavors: Vec<&Flavor> =
                supply.eligible.iter().copied().filter(is_allowed).collect();
            if flavors.is_empty() {
                flavors.clone_from(&supply.eligible);
            }
            let (flavor, price) = match flavors.as_slice() {
                [] => (String::new(), case.default_price()),
                [only] => (only.name.clone(), case.price(only)),
                several => {
                    (String::new(), several.iter().filter_map(|flavor| case.price(flavor)).min())
                }
            };
            let highest = flavors.iter().filter_map(|flavor| case.price(flavor)).max();
            dearest += Amount::of(supply.gpus, highest.or(price), Seconds(1));
            add(Share { flavor, price, gpus: supply.gpus });
        }
        if case.route.supplies().is_empty() {
            let gpus = case.workload.gpus_per_group();
            let share = Share { flavor: String::new(), price: case.default_price(), gpus };
            dearest = share.rate();
            add(share);
        }
        Self {
            account: case.account(),
            shares,
            dearest,
            is_routed: !case.route.supplies().is_empty(),
            run_time: case.run_time().ok().flatten().map(|run_time| run_time.seconds),
            is_run_time_enforced: case.policies.iter().any(|p| p.enforces() && p.binds_run_time()),
        }
    }
}

/// The flavors that Kueue assigned. One that has been deleted since keeps its name.
pub fn assigned_offers(
    snapshot: &Snapshot,
    workload: &Workload,
    assignments: &[Assignment],
) -> Result<Vec<Offer>, Need> {
    let mut offers = Vec::new();
    for (set, pods) in workload.pod_sets.iter().enumerate() {
        let assigned = assignments.iter().find(|assigned| assigned.name == pods.name);
        for resource in pods.accelerators.keys() {
            let mut flavors = Vec::new();
            if let Some(name) = assigned
                .and_then(|assigned| assigned.flavor_of(resource, &snapshot.settings.accelerators))
            {
                let known = snapshot.facts.flavors.get(name)?.cloned();
                flavors.push(
                    known.unwrap_or_else(|| Flavor { name: name.clone(), ..Flavor::default() }),
                );
            }
            offers.push(Offer { set, resource: resource.clone(), flavors });
        }
    }
    Ok(offers)
}

/// The flavors that Kueue could assign. None if it would assign none, or would not ask our check.
pub fn possible_offers(
    snapshot: &Snapshot,
    workload: &Workload,
    queue: &str,
) -> Result<Option<Vec<Offer>>, Need> {
    let route = Route::of(workload, Some(queue), snapshot);
    if let Route::Unknown(need) = route {
        return Err(need);
    }
    let is_open = !route.is_gated(&snapshot.facts)?
        || route.supplies().iter().any(|supply| supply.eligible.is_empty());
    let offers = route.supplies().iter().map(|supply| Offer {
        set: supply.index,
        resource: supply.resource.to_owned(),
        flavors: supply.eligible.iter().copied().cloned().collect(),
    });
    Ok((!is_open).then(|| offers.collect()))
}

pub fn assess(snapshot: &Snapshot, workload: &Workload, offers: &[Offer]) -> (Verdict, Demand) {
    let subject = Subject { offers: Some(offers), ..Subject::stored(workload, workload.created) };
    (engine::judge_afresh(snapshot, subject), demand(snapshot, subject))
}

/// Policies on trial count here too, after the enforced ones: use is recorded in every mode.
pub(super) fn demand(snapshot: &Snapshot, subject: Subject<'_>) -> Demand {
    let matching =
        snapshot.matching(&subject.workload.namespace, subject.workload.is_accelerated());
    let sound = matching.filter(|(policy, need)| need.is_none() && policy.mistakes.is_empty());
    let mut policies: Vec<_> = sound.map(|(policy, _)| policy).collect();
    policies.sort_by_key(|policy| !policy.enforces());
    Demand::of(&Case::new(snapshot, policies, subject, false))
}
