//! The ledger's part for pods, which format 2 added. The working types in `ledger::pod_use` say what
//! each field means.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::convert::{StoredAs, map_enum, map_struct};
use super::ledger::{Account, Allocation, ClassTerms, Run};
use super::usage::UsageBlock;
use crate::ledger::unknown::UnknownKeys;
use crate::ledger::{pod_use, run};
use crate::model::calendar;
use crate::model::gpus::Gpus;
use crate::model::money::Money;
use crate::model::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodLedger {
    since: Time,
    settled_until: Time,
    open: BTreeMap<String, PodUse>,
    ended_runs: BTreeMap<String, Vec<EndedRun>>,
    unseen: Vec<Window>,
    #[serde(flatten)]
    unknown_keys: UnknownKeys,
}

map_struct!(
    PodLedger,
    pod_use::PodLedger {
        since: since,
        settled_until: settled_until,
        open: open,
        ended_runs: ended_runs,
        unseen: unseen,
        unknown_keys: unknown_keys,
    }
);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct EndedRun {
    run: Run,
    at: Time,
}

map_struct!(EndedRun, pod_use::EndedRun { run: run, at: at });

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Window {
    from: Time,
    to: Time,
}

map_struct!(Window, calendar::Window { from: start, to: end });

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodUse {
    key: String,
    source: Source,
    owner: String,
    account: Account,
    prices: Vec<(String, Option<Money>)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier_prices: Vec<EarlierPrice>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    class: Option<ClassTerms>,
    allocations: Vec<Allocation>,
    since: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ends_by: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expected_end: Option<Time>,
    pending_gpus: Gpus,
    #[serde(default, skip_serializing_if = "Not::not")]
    has_uncounted_claim: bool,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    links: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    detached_pods: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    counted_pods: Vec<String>,
    #[serde(flatten)]
    unknown_keys: UnknownKeys,
}

map_struct!(
    PodUse,
    pod_use::PodUse {
        key: key,
        source: source,
        owner: owner,
        account: account,
        prices: prices,
        earlier_prices: earlier_prices,
        class: class,
        allocations: allocations,
        since: since,
        ends_by: ends_by,
        expected_end: expected_end,
        pending_gpus: pending_gpus,
        has_uncounted_claim: has_uncounted_claim,
        links: links,
        detached_pods: detached_pods,
        counted_pods: counted_pods,
        unknown_keys: unknown_keys,
    }
);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct EarlierPrice {
    flavor: String,
    price: Option<Money>,
    until: Time,
}

map_struct!(EarlierPrice, pod_use::EarlierPrice { flavor: flavor, price: price, until: until });

impl StoredAs<PodUse> for Arc<pod_use::PodUse> {
    fn to_stored(&self) -> PodUse {
        (**self).to_stored()
    }

    fn from_stored(stored: PodUse) -> Self {
        Self::new(StoredAs::from_stored(stored))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Source {
    Queued,
    Lingering,
    Unqueued,
    Excepted,
}

map_enum!(
    Source,
    run::Source { Queued: Queued, Lingering: Lingering, Unqueued: Unqueued, Excepted: Excepted }
);

#[derive(Debug, Serialize, Deserialize)]
pub struct Settlement {
    until: Time,
    #[serde(default, skip_serializing_if = "UsageBlock::is_empty")]
    usage: UsageBlock,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    open: Vec<PodUse>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    closed: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unseen: Vec<Window>,
}

map_struct!(
    Settlement,
    pod_use::Settlement { until: until, usage: usage, open: open, closed: closed, unseen: unseen }
);
