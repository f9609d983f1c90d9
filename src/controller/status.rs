//! Keeping the status of each AdmissionCheck, policy, budget and exception up to date.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use super::budgets;
use super::conditions::ConditionStatus::{False, True};
use super::conditions::Observed;
use crate::api::status::{ExceptionStatus, PolicyStatus};
use crate::api::{BUDGETS, EXCEPTIONS, POLICIES, Resource};
use crate::cluster::cache::Cache;
use crate::cluster::client::{Client, FIELD_MANAGER};
use crate::cluster::now;
use crate::cluster::watch::{Change, follow};
use crate::model::balance::Balance;
use crate::model::facts::FactKind;
use crate::policy::budget::Budget;
use crate::policy::pricing::UnreadablePrice;
use crate::policy::snapshot::Snapshot;
use crate::policy::warnings;
use crate::reconcile::checks::parameters_error;
use crate::telemetry::metrics::METRICS;

/// How soon a status write that failed is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_IDLE_SECONDS: u64 = 60;

/// What the leader's session knows that the statuses must show.
#[derive(Clone, Default)]
pub struct LeaderStatus {
    /// The reason and the message, if the journal cannot be used until an administrator acts.
    pub journal_error: Option<(&'static str, String)>,
    balances: Balances,
}

/// The latest balance of each budget, by the budget's name.
type Balances = Arc<HashMap<String, Arc<BudgetBalance>>>;

/// A balance, and the version of the budget that it was computed for.
struct BudgetBalance {
    budget: Arc<Budget>,
    balance: Balance,
}

impl LeaderStatus {
    /// Records new balances. They come from a session that has read the whole journal, so this also
    /// clears `journal_error`. Returns whether anything changed.
    pub fn update(&mut self, balances: Vec<(Arc<Budget>, Balance)>) -> bool {
        let changed = self.journal_error.take().is_some() || !balances.is_empty();
        for (budget, balance) in balances {
            Arc::make_mut(&mut self.balances)
                .insert(budget.name.clone(), Arc::new(BudgetBalance { budget, balance }));
        }
        changed
    }
}

/// A kind whose status gpugate writes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StatusKind {
    Check,
    Policy,
    Budget,
    Exception,
}

impl StatusKind {
    const ALL: [Self; 4] = [Self::Check, Self::Policy, Self::Budget, Self::Exception];

    fn resource(self) -> Resource {
        match self {
            Self::Check => FactKind::AdmissionCheck.into(),
            Self::Policy => POLICIES,
            Self::Budget => BUDGETS,
            Self::Exception => EXCEPTIONS,
        }
    }
}

/// Watches the four kinds, and writes each status that differs from what it should be. Never returns.
pub async fn run(client: &Client, cache: &Cache, mut leader: watch::Receiver<LeaderStatus>) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let watches = StatusKind::ALL.map(|kind| {
        let sender = sender.clone();
        follow(client.clone(), kind.resource(), move |change| {
            let _ = sender.send((kind, change));
        })
    });
    let reconcile = async {
        let mut snapshots = cache.subscribe();
        let mut writer = StatusWriter::new(cache.listed().await);
        let mut batch = Vec::new();
        loop {
            let next_expiry = until_next_expiry(&*cache.listed().await);
            tokio::select! {
                _ = receiver.recv_many(&mut batch, 1000) => {}
                _ = snapshots.changed() => {}
                _ = leader.changed() => {}
                () = tokio::time::sleep(next_expiry) => {}
                () = tokio::time::sleep(RETRY_DELAY), if writer.must_retry => {}
            }
            for (kind, change) in batch.drain(..) {
                writer.observe(kind, change);
            }
            let snapshot = cache.listed().await;
            let leader_status = leader.borrow().clone();
            writer.set_inputs(snapshot, leader_status);
            writer.write_all(client).await;
        }
    };
    tokio::join!(futures::future::join_all(watches), reconcile);
}

/// How long until the next exception expires, which no watch will report.
fn until_next_expiry(snapshot: &Snapshot) -> Duration {
    let left = snapshot.exceptions.iter().map(|exception| exception.spec.expires.since(now()).0);
    Duration::from_secs(left.filter(|seconds| *seconds > 0).fold(MAX_IDLE_SECONDS, u64::min))
}

/// The watched objects, and what their statuses are computed from.
struct StatusWriter {
    objects: BTreeMap<(StatusKind, String), Observed>,
    snapshot: Arc<Snapshot>,
    leader: LeaderStatus,
    /// The balance that each budget's status is known to show under `snapshot`. A budget is skipped
    /// while this is still its latest balance.
    written: HashMap<String, Arc<BudgetBalance>>,
    /// Whether a write failed in the last pass.
    must_retry: bool,
}

impl StatusWriter {
    fn new(snapshot: Arc<Snapshot>) -> Self {
        Self {
            objects: BTreeMap::new(),
            snapshot,
            leader: LeaderStatus::default(),
            written: HashMap::new(),
            must_retry: false,
        }
    }

    fn observe(&mut self, kind: StatusKind, change: Change) {
        match change {
            Change::Put(name, object) => {
                self.written.remove(&name);
                self.objects.insert((kind, name), Observed::new(object));
            }
            Change::Gone(name, _) => {
                self.objects.remove(&(kind, name));
            }
            Change::Listed(names) => {
                self.objects.retain(|(other, name), _| *other != kind || names.contains(name));
            }
            Change::Absent => self.objects.retain(|(other, _), _| *other != kind),
            Change::Forbidden => {}
        }
    }

    /// Takes the latest snapshot and leader status, and updates the metrics that come from them.
    fn set_inputs(&mut self, snapshot: Arc<Snapshot>, leader: LeaderStatus) {
        if !Arc::ptr_eq(&self.snapshot, &snapshot) {
            self.written.clear();
        }
        if self.written.is_empty() || !Arc::ptr_eq(&self.leader.balances, &leader.balances) {
            let balances = snapshot.budgets().iter().filter_map(|b| leader.balances.get(&b.name));
            METRICS.set_budgets(balances.map(|latest| {
                (&*latest.budget.name, snapshot.team_of(&latest.budget), &latest.balance)
            }));
        }
        let policies = snapshot.policies().iter().map(|policy| &policy.errors);
        let budgets = snapshot.budgets().iter().map(|budget| &budget.errors);
        let malformed = policies.chain(budgets).map(|errors| i64::from(!errors.is_empty())).sum();
        METRICS.malformed.set(malformed);
        let unreadable = UnreadablePrice::all_in(&snapshot.facts).len();
        METRICS.unreadable_prices.set(unreadable.try_into().unwrap_or(i64::MAX));
        (self.snapshot, self.leader) = (snapshot, leader);
    }

    async fn write_all(&mut self, client: &Client) {
        self.must_retry = false;
        let snapshot = &self.snapshot;
        for ((kind, name), object) in &mut self.objects {
            let status = match kind {
                StatusKind::Check => {
                    check_status(snapshot, name, object, self.leader.journal_error.clone())
                }
                StatusKind::Policy => policy_status(snapshot, name, object),
                StatusKind::Exception => exception_status(snapshot, name, object),
                StatusKind::Budget => {
                    let Some(latest) = self.leader.balances.get(name) else { continue };
                    if self.written.get(name).is_some_and(|written| Arc::ptr_eq(written, latest)) {
                        continue;
                    }
                    self.written.insert(name.clone(), Arc::clone(latest));
                    budgets::report(client, snapshot, &latest.budget, &latest.balance, object).await
                }
            };
            let Some(status) = status else { continue };
            let resource = kind.resource();
            match client
                .apply_status(FIELD_MANAGER, resource, &json!({"name": name}), &status)
                .await
            {
                Ok(stored) => *object = Observed::new(stored),
                Err(error) => {
                    tracing::warn!(kind = resource.kind, name, %error, "cannot write its status");
                    self.written.remove(name);
                    self.must_retry = true;
                }
            }
        }
    }
}

/// The status to write to an AdmissionCheck. None if it is up to date or belongs to another controller.
fn check_status(
    snapshot: &Snapshot,
    name: &str,
    object: &Observed,
    journal_error: Option<(&str, String)>,
) -> Option<Value> {
    let check = snapshot.facts.checks.get(name).ok().flatten().filter(|check| check.is_ours)?;
    let (status, reason, message) = match (parameters_error(snapshot, check), journal_error) {
        (Some(error), _) => (False, "MalformedPolicy", error),
        (None, Some((reason, message))) => (False, reason, message),
        (None, None) => (True, "Active", "gpugate answers this check".to_owned()),
    };
    let wanted = object.condition("Active", status, reason, message);
    (!object.conditions().contains(&wanted)).then(|| json!({"conditions": [wanted]}))
}

/// The status to write to a policy. None if it is up to date.
fn policy_status(snapshot: &Snapshot, name: &str, object: &Observed) -> Option<Value> {
    let policy = snapshot.policy(name).filter(|policy| object.has_spec(&policy.source))?;
    let ready = match policy.errors.first() {
        Some(error) => object.condition("Ready", False, "MalformedPolicy", error.to_string()),
        None => object.condition("Ready", True, "Valid", "The policy is in force".to_owned()),
    };
    let wanted =
        PolicyStatus { conditions: vec![ready], warnings: warnings::warnings(snapshot, policy) };
    (wanted != object.status()).then(|| json!(wanted))
}

/// The status to write to an exception. None if it is up to date.
fn exception_status(snapshot: &Snapshot, name: &str, object: &Observed) -> Option<Value> {
    let exception = snapshot
        .exceptions
        .iter()
        .find(|exception| exception.name == name && object.has_spec(&exception.source))?;
    let (status, reason, message) = match (exception.errors.first(), exception.spec.expires) {
        (Some(error), _) => (False, "Malformed", error.to_string()),
        (None, end) if end <= now() => {
            (False, "Expired", format!("It expired at {end}, and waives nothing for new work"))
        }
        (None, end) => (True, "Active", format!("It is in force until {end}")),
    };
    let wanted =
        ExceptionStatus { conditions: vec![object.condition("Active", status, reason, message)] };
    (wanted != object.status()).then(|| json!(wanted))
}
