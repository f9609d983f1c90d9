//! What the rules and the mutation read: one workload, the policies that apply to it, and the
//! values that those policies decide together, such as the queue and the team.

use std::cell::OnceCell;

use serde_json::Value;

use super::caps::{QuotaEntry, Scope};
use super::compile::{Policy, team_key_of};
use super::exception::Exception;
use super::finding::Code;
use super::flavors::{FlavorAccess, FlavorRules};
use super::house_rules::evaluation::FlavorFailures;
use super::route::{FlavorOffer, Route};
use super::run_time::RunTime;
use super::snapshot::Snapshot;
use super::spec::QueueRule;
use crate::model::account::{Account, Consumer};
use crate::model::facts::{Lookup, Namespace};
use crate::model::field::Read;
use crate::model::gpus::Gpus;
use crate::model::labels;
use crate::model::placement::{Flavor, Placement};
use crate::model::time::Time;
use crate::model::update::Update;
use crate::model::workload::Workload;

/// The workload that the rules are applied to, and the circumstances of its submission.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub workload: &'a Workload,
    pub old: Option<&'a Workload>,
    pub update: Update,
    pub submitter: Option<&'a str>,
    /// See [`Submission::user_info`](super::engine::Submission::user_info).
    pub user_info: Option<&'a Value>,
    /// The flavors that the AdmissionCheck evaluates. None at the webhook, where the flavors follow
    /// from the queue.
    pub offers: Option<&'a [FlavorOffer]>,
    /// When the workload was submitted. An exception applies if it had not expired by then.
    pub submitted: Time,
    /// Whether Kueue has already seen the workload, and so would have suspended or gated it.
    pub is_after_kueue: bool,
    /// Whether a schedule is creating the workload, so that most violations only warn.
    pub is_scheduled: bool,
}

impl<'a> Subject<'a> {
    /// Returns the subject for an object that is already stored, outside any request.
    pub fn stored(workload: &'a Workload, submitted: Time) -> Self {
        Self {
            workload,
            old: None,
            update: Update::default(),
            submitter: workload.submitter(),
            user_info: None,
            offers: None,
            submitted,
            is_after_kueue: false,
            is_scheduled: false,
        }
    }
}

/// Which form of the workload a context describes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkloadView {
    /// The workload exactly as it was given.
    Unchanged,
    /// The workload as the mutation would leave it. The mutation itself uses this view. So do
    /// policies in Warn and Audit mode, which change nothing but must report only what Enforce
    /// would refuse.
    Mutated,
}

pub struct EvalContext<'a> {
    pub snapshot: &'a Snapshot,
    pub workload: &'a Workload,
    /// The stored object that an update replaces.
    pub old: Option<&'a Workload>,
    pub update: Update,
    pub submitter: Option<&'a str>,
    pub user_info: Option<&'a Value>,
    pub submitted: Time,
    /// The valid policies that match the workload, in order of precedence.
    pub policies: Vec<&'a Policy>,
    pub exceptions: Vec<&'a Exception>,
    pub namespace: Lookup<'a, Namespace>,
    /// Whether Kueue has already seen the workload, and so would have suspended or gated it.
    pub is_after_kueue: bool,
    /// Whether a schedule is creating the workload, so that most violations only warn.
    pub is_scheduled: bool,
    pub view: WorkloadView,
    /// The LocalQueue that the workload goes to, in this view.
    pub queue: Option<&'a str>,
    pub route: Route<'a>,
    /// Steering asks about each flavor many times, so the house rules' answers are kept.
    pub(super) flavor_failures: OnceCell<FlavorFailures>,
}

impl<'a> EvalContext<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        policies: Vec<&'a Policy>,
        subject: Subject<'a>,
        view: WorkloadView,
    ) -> Self {
        let Subject {
            workload,
            old,
            update,
            submitter,
            user_info,
            offers,
            submitted,
            is_after_kueue,
            is_scheduled,
        } = subject;
        let exceptions =
            snapshot.exceptions.iter().filter(|exception| exception.covers(workload, submitted));
        let mut context = Self {
            snapshot,
            workload,
            old,
            update,
            submitter,
            user_info,
            submitted,
            policies,
            exceptions: exceptions.map(|exception| &**exception).collect(),
            namespace: snapshot.facts.namespaces.get(&workload.namespace),
            is_after_kueue,
            is_scheduled,
            view,
            queue: workload.queue(),
            route: Route::Unqueued,
            flavor_failures: OnceCell::new(),
        };
        if view == WorkloadView::Mutated || workload.queueing.jobs_choose_queue {
            context.queue = context.choose_queue();
        }
        context.route = match offers {
            Some(offers) => Route::offered(workload, offers),
            None => Route::of(workload, context.queue, snapshot),
        };
        context
    }

    /// Returns the context of another form of the workload, in the same request.
    pub fn with<'b>(&'b self, workload: &'b Workload, view: WorkloadView) -> EvalContext<'b> {
        let Self {
            old, update, submitter, user_info, submitted, is_after_kueue, is_scheduled, ..
        } = *self;
        let subject = Subject {
            workload,
            old,
            update,
            submitter,
            user_info,
            offers: None,
            submitted,
            is_after_kueue,
            is_scheduled,
        };
        EvalContext::new(self.snapshot, self.policies.clone(), subject, view)
    }

    /// Returns whether an update makes the object ask for an accelerator for the first time.
    pub fn is_first_use_of_gpus(&self) -> bool {
        self.old.is_some_and(|old| self.workload.gains_accelerators(old))
    }

    /// Returns whether the AdmissionCheck is evaluating, rather than the webhook or a command.
    pub fn is_at_check(&self) -> bool {
        matches!(self.route, Route::Offered(_))
    }

    /// Returns whether this is the first of the policies. It reports what concerns all of them alike.
    pub fn is_first(&self, policy: &Policy) -> bool {
        self.policies.first().is_some_and(|first| first.name == policy.name)
    }

    /// Returns the exception that waives `code` for this value or, given None, for every value.
    pub fn exception_for(&self, code: Code, value: Option<&str>) -> Option<&'a Exception> {
        self.exceptions.iter().copied().find(|exception| exception.waives(code, value))
    }

    /// Returns what the policy's lists of flavors and models say of the flavor, for pods with this placement.
    pub fn access(
        &self,
        policy: &Policy,
        flavor: &Flavor,
        placement: &Placement,
    ) -> FlavorAccess<'a> {
        let catalogue = &self.snapshot.settings.catalogue;
        FlavorRules { exceptions: &self.exceptions, catalogue }.access(policy, flavor, placement)
    }

    /// Returns whether those lists and the policy's house rules let the pods have the flavor.
    pub fn policy_allows_flavor(
        &self,
        policy: &Policy,
        flavor: &Flavor,
        placement: &Placement,
    ) -> bool {
        self.access(policy, flavor, placement).is_usable()
            && !self.house_rules_forbid(policy, flavor)
    }

    /// Returns whether every enforcing policy lets pods with this placement have the flavor.
    pub fn may_have(&self, flavor: &Flavor, placement: &Placement) -> bool {
        let mut enforcing = self.policies.iter().filter(|policy| policy.enforces());
        enforcing.all(|policy| self.policy_allows_flavor(policy, flavor, placement))
    }

    pub fn team_key(&self) -> &'a str {
        team_key_of(self.policies.iter().copied())
    }

    pub fn team(&self) -> Option<&'a str> {
        self.label(self.team_key())
    }

    /// Returns the keys of the required labels and the team label, each once. The Namespace's value
    /// for these labels takes precedence, and pod templates inherit them.
    pub fn billing_keys(&self) -> Vec<&'a str> {
        let required = self.policies.iter().flat_map(|policy| policy.required_labels());
        let mut keys: Vec<&str> = required.map(String::as_str).chain([self.team_key()]).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// Returns the Namespace's value for `key`, if `key` is a required label or the team label.
    pub fn namespace_label(&self, key: &str) -> Option<&'a str> {
        let value = labels::value(&self.namespace.as_ref().ok().copied()??.labels, key)?;
        let requires = |policy: &&Policy| policy.required_labels().iter().any(|k| k == key);
        (key == self.team_key() || self.policies.iter().any(requires)).then_some(value)
    }

    /// Returns a label's effective value: the Namespace's if that applies, or else the workload's.
    pub fn label(&self, key: &str) -> Option<&'a str> {
        self.namespace_label(key).or_else(|| self.workload.label(key))
    }

    pub fn consumer(&self) -> Consumer {
        Consumer {
            namespace: self.workload.namespace.clone(),
            team: self.team().map(str::to_owned),
            user: self.submitter.map(str::to_owned),
        }
    }

    pub fn account(&self) -> Account {
        let recorded = self.billing_keys().into_iter();
        let labels = recorded.filter_map(|key| Some((key.to_owned(), self.label(key)?.to_owned())));
        Account { consumer: self.consumer(), labels: labels.collect() }
    }

    /// Returns whether an enforced budget covers the workload, on at least one flavor.
    pub fn is_budgeted(&self) -> bool {
        self.workload.is_accelerated()
            && !self.snapshot.budgets().is_empty()
            && self.snapshot.budgets_for(&self.account()).any(|budget| budget.is_enforced())
    }

    /// Returns whether one of the policy's caps covers the workload.
    pub fn is_capped_by(&self, policy: &Policy) -> bool {
        let covers = |scope: &Scope| {
            // Only the user cap can exempt anyone, so the other scopes need no name.
            let user = if *scope == Scope::User { self.submitter } else { None };
            scope.entry_for(policy, user) != QuotaEntry::Unlimited
        };
        self.workload.is_accelerated() && Scope::ALL.iter().any(covers)
    }

    /// Returns whether the workload is a job, or a service that a policy gives a run time.
    pub fn has_run_time(&self) -> bool {
        !self.workload.is_service
            || self.policies.iter().any(|it| it.has_run_time_for(self.workload))
    }

    pub fn run_time(&self) -> Read<Option<RunTime>> {
        if !self.has_run_time() {
            return Ok(None);
        }
        let mut policies = self.policies.iter().filter(|it| it.has_run_time_for(self.workload));
        RunTime::of(self.workload, policies.find_map(|policy| policy.default_run_time))
    }

    fn choose_queue(&self) -> Option<&'a str> {
        if self.keeps_own_queue() {
            return self.workload.queue();
        }
        let named = self.workload.stated_queue();
        match self.policy_queue() {
            // A queue that only the group's GPU pods got would keep the group from ever starting.
            Some(name) if !self.workload.queueing.is_group_member => Some(name),
            _ => named.or_else(|| self.namespace_default_queue()),
        }
    }

    fn keeps_own_queue(&self) -> bool {
        self.workload.queueing.is_queued_by_another
            || self.exception_for(Code::MissingQueue, None).is_some()
    }

    /// Returns the queue that the policies give the workload, if the workload names no queue or
    /// the policies override the one that it names.
    pub fn policy_queue(&self) -> Option<&'a str> {
        let (name, overrides) = self.policies.iter().find_map(|policy| {
            let queue = policy.spec.queue.as_ref()?;
            let rule = queue.rules.iter().flatten().find(|rule| self.matches_queue_rule(rule));
            let name = rule.map(|rule| &rule.queue).or(queue.default.as_ref())?;
            Some((name.as_str(), queue.overrides == Some(true)))
        })?;
        let applies =
            (overrides || self.workload.stated_queue().is_none()) && !self.keeps_own_queue();
        applies.then_some(name)
    }

    /// Returns `default` if the namespace has a LocalQueue of that name. Kueue would pick that
    /// queue itself, but only after our webhook, which is too late for steering or a gate.
    fn namespace_default_queue(&self) -> Option<&'a str> {
        let key = [&self.workload.namespace, "/default"].concat();
        self.snapshot.facts.local_queues.get(&key).ok().flatten().map(|_| "default")
    }

    fn matches_queue_rule(&self, rule: &QueueRule) -> bool {
        rule.min_gpus.is_none_or(|min_gpus| self.workload.gpus_per_group() >= Gpus::whole(min_gpus))
            && rule
                .kinds
                .as_ref()
                .is_none_or(|kinds| kinds.is_empty() || self.workload.is_one_of(kinds))
            && rule.labels.iter().flatten().all(|(key, value)| self.label(key) == Some(value))
    }
}
