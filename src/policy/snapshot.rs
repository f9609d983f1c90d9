//! Everything that a decision rests on, at one moment.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use super::assess::Account;
use super::budget::Budget;
use super::budget::balance::Balance;
use super::caps::Holder;
use super::compile::Policy;
use super::exception::Exception;
use super::settings::Settings;
use super::shortlist::Shortlist;
use super::spec::Workloads;
use crate::model::facts::{Facts, Need};
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::kinds::Context;

/// Where the facts come from, which decides what a missing one means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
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
    pub source: Source,
    pub settings: Arc<Settings>,
    pub facts: Facts,
    /// The GPUs in use, read only for an elastic scale-up.
    pub in_use: Option<Arc<[(Holder, Gpus)]>>,
    /// Highest priority first, then by name.
    policies: Arc<[Arc<Policy>]>,
    shortlist: Arc<Shortlist>,
    /// By name.
    budgets: Arc<[Arc<Budget>]>,
    pub exceptions: Arc<[Arc<Exception>]>,
    /// By budget, as each one's status last said.
    pub balances: Arc<HashMap<String, Arc<Balance>>>,
}

impl Snapshot {
    pub fn new(source: Source, settings: Arc<Settings>) -> Self {
        Self {
            source,
            settings,
            facts: Facts::default(),
            in_use: None,
            policies: Arc::new([]),
            shortlist: Arc::default(),
            budgets: Arc::new([]),
            exceptions: Arc::new([]),
            balances: Arc::default(),
        }
    }

    /// For reading an object of this namespace.
    pub fn context<'a>(&'a self, namespace: &'a str) -> Context<'a> {
        Context { namespace, catalogue: &self.settings.accelerators, facts: &self.facts }
    }

    pub fn with_usage(&self, in_use: Vec<(Holder, Gpus)>) -> Self {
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
        self.shortlist = Arc::new(Shortlist::of(&policies));
        self.policies = policies.into();
    }

    pub fn budgets(&self) -> &[Arc<Budget>] {
        &self.budgets
    }

    pub fn budgets_for(&self, account: &Account) -> impl Iterator<Item = &Arc<Budget>> {
        self.budgets.iter().filter(|budget| budget.covers(account))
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
    ) -> impl Iterator<Item = (&'a Policy, Option<Need>)> {
        let known = self.facts.namespaces.get(namespace);
        let places = match &known {
            Ok(found) => self.shortlist.places(namespace, found.map(|found| &found.labels)),
            Err(_) => (0..self.policies.len()).collect(),
        };
        places.into_iter().filter_map(move |place| {
            let policy = self.policies.get(place)?;
            let scope = &policy.spec.scope;
            if !is_accelerated && scope.workloads == Workloads::Accelerated {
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
