//! The caps and budgets that a namespace may see, with their balances.
//!
//! A tenant sees a limit only if an administrator has tied it to the namespace, or if the namespace's
//! own work has been charged under it. So no other team's or person's limit shows.

use std::collections::{BTreeMap, HashSet};

use super::status::{BudgetAmounts, BudgetBalance, CapBalance};
use crate::limits::Limits;
use crate::model::account::{Account, Consumer};
use crate::model::amount::Measure;
use crate::model::balance::Balance;
use crate::model::gpus::Gpus;
use crate::policy::budget::Budget;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::budget::status::PrintedBalance;
use crate::policy::caps::{OTHERS, Scope};

/// The accounts under which one namespace's work is charged.
pub struct NamespaceAccounts {
    /// What the Namespace itself gives to every job.
    own: Account,
    /// The accounts that its work has had lately, with the Namespace's present values.
    used: HashSet<Account>,
}

impl NamespaceAccounts {
    pub fn new<'a>(own: Account, used: impl Iterator<Item = &'a Account>) -> Self {
        let as_today = |account: &Account| {
            let mut account = account.clone();
            account.consumer.team = own.consumer.team.clone().or(account.consumer.team);
            account.labels.extend(own.labels.clone());
            account
        };
        Self { used: used.map(as_today).collect(), own }
    }

    pub fn shows(&self, budget: &Budget) -> bool {
        let (scope, own) = (&budget.spec.scope, &self.own);
        let names_namespace = scope.namespaces.contains(&own.consumer.namespace);
        let is_tied = names_namespace
            || (scope.team.is_some() && scope.team == own.consumer.team)
            || scope.labels.iter().any(|(key, value)| own.labels.get(key) == Some(value));
        // This is the job that comes closest to the scope. Only a budget that names the namespace
        // shows for a team or a label that the Namespace does not give.
        let closest = || {
            let mut job = own.clone();
            job.consumer.user = scope.users.first().cloned();
            if names_namespace {
                job.consumer.team = job.consumer.team.or(scope.team.clone());
                job.labels = scope.labels.clone().into_iter().chain(job.labels).collect();
            }
            job
        };
        (is_tied && budget.covers(&closest()))
            || self.used.iter().chain([own]).any(|account| budget.covers(account))
    }

    /// Returns the enforced caps, each with its room unless it is a user's.
    pub fn caps(&self, limits: &Limits) -> Vec<(CapBalance, Option<Gpus>)> {
        let consumers: HashSet<&Consumer> =
            self.used.iter().chain([&self.own]).map(|account| &account.consumer).collect();
        let mut caps = BTreeMap::new();
        for cap in consumers.into_iter().flat_map(|consumer| limits.caps_for(consumer)) {
            if cap.on_exhausted == OnExhausted::Warn {
                continue;
            }
            let (id, is_personal) = (&cap.id, cap.id.scope == Scope::User);
            let quota = limits.snapshot().policy(&id.policy).and_then(|it| id.scope.quota(it));
            let has_own_entry = quota.is_some_and(|quota| quota.contains_key(&id.name));
            let name = if is_personal && !has_own_entry { OTHERS } else { &id.name };
            let in_use = (!is_personal).then(|| limits.cap_usage().under(id));
            let room = in_use.map(|in_use| cap.limit - in_use);
            let balance = CapBalance {
                scope: id.scope.to_string(),
                name: name.to_owned(),
                policy: id.policy.clone(),
                limit: cap.limit.to_string(),
                in_use: in_use.map(|gpus| gpus.to_string()),
                remaining: room.map(|gpus| gpus.to_string()),
            };
            caps.insert((id.scope, name.to_owned(), id.policy.clone()), (balance, room));
        }
        caps.into_values().collect()
    }
}

/// Returns whether tenants see the budget's use, and not only its limit.
pub fn shows_use(budget: &Budget) -> bool {
    budget.errors.is_empty() && budget.spec.scope.users.is_empty()
}

pub fn budget_balance(budget: &Budget, balance: &Balance) -> BudgetBalance {
    let printed = PrintedBalance::of(balance);
    let amounts = |measure: Measure, printed: Option<_>| match printed {
        _ if !budget.errors.is_empty() => None,
        Some(amounts) if shows_use(budget) => Some(BudgetAmounts::from(amounts)),
        // A carry-over would tell what was used.
        Some(_) => {
            let limit = measure.show(budget.base_at(balance.period.start));
            Some(BudgetAmounts { limit, ..BudgetAmounts::default() })
        }
        None => None,
    };
    BudgetBalance {
        name: budget.name.clone(),
        period: budget.spec.period,
        on_exhausted: budget.spec.on_exhausted,
        flavors: budget.spec.scope.flavors.clone(),
        personal: !budget.spec.scope.users.is_empty(),
        malformed: !budget.errors.is_empty(),
        gpu_hours: amounts(Measure::Hours, printed.gpu_hours),
        cost: amounts(Measure::Cost, printed.cost),
        resets_at: balance.resets_at(),
        ends_at: balance.ends_at,
    }
}
