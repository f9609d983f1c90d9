//! Putting the allowances of some namespaces together.

use std::collections::{BTreeSet, HashMap};

use super::capacity::TeamCapacity;
use super::limits::{NamespaceAccounts, budget_balance, shows_use};
use super::spending::SpendingHistory;
use super::status::{Allowance, Summary};
use super::terms;
use crate::ledger::run::UsageRecord;
use crate::ledger::state::LedgerState;
use crate::limits::Limits;
use crate::model::account::Account;
use crate::model::balance::Balance;
use crate::model::prose::cut;
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::budget::Budget;
use crate::policy::demand::namespace_context;

const MAX_SUMMARY_LENGTH: usize = 60;

/// All that an allowance is worked out from. The limits are the ones that the check decides by.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub limits: &'a Limits,
    pub ledger: &'a LedgerState,
    pub history: &'a SpendingHistory,
    /// Returns a namespace's capacity. That costs far more than the rest, so the publisher adds it. Returns
    /// None once this second's time for it is used up.
    pub capacity: &'a dyn Fn(&str) -> Option<Vec<TeamCapacity>>,
    pub now: Time,
}

/// Returns the allowance of each namespace, which is given with the names of its LocalQueues.
/// They are worked out together, because the open runs and the balances each take one pass.
pub fn allowances(
    namespaces: &[(&str, &BTreeSet<String>)],
    sources: Sources<'_>,
) -> Vec<Allowance> {
    let Sources { limits, ledger, history, now, .. } = sources;
    let snapshot = limits.snapshot();
    let wanted: BTreeSet<&str> = namespaces.iter().map(|(name, _)| *name).collect();
    let is_wanted = |account: &Account| wanted.contains(&*account.consumer.namespace);
    let mut open: HashMap<String, Vec<UsageRecord>> = HashMap::new();
    for record in ledger.open_use_of(is_wanted, now) {
        open.entry(record.account.consumer.namespace.clone()).or_default().push(record);
    }

    let mut drafts = Vec::new();
    for (namespace, queues) in namespaces {
        let open = open.get(*namespace).map_or(&[][..], Vec::as_slice);
        let job = Workload { namespace: (*namespace).to_owned(), ..Workload::default() };
        let context = namespace_context(snapshot, &job, now);
        let used = history.accounts_of(namespace).chain(open.iter().map(|it| &*it.account));
        let accounts = NamespaceAccounts::new(context.account(), used);
        let [last_month, this_month] = history.months_of(namespace, open);
        let caps = accounts.caps(limits);
        let fullest =
            caps.iter().filter_map(|(cap, room)| Some((cap, (*room)?))).min_by_key(|it| it.1);
        let gpus =
            fullest.and_then(|(cap, _)| Some(format!("{} of {}", cap.in_use.as_ref()?, cap.limit)));
        let allowance = Allowance {
            as_of: None,
            currency: snapshot.settings.currency.clone(),
            team: context.team().map(str::to_owned),
            summary: Summary { gpus: gpus.unwrap_or("no cap".to_owned()), ..Summary::default() },
            terms: terms::of(&context, queues),
            capacity: Vec::new(),
            caps: caps.into_iter().map(|(cap, _)| cap).collect(),
            budgets: Vec::new(),
            this_month,
            last_month,
            runs: history.runs_of(namespace, open),
        };
        let budgets = snapshot.budgets().iter().filter(|budget| accounts.shows(budget));
        drafts.push((allowance, budgets.map(|it| it.name.clone()).collect::<BTreeSet<_>>()));
    }

    let names = drafts.iter().flat_map(|(_, budgets)| budgets.iter().cloned()).collect();
    let balances = limits.balances_of(&names, ledger, now);
    let with_budgets = |(allowance, names): (Allowance, BTreeSet<String>)| {
        let own = balances.iter().filter(|(budget, _)| names.contains(&budget.name));
        finish(allowance, &own.map(|(budget, balance)| (&**budget, balance)).collect::<Vec<_>>())
    };
    drafts.into_iter().map(with_budgets).collect()
}

/// Adds the budgets and the rest of the summary.
fn finish(mut allowance: Allowance, budgets: &[(&Budget, &Balance)]) -> Allowance {
    allowance.budgets = budgets.iter().map(|(budget, it)| budget_balance(budget, it)).collect();
    let shared = budgets.iter().filter(|(budget, _)| shows_use(budget)).map(|(_, balance)| balance);
    let Allowance { summary, terms, this_month, currency, .. } = &mut allowance;
    summary.remaining = match shared.min_by_key(|balance| millionths_left(balance)) {
        Some(balance) => balance.with_units(balance.remaining),
        None if budgets.is_empty() => "no budget".to_owned(),
        None => "not shown".to_owned(),
    };
    summary.this_month = format!("{}h, {} {currency}", this_month.gpu_hours, this_month.cost);
    let priced = terms.flavors.iter().map(|flavor| match &flavor.price {
        Some(price) => format!("{} {price}", flavor.name),
        None => flavor.name.clone(),
    });
    summary.flavors = cut(&priced.collect::<Vec<_>>().join(", "), MAX_SUMMARY_LENGTH);
    allowance
}

/// Returns the share of its limit that the budget has left, in its scarcest measure.
fn millionths_left(balance: &Balance) -> u128 {
    let shares = balance.measures.iter().map(|measure| {
        let left = measure.of(balance.remaining).saturating_mul(1_000_000);
        left.checked_div(measure.of(balance.limit)).unwrap_or(0)
    });
    shares.min().unwrap_or(0)
}
