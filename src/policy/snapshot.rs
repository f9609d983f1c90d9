//! Everything that a decision depends on, as it was at one moment.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use super::budget::Budget;
use super::compile::{Policy, team_key_of};
use super::exception::Exception;
use super::house_rules::RuleReads;
use super::index::PolicyIndex;
use super::settings::Settings;
use super::spec::WorkloadMatch;
use crate::model::account::{Account, Consumer};
use crate::model::balance::Balance;
use crate::model::facts::{Facts, MissingFact};
use crate::model::gpus::Gpus;
use crate::model::kinds::ReadContext;
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::model::written::WrittenParts;
use crate::model::{keys, labels};

/// Where the facts come from, which decides what a missing one means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FactSource {
    /// A missing fact could not be read from the cluster, so a rule that needs the fact refuses.
    Cluster,
    /// A missing fact was not in the given files, or a command's caller may not read it. A rule that
    /// needs the fact is skipped.
    Files,
    /// The webhook is serving from files. Rules are skipped as for `Files`, but the answer is
    /// final, so a policy whose selector cannot be tested refuses. Otherwise a namespace that was
    /// left out of the files would escape the policy.
    ServedFiles,
}

/// The policies, budgets, exceptions, settings and facts. A snapshot is cheap to clone.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub source: FactSource,
    pub settings: Arc<Settings>,
    pub facts: Facts,
    /// The GPUs in use. They are set only for a running job that grows, a change of the rules, and
    /// the waiver of a gate.
    pub in_use: Option<Arc<[(Consumer, Gpus)]>>,
    /// The policies, sorted by highest priority first and then by name.
    policies: Arc<[Arc<Policy>]>,
    index: Arc<PolicyIndex>,
    /// What the house rules of any policy read beyond a `Workload`.
    written_parts: WrittenParts,
    pub has_house_rules: bool,
    pub has_rule_on_request: bool,
    /// The budgets, sorted by name.
    budgets: Arc<[Arc<Budget>]>,
    pub exceptions: Arc<[Arc<Exception>]>,
    /// The balance that each budget's status last showed, by the budget's name.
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
            written_parts: WrittenParts::default(),
            has_house_rules: false,
            has_rule_on_request: false,
            budgets: Arc::new([]),
            exceptions: Arc::new([]),
            balances: Arc::default(),
        }
    }

    /// Returns what is needed to read an object of this namespace into a `Workload`.
    pub fn context<'a>(&'a self, namespace: &'a str) -> ReadContext<'a> {
        ReadContext::new(namespace, &self.settings.catalogue, &self.facts)
    }

    /// Returns the same for an object that all house rules will judge, as they do at apply.
    pub fn context_for_validation<'a>(&'a self, namespace: &'a str) -> ReadContext<'a> {
        ReadContext { keeps: self.written_parts, ..self.context(namespace) }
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
        let mut reads = RuleReads::default();
        for policy in &policies {
            reads.extend(&policy.house_rules.reads);
        }
        (self.written_parts, self.has_rule_on_request) = (reads.written_parts(), reads.request());
        self.has_house_rules = policies.iter().any(|it| !it.house_rules.all.is_empty());
        self.policies = policies.into();
    }

    pub fn budgets(&self) -> &[Arc<Budget>] {
        &self.budgets
    }

    pub fn budgets_for(&self, account: &Account) -> impl Iterator<Item = &Arc<Budget>> {
        self.budgets.iter().filter(|budget| budget.covers(account))
    }

    /// Returns the budget's published balance, unless the balance is for another period or for
    /// other measures than the budget has now.
    pub fn current_balance(&self, budget: &Budget, now: Time) -> Option<&Balance> {
        let balance = self.balances.get(&budget.name)?;
        let is_current =
            balance.period.start == budget.period(now).start && balance.measures == budget.measures;
        is_current.then_some(&**balance)
    }

    /// Returns the team that a budget belongs to: the one that its scope names, or else the one that
    /// all of its namespaces belong to.
    pub fn team_of<'a>(&'a self, budget: &'a Budget) -> Option<&'a str> {
        let scope = &budget.spec.scope;
        let by_label = || {
            let mut keys =
                self.policies.iter().filter(|it| !it.is_selective()).map(|it| it.team_key());
            keys.find_map(|key| labels::value(&scope.labels, key))
        };
        let of_namespace = |name: &String| self.namespace_team(name);
        let by_namespaces = || {
            let first = of_namespace(scope.namespaces.first()?)?;
            scope.namespaces.iter().all(|name| of_namespace(name) == Some(first)).then_some(first)
        };
        scope.team.as_deref().or_else(by_label).or_else(by_namespaces)
    }

    /// Returns the team that the Namespace gives to every job.
    pub fn namespace_team(&self, namespace: &str) -> Option<&str> {
        let key = team_key_of(self.matching(namespace, true).map(|(policy, _)| policy));
        labels::value(&self.facts.namespaces.get(namespace).ok()??.labels, key)
    }

    pub fn set_budgets(&mut self, budgets: impl IntoIterator<Item = Arc<Budget>>) {
        self.budgets = budgets.into_iter().collect();
    }

    /// Returns each policy that applies to the workload. `old` is what an update replaces: a policy also
    /// judges the update that takes a workload out of its selector.
    pub fn policies_for<'a: 'w, 'w>(
        &'a self,
        workload: &'w Workload,
        old: Option<&'w Workload>,
    ) -> impl Iterator<Item = (&'a Policy, Option<MissingFact>)> {
        let candidates = self.matching(&workload.namespace, workload.is_accelerated());
        candidates.filter(move |(policy, _)| {
            let of_namespace = |key: &str| self.billing_label(policy, workload, key);
            policy.selects(workload, of_namespace)
                || old.is_some_and(|old| policy.selects(old, of_namespace))
        })
    }

    /// Returns the Namespace's value for a label that is the team's, or is required by this policy or by one for the
    /// whole namespace. A selector so matches a workload before that label is filled in, and in any mode.
    fn billing_label(&self, policy: &Policy, workload: &Workload, key: &str) -> Option<&str> {
        let namespace = self.facts.namespaces.get(&workload.namespace).ok()??;
        let value = labels::value(&namespace.labels, key)?;
        let matching =
            self.matching(&workload.namespace, workload.is_accelerated()).map(|(it, _)| it);
        let general: Vec<&Policy> =
            matching.filter(|it| it.is_valid() && !it.is_selective()).collect();
        let is_required = general
            .iter()
            .chain([&policy])
            .any(|it| it.required_labels().iter().any(|it| it == key));
        (is_required || key == team_key_of(general)).then_some(value)
    }

    /// Returns each policy that applies to some or all workloads in this namespace. A policy whose
    /// namespace selector cannot be tested is returned too, with the fact that is missing.
    pub fn matching<'a>(
        &'a self,
        namespace: &str,
        is_accelerated: bool,
    ) -> impl Iterator<Item = (&'a Policy, Option<MissingFact>)> {
        let lookup = self.facts.namespaces.get(namespace);
        let candidates = match &lookup {
            Ok(object) => self.index.candidates(namespace, object.map(|object| &object.labels)),
            Err(_) => (0..self.policies.len()).collect(),
        };
        candidates.into_iter().filter_map(move |position| {
            let policy = self.policies.get(position)?;
            let scope = &policy.spec.scope;
            if !is_accelerated && scope.workloads == WorkloadMatch::Accelerated {
                return None;
            }
            let Some(selector) = &scope.namespace_selector else { return Some((&**policy, None)) };
            let object = match &lookup {
                // Kubernetes gives every Namespace its name as a label, so that label is always
                // known.
                Err(need) if selector.keys().any(|key| key != keys::NAMESPACE_NAME) => {
                    return Some((&**policy, Some(need.clone())));
                }
                Err(_) => None,
                Ok(object) => *object,
            };
            let label = |key: &str| match key {
                keys::NAMESPACE_NAME => Some(namespace),
                _ => object?.labels.get(key).map(String::as_str),
            };
            selector.matches(label).then_some((&**policy, None))
        })
    }
}
