//! The ledger's events and its state. The working types in `ledger` say what each field means.

use std::collections::BTreeMap;
use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::adjustment::Adjustment;
use super::convert::{StoredAs, map_struct};
use super::pods::{PodLedger, Settlement};
use crate::ledger::unknown::UnknownKeys;
use crate::ledger::{event, grants, run, services, state};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::money::Money;
use crate::model::priority::PriceFactor;
use crate::model::time::Time;
use crate::model::{account, amount, priority};
use crate::policy::budget;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum LedgerEvent {
    Reserve {
        run: Box<Run>,
    },
    Begin {
        uid: String,
        at: Time,
    },
    Resize {
        uid: String,
        at: Time,
        shares: Vec<Allocation>,
    },
    End {
        uid: String,
        at: Time,
        is_estimated: bool,
        may_return: bool,
    },
    Terms {
        budget: String,
        terms: GrantHistory,
    },
    /// Format 2 added this event and the next.
    Pods(Box<Settlement>),
    Adjust {
        adjustment: Box<Adjustment>,
    },
}

impl StoredAs<LedgerEvent> for event::LedgerEvent {
    fn to_stored(&self) -> LedgerEvent {
        match self {
            Self::Reserve { run } => LedgerEvent::Reserve { run: Box::new(run.to_stored()) },
            Self::Begin { uid, at } => LedgerEvent::Begin { uid: uid.clone(), at: *at },
            Self::Resize { uid, at, allocations } => {
                LedgerEvent::Resize { uid: uid.clone(), at: *at, shares: allocations.to_stored() }
            }
            Self::End { uid, at, is_estimated, may_return } => LedgerEvent::End {
                uid: uid.clone(),
                at: *at,
                is_estimated: *is_estimated,
                may_return: *may_return,
            },
            Self::SetGrants { budget, history } => {
                LedgerEvent::Terms { budget: budget.clone(), terms: history.to_stored() }
            }
            Self::SettlePods(settlement) => LedgerEvent::Pods(Box::new(settlement.to_stored())),
            Self::Adjust(it) => LedgerEvent::Adjust { adjustment: Box::new(it.to_stored()) },
        }
    }

    fn from_stored(stored: LedgerEvent) -> Self {
        match stored {
            LedgerEvent::Reserve { run } => {
                Self::Reserve { run: Box::new(StoredAs::from_stored(*run)) }
            }
            LedgerEvent::Begin { uid, at } => Self::Begin { uid, at },
            LedgerEvent::Resize { uid, at, shares } => {
                Self::Resize { uid, at, allocations: StoredAs::from_stored(shares) }
            }
            LedgerEvent::End { uid, at, is_estimated, may_return } => {
                Self::End { uid, at, is_estimated, may_return }
            }
            LedgerEvent::Terms { budget, terms } => {
                Self::SetGrants { budget, history: StoredAs::from_stored(terms) }
            }
            LedgerEvent::Pods(settlement) => {
                Self::SettlePods(Box::new(StoredAs::from_stored(*settlement)))
            }
            LedgerEvent::Adjust { adjustment } => {
                Self::Adjust(Arc::new(StoredAs::from_stored(*adjustment)))
            }
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LedgerState {
    open: BTreeMap<String, Run>,
    has_run: BTreeMap<String, Time>,
    /// The time and the GPUs of each lost replica, which is all that format 1 has of them.
    vacancies: BTreeMap<String, Vec<(Time, Gpus)>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    lost_replicas: BTreeMap<String, Vec<LostReplica>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    charged_until: BTreeMap<String, Time>,
    terms: BTreeMap<String, GrantHistory>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pods: Option<PodLedger>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    adjustments: Vec<Adjustment>,
    #[serde(flatten)]
    unknown_keys: UnknownKeys,
}

impl StoredAs<LedgerState> for state::LedgerState {
    fn to_stored(&self) -> LedgerState {
        let Self {
            open_runs,
            started_jobs,
            lost_replicas,
            charged_until,
            grants,
            pods,
            adjustments,
            unknown_keys,
        } = self;
        let vacancies = lost_replicas.iter().map(|(owner, lost)| {
            (owner.clone(), lost.iter().map(|lost| (lost.at, lost.gpus)).collect())
        });
        LedgerState {
            open: open_runs.to_stored(),
            has_run: started_jobs.clone(),
            vacancies: vacancies.collect(),
            lost_replicas: lost_replicas.to_stored(),
            charged_until: charged_until.clone(),
            terms: grants.to_stored(),
            pods: pods.to_stored(),
            adjustments: adjustments.to_stored(),
            unknown_keys: unknown_keys.clone(),
        }
    }

    fn from_stored(stored: LedgerState) -> Self {
        let mut lost_replicas: BTreeMap<_, _> = StoredAs::from_stored(stored.lost_replicas);
        for (owner, vacancies) in stored.vacancies {
            let lost =
                vacancies.into_iter().map(|(at, gpus)| services::LostReplica::unpriced(at, gpus));
            lost_replicas.entry(owner).or_insert_with(|| lost.collect::<Vec<_>>());
        }
        Self {
            open_runs: StoredAs::from_stored(stored.open),
            started_jobs: stored.has_run,
            lost_replicas,
            charged_until: stored.charged_until,
            grants: StoredAs::from_stored(stored.terms),
            pods: StoredAs::from_stored(stored.pods),
            adjustments: StoredAs::from_stored(stored.adjustments),
            unknown_keys: stored.unknown_keys,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LostReplica {
    at: Time,
    gpus: Gpus,
    rate: Amount,
    steady_rate: Option<Amount>,
    allowed: Time,
}

map_struct!(
    LostReplica,
    services::LostReplica {
        at: at,
        gpus: gpus,
        rate: rate,
        steady_rate: steady_rate,
        allowed: allowed_at
    }
);

/// GPU time and cost, as decimal strings, because they can be too large for a JSON number.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Amount(String, String);

impl StoredAs<Amount> for amount::Amount {
    fn to_stored(&self) -> Amount {
        Amount(self.time.to_string(), self.cost.to_string())
    }

    fn from_stored(Amount(time, cost): Amount) -> Self {
        Self { time: time.parse().unwrap_or_default(), cost: cost.parse().unwrap_or_default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    decision: String,
    uid: String,
    workload: String,
    owner_uid: String,
    owner: String,
    account: Account,
    shares: Vec<Allocation>,
    allowed: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run_time: Option<Seconds>,
    is_bound: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    is_service: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    is_elastic: bool,
    ran_before: Seconds,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    began: Option<Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    past: Vec<UsageInterval>,
    #[serde(default, skip_serializing_if = "Seconds::is_zero")]
    shutdown_time: Seconds,
    #[serde(default, skip_serializing_if = "Seconds::is_zero")]
    short_grace_period: Seconds,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    steady_rate: Option<Amount>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    charged_from: Option<Time>,
    #[serde(flatten)]
    unknown_keys: UnknownKeys,
}

map_struct!(
    Run,
    run::Run {
        decision: decision_id,
        uid: uid,
        workload: workload,
        owner_uid: owner_uid,
        owner: owner,
        account: account,
        shares: allocations,
        allowed: allowed_at,
        run_time: run_time,
        is_bound: is_time_limited,
        is_service: is_service,
        is_elastic: is_elastic,
        ran_before: ran_before,
        began: began_at,
        past: earlier_usage,
        shutdown_time: shutdown_time,
        short_grace_period: short_grace_period,
        steady_rate: steady_rate,
        charged_from: charged_from,
        unknown_keys: unknown_keys,
    }
);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct UsageInterval {
    #[serde(flatten)]
    allocation: Allocation,
    from: Time,
    to: Time,
}

map_struct!(UsageInterval, run::UsageInterval { allocation: allocation, from: from, to: to });

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allocation {
    flavor: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    price: Option<Money>,
    gpus: Gpus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    class: Option<ClassTerms>,
}

map_struct!(
    Allocation,
    account::Allocation { flavor: flavor, price: price, gpus: gpus, class: class }
);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClassTerms {
    name: String,
    price_factor: PriceFactor,
    #[serde(default, skip_serializing_if = "Not::not")]
    is_best_effort: bool,
}

map_struct!(
    ClassTerms,
    priority::ClassTerms { name: name, price_factor: price_factor, is_best_effort: is_best_effort }
);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    #[serde(flatten)]
    consumer: Consumer,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
}

map_struct!(Account, account::Account { consumer: consumer, labels: labels });

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Consumer {
    namespace: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    team: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    user: Option<String>,
}

map_struct!(Consumer, account::Consumer { namespace: namespace, team: team, user: user });

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantHistory {
    since: Time,
    grants: Vec<RecordedGrant>,
}

map_struct!(GrantHistory, grants::GrantHistory { since: first_seen, grants: grants });

#[derive(Clone, Debug, Serialize, Deserialize)]
struct RecordedGrant {
    from: Time,
    #[serde(flatten)]
    grant: Grant,
}

map_struct!(RecordedGrant, grants::RecordedGrant { from: first_seen, grant: grant });

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Grant {
    name: String,
    milli_gpu_hours: u64,
    cost: Money,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expires: Option<Time>,
}

map_struct!(
    Grant,
    budget::Grant { name: name, milli_gpu_hours: milli_gpu_hours, cost: cost, expires: expires }
);
