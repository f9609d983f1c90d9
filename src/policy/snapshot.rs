//! Everything that a decision rests on, at one moment.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use super::budget::Budget;
use super::compile::Policy;
use super::exception::Exception;
use super::index::PolicyIndex;
use super::settings::Settings;
use super::spec::WorkloadMatch;
use crate::model::account::{Account, Consumer};
use crate::model::balance::Balance;
use crate::model::facts::{Facts, MissingFact};
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::kinds::ReadContext;
use crate::model::time::Time;

/// Where the facts come from, which decides what a missing one means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FactSource {
    /// It could not be read, so a rule that needs it refuses.
    Cluster,
    /// It was not given, so a rule that needs it is skipped.
    Files,
    /// As for files, but this answer is final: a policy whose selector cannot be tested refuses,
    /// or a namespace left out of the files would escape it.
    ServedFiles,
}

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub source: FactSource,
    pub settings: Arc<Settings>,
    pub facts: Facts,
    /// The GPUs in use, read only for an elastic scale-up.
    pub in_use: Option<Arc<[(Consumer, Gpus)]>>,
    /// Highest priority first, then by name.
    policies: Arc<[Arc<Policy>]>,
    index: Arc<PolicyIndex>,
    /// By name.
    budgets: Arc<[Arc<Budget>]>,
    pub exceptions: Arc<[Arc<Exception>]>,
    /// By budget, as each one's status last said.
    pub balances: Arc<HashMap<String, Arc<Balance>>>,
}

impl Snapshot {
    pub fn new(source: FactSource, settings: Arc<Settings>) -> Self {
        Self {
            source,
            settings,
            facts: Facts::default(),
            in_use: None,
            policies: Arc::new([]),
            index: Arc::default(),
            budgets: Arc::new([]),
            exceptions: Arc::new([]),
            balances: Arc::default(),
        }
    }

    /// For reading an object of this namespace.
    pub fn context<'a>(&'a self, namespace: &'a str) -> ReadContext<'a> {
        ReadContext { namespace, catalogue: &self.settings.accelerators, facts: &self.facts }
    }

    pub fn with_gpus_in_use(&self, in_use: Vec<(Consumer, Gpus)>) -> Self {
        Self { in_use: Some(in_use.into()), ..self.clone() }
    }

    pub fn policies(&self) -> &[Arc<Policy>] {
        &self.policies
    }

    pub fn policy(&self, name: &str) -> Option<&Arc<Policy>> {
        self.policies.iter().find(|policy| policy.name == name)
    }

    pub fn set_policies(&mut self, policies: impl IntoIterator<Item = Arc<Policy>>) {
        let mut policies: Vec<Arc<Policy>> = policies.into_iter().collect();
        policies.sort_by_cached_key(|policy| (Reverse(policy.spec.priority), policy.name.clone()));
        self.index = Arc::new(PolicyIndex::of(&policies));
        self.policies = policies.into();
    }

    pub fn budgets(&self) -> &[Arc<Budget>] {
        &self.budgets
    }

    pub fn budgets_for(&self, account: &Account) -> impl Iterator<Item = &Arc<Budget>> {
        self.budgets.iter().filter(|budget| budget.covers(account))
    }

    /// Returns the budget's published balance, unless that is of an earlier period or other measures.
    pub fn current_balance(&self, budget: &Budget, now: Time) -> Option<&Balance> {
        let balance = self.balances.get(&budget.name)?;
        let is_current =
            balance.period.start == budget.period(now).start && balance.measures == budget.measures;
        is_current.then_some(&**balance)
    }

    pub fn set_budgets(&mut self, budgets: impl IntoIterator<Item = Arc<Budget>>) {
        self.budgets = budgets.into_iter().collect();
    }

    /// Each policy that applies to a workload in this namespace, or may: then with what is needed
    /// to tell.
    pub fn matching<'a>(
        &'a self,
        namespace: &'a str,
        is_accelerated: bool,
    ) -> impl Iterator<Item = (&'a Policy, Option<MissingFact>)> {
        let known = self.facts.namespaces.get(namespace);
        let places = match &known {
            Ok(found) => self.index.places(namespace, found.map(|found| &found.labels)),
            Err(_) => (0..self.policies.len()).collect(),
        };
        places.into_iter().filter_map(move |place| {
            let policy = self.policies.get(place)?;
            let scope = &policy.spec.scope;
            if !is_accelerated && scope.workloads == WorkloadMatch::Accelerated {
                return None;
            }
            let Some(selector) = &scope.namespace_selector else { return Some((&**policy, None)) };
            let found = match &known {
                // Kubernetes gives every Namespace its name as a label, so that one is always known.
                Err(need) if selector.keys().any(|key| key != keys::NAMESPACE_NAME) => {
                    return Some((&**policy, Some(need.clone())));
                }
                Err(_) => None,
                Ok(found) => *found,
            };
            let label = |key: &str| match key {
                keys::NAMESPACE_NAME => Some(namespace),
                _ => found?.labels.get(key).map(String::as_str),
            };
            selector.matches(label).then_some((&**policy, None))
        })
    }
}
