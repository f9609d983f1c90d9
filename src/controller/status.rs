//! Keeping the status of each check, policy, budget and exception true to the facts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use super::budgets;
use crate::api::status::{Condition, ExceptionStatus, PolicyStatus};
use crate::api::{BUDGETS, EXCEPTIONS, POLICIES, Resource};
use crate::cluster::cache::Cache;
use crate::cluster::client::Client;
use crate::cluster::now;
use crate::cluster::watch::{Change, follow};
use crate::ledger::desk::check_fault;
use crate::model::facts::FactKind;
use crate::policy::budget::balance::Balance;
use crate::policy::budget::{self, Budget};
use crate::policy::snapshot::Snapshot;
use crate::policy::{advice, compile, exception};
use crate::telemetry::metrics::METRICS;

/// What the deciding session knows, and the statuses show.
#[derive(Clone, Default)]
pub struct LeaderStatus {
    /// What is wrong with the journal, if anything lasting is.
    pub damage: Option<String>,
    /// By name.
    balances: Arc<HashMap<String, Arc<Standing>>>,
}

/// A balance, with the budget that it was worked out for.
type Standing = (Arc<Budget>, Balance);

impl LeaderStatus {
    /// From a session that has read the journal whole. True if that is news.
    pub fn take(&mut self, balances: Vec<Standing>) -> bool {
        let is_news = self.damage.take().is_some() || !balances.is_empty();
        for standing in balances {
            Arc::make_mut(&mut self.balances).insert(standing.0.name.clone(), Arc::new(standing));
        }
        is_news
    }
}

/// Never returns.
pub async fn keep(
    client: &Client,
    cache: &Cache,
    mut leader_status: watch::Receiver<LeaderStatus>,
) {
    let checks = Resource::from(FactKind::AdmissionCheck);
    let (sender, mut news) = mpsc::unbounded_channel();
    let watches = [checks, POLICIES, BUDGETS, EXCEPTIONS].map(|resource| {
        let sender = sender.clone();
        follow(client.clone(), resource, move |change| drop(sender.send((resource, change))))
    });
    let reconcile = async {
        let mut objects: BTreeMap<(&str, String), Value> = BTreeMap::new();
        let (mut changes, mut batch, mut has_failed) = (cache.subscribe(), Vec::new(), false);
        // The budgets whose status is known to show this balance, under the snapshot in `seen`.
        let mut shown: HashMap<String, Arc<Standing>> = HashMap::new();
        let mut seen = (cache.listed().await, Arc::default());
        loop {
            let exceptions = Arc::clone(&cache.listed().await.exceptions);
            let left = exceptions.iter().map(|exception| exception.spec.expires.since(now()).0);
            let next_expiry = left.filter(|seconds| *seconds > 0).min().unwrap_or(u64::MAX).min(60);
            tokio::select! {
                _ = news.recv_many(&mut batch, 1000) => {}
                _ = changes.changed() => {}
                _ = leader_status.changed() => {}
                () = tokio::time::sleep(Duration::from_secs(next_expiry)) => {}
                () = tokio::time::sleep(Duration::from_secs(2)), if has_failed => {}
            }
            for (resource, change) in batch.drain(..) {
                match change {
                    Change::Put(name, object) => {
                        shown.remove(&name);
                        objects.insert((resource.kind, name), object);
                    }
                    Change::Gone(name, _) => drop(objects.remove(&(resource.kind, name))),
                    Change::Listed(names) => objects
                        .retain(|(kind, name), _| *kind != resource.kind || names.contains(name)),
                    Change::Absent => objects.retain(|(kind, _), _| *kind != resource.kind),
                }
            }
            let (snapshot, leader_status) = (cache.listed().await, leader_status.borrow().clone());
            if !Arc::ptr_eq(&seen.0, &snapshot) {
                shown.clear();
            }
            let is_news = shown.is_empty() || !Arc::ptr_eq(&seen.1, &leader_status.balances);
            seen = (Arc::clone(&snapshot), Arc::clone(&leader_status.balances));
            if is_news {
                let balances =
                    snapshot.budgets().iter().filter_map(|b| leader_status.balances.get(&b.name));
                METRICS.show_budgets(
                    balances.map(|pair| (&*pair.0.name, &pair.1)),
                    &snapshot.settings.currency,
                );
            }
            let policies = snapshot.policies().iter().map(|policy| &policy.mistakes);
            let mistakes = policies.chain(snapshot.budgets().iter().map(|budget| &budget.mistakes));
            METRICS.malformed.set(mistakes.map(|mistakes| i64::from(!mistakes.is_empty())).sum());
            has_failed = false;
            for ((kind, name), object) in &mut objects {
                let (resource, status) = match *kind {
                    compile::KIND => (POLICIES, policy_status(&snapshot, name, object)),
                    exception::KIND => (EXCEPTIONS, exception_status(&snapshot, name, object)),
                    budget::KIND => {
                        let is_new = |standing: &&Arc<Standing>| {
                            shown.get(name).is_none_or(|shown| !Arc::ptr_eq(shown, standing))
                        };
                        let Some(standing) = leader_status.balances.get(name).filter(is_new) else {
                            continue;
                        };
                        shown.insert(name.clone(), Arc::clone(standing));
                        let (budget, balance) = &**standing;
                        (BUDGETS, budgets::report(client, &snapshot, budget, balance, object).await)
                    }
                    _ => (
                        checks,
                        check_status(&snapshot, name, object, leader_status.damage.as_deref()),
                    ),
                };
                let Some(status) = status else { continue };
                match client.apply_status(resource, &json!({"name": name}), &status).await {
                    Ok(stored) => *object = stored,
                    Err(error) => {
                        tracing::warn!(kind, name, %error, "cannot write its status");
                        shown.remove(name);
                        has_failed = true;
                    }
                }
            }
        }
    };
    tokio::join!(futures::future::join_all(watches), reconcile);
}

/// The status to write, unless the object has it.
fn check_status(
    snapshot: &Snapshot,
    name: &str,
    object: &Value,
    damage: Option<&str>,
) -> Option<Value> {
    let check = snapshot.facts.checks.get(name).ok().flatten().filter(|check| check.is_ours)?;
    let (is_active, reason, message) = match (check_fault(snapshot, check), damage) {
        (Some(fault), _) => (false, "MalformedPolicy", fault),
        (None, Some(damage)) => (false, "JournalDamaged", damage.to_owned()),
        (None, None) => (true, "Active", "gpugate answers this check".to_owned()),
    };
    let wanted = condition(object, "Active", is_active, reason, message);
    (!conditions(object).contains(&wanted)).then(|| json!({"conditions": [wanted]}))
}

fn policy_status(snapshot: &Snapshot, name: &str, object: &Value) -> Option<Value> {
    // The two watches can differ for a moment, and the status must describe this very spec.
    let policy =
        snapshot.policy(name).filter(|policy| Some(&policy.source) == object.get("spec"))?;
    let ready = match policy.mistakes.first() {
        Some(mistake) => condition(object, "Ready", false, "MalformedPolicy", mistake.to_string()),
        None => condition(object, "Ready", true, "Valid", "The policy is in force".to_owned()),
    };
    let wanted =
        PolicyStatus { conditions: vec![ready], warnings: advice::warnings(snapshot, policy) };
    let present = object.get("status").and_then(|status| PolicyStatus::deserialize(status).ok());
    (present.as_ref() != Some(&wanted)).then(|| json!(wanted))
}

fn exception_status(snapshot: &Snapshot, name: &str, object: &Value) -> Option<Value> {
    let is_it = |exception: &&Arc<exception::Exception>| {
        exception.name == name && Some(&exception.source) == object.get("spec")
    };
    let exception = snapshot.exceptions.iter().find(is_it)?;
    let (is_active, reason, message) = match (exception.mistakes.first(), exception.spec.expires) {
        (Some(mistake), _) => (false, "Malformed", mistake.to_string()),
        (None, end) if end <= now() => {
            (false, "Expired", format!("It expired at {end}, and waives nothing for new work"))
        }
        (None, end) => (true, "Active", format!("It is in force until {end}")),
    };
    let wanted = ExceptionStatus {
        conditions: vec![condition(object, "Active", is_active, reason, message)],
    };
    (conditions(object) != wanted.conditions).then(|| json!(wanted))
}

fn conditions(object: &Value) -> Vec<Condition> {
    object
        .pointer("/status/conditions")
        .and_then(|list| Vec::deserialize(list).ok())
        .unwrap_or_default()
}

/// It keeps its transition time for as long as its status stays.
pub fn condition(
    object: &Value,
    kind: &str,
    holds: bool,
    reason: &str,
    message: String,
) -> Condition {
    let status = if holds { "True" } else { "False" };
    let before = conditions(object)
        .into_iter()
        .find(|before| before.kind == kind && before.status == status);
    Condition {
        kind: kind.to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message,
        last_transition_time: before
            .map_or_else(|| now().to_string(), |before| before.last_transition_time),
        observed_generation: object
            .pointer("/metadata/generation")
            .and_then(Value::as_i64)
            .unwrap_or_default(),
    }
}
