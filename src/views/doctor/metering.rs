//! Tests that pods are metered, and says what the setting `countUnqueued` would change.

use super::diagnostic::Diagnostic;
use crate::cluster::client::{ApiError, NamespacedClient};
use crate::cluster::now;
use crate::journal::JournalError;
use crate::journal::reader::Journal;
use crate::ledger::run::{Source, UsageRecord};
use crate::limits::Limits;
use crate::model::account::Account;
use crate::model::amount::Amount;
use crate::model::gpus::Gpus;
use crate::model::prose::{joined, quoted};
use crate::model::time::Time;
use crate::policy::snapshot::Snapshot;
use crate::views::coverage::Coverage;
use crate::views::installation;

/// A journal that is absent or damaged gives no result here, because other tests report that.
pub async fn metering(cluster: &NamespacedClient) -> Result<Vec<Diagnostic>, ApiError> {
    let Ok(mut reader) = installation::reader(cluster, None).await else { return Ok(Vec::new()) };
    reader.read_rules(None).await?;
    let diagnose = async |journal: &Journal| diagnose(cluster, journal, &reader.snapshot).await;
    match installation::read_journal(cluster, diagnose).await.map_err(|error| error.downcast()) {
        Ok(diagnostics) => Ok(diagnostics),
        Err(Ok(JournalError::Api(error))) => Err(error),
        Err(_) => Ok(Vec::new()),
    }
}

async fn diagnose(
    cluster: &NamespacedClient,
    journal: &Journal,
    snapshot: &Snapshot,
) -> Result<Vec<Diagnostic>, JournalError> {
    let now = now();
    let coverage = Coverage::read(cluster, journal, now).await?;
    let fix = "The leader needs to list and watch pods and to get nodes, which this version's chart \
               grants. Its log names a right that it lacks.";
    let mut diagnostics = vec![match (coverage.since, coverage.stopped_at) {
        (None, _) => {
            Diagnostic::warning("Pods are not metered, so only admitted work counts.", fix)
        }
        (_, Some(time)) => {
            Diagnostic::warning(format!("Pods have not been metered since {time}."), fix)
        }
        (Some(time), None) => Diagnostic::ok(format!("Pods have been metered since {time}.")),
    }];
    if !snapshot.settings.count_unqueued {
        let mut effects = effects_on_caps(journal, snapshot, now);
        effects.extend(effects_on_budgets(cluster, journal, snapshot, now).await?);
        if !effects.is_empty() {
            diagnostics.push(Diagnostic::warning(
                format!(
                    "Unqueued pods are outside caps and budgets. With the setting countUnqueued, {}.",
                    joined(&effects, "and")
                ),
                "Submit what `gpugate audit` lists again, in a queue, or set countUnqueued: true. No pod is stopped, \
                 but new work may be held.",
            ));
        }
    }
    Ok(diagnostics)
}

fn effects_on_caps(journal: &Journal, snapshot: &Snapshot, now: Time) -> Vec<String> {
    let limits_with = |in_use| {
        Limits::from_published(&snapshot.with_gpus_in_use(in_use), &Account::default(), now)
    };
    let counted = journal.ledger.gpus_in_use(&snapshot.settings, now);
    let counted = limits_with(counted.into_iter().map(|(it, gpus)| (it.clone(), gpus)).collect());
    let unqueued = journal.ledger.pod_uses().filter(|pods| pods.source == Source::Unqueued);
    let unqueued: Vec<_> =
        unqueued.map(|it| (it.account.consumer.clone(), it.gpus_at(now))).collect();
    let added = limits_with(unqueued.clone());

    let mut effects = Vec::new();
    for cap in unqueued.iter().flat_map(|(consumer, _)| added.caps_for(consumer)) {
        let (before, more) = (counted.cap_usage().under(&cap.id), added.cap_usage().under(&cap.id));
        if more > Gpus::ZERO {
            let (id, after, limit) = (&cap.id, before + more, cap.limit);
            effects.push(format!(
                "{id} would use {after} GPUs instead of {before}, of {limit} (policy {})",
                quoted(&id.policy)
            ));
        }
    }
    effects.sort();
    effects.dedup();
    effects
}

async fn effects_on_budgets(
    cluster: &NamespacedClient,
    journal: &Journal,
    snapshot: &Snapshot,
    now: Time,
) -> Result<Vec<String>, JournalError> {
    let valid = snapshot.budgets().iter().filter(|budget| budget.errors.is_empty());
    let mut charges: Vec<_> = valid.map(|it| (it, it.period(now), Amount::ZERO)).collect();
    let Some(from) = charges.iter().map(|(_, period, _)| period.start).min() else {
        return Ok(Vec::new());
    };
    let mut charge = |record: UsageRecord| {
        for (budget, period, amount) in &mut charges {
            if record.source != Source::Unqueued || !budget.covers(&record.account) {
                continue;
            }
            let all =
                journal.ledger.adjustments.bill(&record.account, &record.owner, &record.intervals);
            for billed in all.iter().filter(|it| budget.charges(&it.allocation)) {
                *amount += billed.amount_in(billed.window.intersect(*period));
            }
        }
    };
    journal.usage(cluster, from, Time::NEVER, &mut charge).await?;
    for pods in journal.ledger.pod_uses() {
        charge(pods.record_until(now));
    }

    let mut effects = Vec::new();
    for (budget, _, amount) in charges.into_iter().filter(|(.., amount)| *amount != Amount::ZERO) {
        if let Some(balance) = snapshot.current_balance(budget, now) {
            effects.push(format!(
                "budget {} would be charged {} more, with {} left",
                quoted(&budget.name),
                balance.with_units(amount),
                balance.with_units(balance.remaining)
            ));
        }
    }
    Ok(effects)
}
