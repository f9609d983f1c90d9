//! One workload under one group of policies, with the values that they settle between them.

use super::caps::{QuotaEntry, Scope};
use super::compile::Policy;
use super::exception::Exception;
use super::finding::Code;
use super::flavors::{FlavorAccess, FlavorRules};
use super::route::{FlavorOffer, Route};
use super::run_time::RunTime;
use super::snapshot::Snapshot;
use super::spec::QueueRule;
use crate::model::account::{Account, Consumer};
use crate::model::facts::{Flavor, Lookup, Namespace};
use crate::model::field::Read;
use crate::model::gpus::Gpus;
use crate::model::labels;
use crate::model::placement::Placement;
use crate::model::time::Time;
use crate::model::workload::Workload;

/// What the rules are applied to.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub workload: &'a Workload,
    pub old: Option<&'a Workload>,
    pub submitter: Option<&'a str>,
    /// Given at the check; at the webhook they follow from the queue.
    pub offers: Option<&'a [FlavorOffer]>,
    /// Exceptions apply as they did at this time.
    pub submitted: Time,
    /// Whether Kueue has had its chance to keep the workload back.
    pub is_after_kueue: bool,
}

impl<'a> Subject<'a> {
    pub fn stored(workload: &'a Workload, submitted: Time) -> Self {
        Self {
            workload,
            old: None,
            submitter: workload.submitter(),
            offers: None,
            submitted,
            is_after_kueue: false,
        }
    }
}

pub struct EvalContext<'a> {
    pub snapshot: &'a Snapshot,
    pub workload: &'a Workload,
    /// What an update replaces.
    pub old: Option<&'a Workload>,
    pub submitter: Option<&'a str>,
    /// Sound policies, highest priority first.
    pub policies: Vec<&'a Policy>,
    pub exceptions: Vec<&'a Exception>,
    pub namespace: Lookup<'a, Namespace>,
    /// Whether Kueue has had its chance to keep the workload back.
    pub is_after_kueue: bool,
    /// Whether to judge the workload as the mutation would leave it. Warn and Audit change
    /// nothing, yet must report only what Enforce would refuse.
    pub as_if_mutated: bool,
    pub queue: Option<&'a str>,
    pub route: Route<'a>,
}

impl<'a> EvalContext<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        policies: Vec<&'a Policy>,
        subject: Subject<'a>,
        as_if_mutated: bool,
    ) -> Self {
        let Subject { workload, old, submitter, offers, submitted, is_after_kueue } = subject;
        let exceptions =
            snapshot.exceptions.iter().filter(|exception| exception.covers(workload, submitted));
        let mut context = Self {
            snapshot,
            workload,
            old,
            submitter,
            policies,
            exceptions: exceptions.map(|exception| &**exception).collect(),
            namespace: snapshot.facts.namespaces.get(&workload.namespace),
            is_after_kueue,
            as_if_mutated,
            queue: workload.queue(),
            route: Route::Unqueued,
        };
        if as_if_mutated || workload.queueing.is_deferred {
            context.queue = context.choose_queue();
        }
        context.route = match offers {
            Some(offers) => Route::offered(workload, offers),
            None => Route::of(workload, context.queue, snapshot),
        };
        context
    }

    pub fn is_at_check(&self) -> bool {
        matches!(self.route, Route::Offered(_))
    }

    pub fn waiver(&self, code: Code, about: Option<&str>) -> Option<&'a Exception> {
        self.exceptions.iter().copied().find(|exception| exception.waives(code, about))
    }

    /// Returns whether `policy` lets pods with this placement have the flavor.
    pub fn access(
        &self,
        policy: &Policy,
        flavor: &Flavor,
        placement: &Placement,
    ) -> FlavorAccess<'a> {
        let catalogue = &self.snapshot.settings.accelerators;
        FlavorRules { exceptions: &self.exceptions, catalogue }.access(policy, flavor, placement)
    }

    /// Returns whether every enforcing policy lets pods with this placement have the flavor.
    pub fn may_have(&self, flavor: &Flavor, placement: &Placement) -> bool {
        let mut enforcing = self.policies.iter().filter(|policy| policy.enforces());
        enforcing.all(|policy| self.access(policy, flavor, placement).is_usable())
    }

    pub fn team_key(&self) -> &'a str {
        self.policies.first().map_or("team", |policy| policy.team_key())
    }

    /// The labels that a Namespace binds and pod templates inherit, each once.
    pub fn billing_keys(&self) -> Vec<&'a str> {
        let required = self.policies.iter().flat_map(|policy| policy.required_labels());
        let mut keys: Vec<&str> = required.map(String::as_str).chain([self.team_key()]).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// The Namespace's value for a required or team label.
    pub fn bound(&self, key: &str) -> Option<&'a str> {
        let value = labels::value(&self.namespace.as_ref().ok().copied()??.labels, key)?;
        let requires = |policy: &&Policy| policy.required_labels().iter().any(|k| k == key);
        (key == self.team_key() || self.policies.iter().any(requires)).then_some(value)
    }

    pub fn label(&self, key: &str) -> Option<&'a str> {
        self.bound(key).or_else(|| self.workload.label(key))
    }

    pub fn consumer(&self) -> Consumer {
        Consumer {
            namespace: self.workload.namespace.clone(),
            team: self.label(self.team_key()).map(str::to_owned),
            user: self.submitter.map(str::to_owned),
        }
    }

    pub fn account(&self) -> Account {
        let recorded = self.billing_keys().into_iter();
        let labels = recorded.filter_map(|key| Some((key.to_owned(), self.label(key)?.to_owned())));
        Account { consumer: self.consumer(), labels: labels.collect() }
    }

    /// Whether a budget that can hold work covers the workload, on some flavor at least.
    pub fn is_budgeted(&self) -> bool {
        self.workload.is_accelerated()
            && !self.snapshot.budgets().is_empty()
            && self.snapshot.budgets_for(&self.account()).any(|budget| budget.is_enforced())
    }

    /// Whether one of the policy's caps covers the workload.
    pub fn is_capped_by(&self, policy: &Policy) -> bool {
        let covers = |scope: &Scope| {
            let user = self.submitter.filter(|_| *scope == Scope::User);
            scope.entry_for(policy, user) != QuotaEntry::Unlimited
        };
        self.workload.is_accelerated() && Scope::ALL.iter().any(covers)
    }

    pub fn run_time(&self) -> Read<Option<RunTime>> {
        RunTime::of(self.workload, self.policies.iter().find_map(|policy| policy.default_run_time))
    }

    fn choose_queue(&self) -> Option<&'a str> {
        let named = self.workload.queue();
        if self.keeps_own_queue() {
            return named;
        }
        match self.policy_queue() {
            // A queue that only the group's GPU pods got would keep the group from ever starting.
            Some(name) if !self.workload.queueing.is_group_member => Some(name),
            _ => named.or_else(|| self.namespace_default_queue()),
        }
    }

    fn keeps_own_queue(&self) -> bool {
        self.workload.queueing.is_queued_by_another
            || self.waiver(Code::MissingQueue, None).is_some()
    }

    /// Returns the queue that the policies give the workload, if it names none or they override it.
    pub fn policy_queue(&self) -> Option<&'a str> {
        let (name, overrides) = self.policies.iter().find_map(|policy| {
            let queue = policy.spec.queue.as_ref()?;
            let rule = queue.rules.iter().flatten().find(|rule| self.fits(rule));
            let name = rule.map(|rule| &rule.queue).or(queue.default.as_ref())?;
            Some((name.as_str(), queue.overrides == Some(true)))
        })?;
        let applies = (overrides || self.workload.queue().is_none()) && !self.keeps_own_queue();
        applies.then_some(name)
    }

    /// Kueue would pick a LocalQueue named `default` after us, too late for steering or a gate.
    fn namespace_default_queue(&self) -> Option<&'a str> {
        let key = [&self.workload.namespace, "/default"].concat();
        self.snapshot.facts.local_queues.get(&key).ok().flatten().map(|_| "default")
    }

    fn fits(&self, rule: &QueueRule) -> bool {
        let kind = self.workload.kind.as_str();
        let is_kind = |name: &String| name == kind || kind.replace("Cron", "") == *name;
        rule.min_gpus.is_none_or(|least| self.workload.gpus_per_group() >= Gpus::whole(least))
            && rule.kinds.as_ref().is_none_or(|kinds| kinds.is_empty() || kinds.iter().any(is_kind))
            && rule.labels.iter().flatten().all(|(key, value)| self.label(key) == Some(value))
    }
}
