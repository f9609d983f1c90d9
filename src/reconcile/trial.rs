//! Whether a Job would start if it were submitted now.
//!
//! The Job goes through the code that a real one would: the webhook's mutation and rules, and then the
//! check's evaluation, the planner and the decision. Only Kueue's part is worked out anew,
//! in `trial_quota.rs`.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::bounds::{bound_by_finding, bound_by_limit};
use super::decision::{Outcome, decide};
use super::evaluation::Evaluation;
use super::kueue_queue;
use super::outlook::Outlook;
use super::preemption::caps_in_the_way;
use super::queue_key::QueueKey;
use crate::allowance::capacity::{Bound, Reason};
use crate::limits::limit::LimitId;
use crate::limits::planner::{NoStart, Planner};
use crate::model::duration::Seconds;
use crate::model::facts::MissingFact;
use crate::model::gpus::Gpus;
use crate::model::json::Json;
use crate::model::keys;
use crate::model::kueue::{Admission, Assignment, CheckEntry, KueueWorkload};
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::placement::Flavor;
use crate::model::prose::{quoted, sentence};
use crate::model::queues::ClusterQueue;
use crate::model::update::Update;
use crate::model::workload::Workload;
use crate::policy::compile::team_key_of;
use crate::policy::engine::{self, Submission};
use crate::policy::finding::{Action, Code, Verdict};
use crate::policy::flavors::model_of;
use crate::policy::route::{Route, carries_check};
use crate::policy::snapshot::Snapshot;

/// Stands for a submitter who has no limit or use of their own.
pub(super) const ANY_USER: &str = "any user";

/// Whose job is tried.
#[derive(Clone, Copy)]
pub struct Applicant<'a> {
    pub namespace: &'a str,
    pub team: Option<&'a str>,
    pub submitter: Option<&'a str>,
    /// Without it, the policy's default.
    pub run_time: Option<Seconds>,
}

/// A Job whose pods each ask for one unit of an accelerator on one flavor, and for nothing else.
#[derive(Clone, Copy)]
pub struct Trial<'a, 'o> {
    pub outlook: &'a Outlook<'o>,
    pub applicant: Applicant<'a>,
    pub flavor: &'a Flavor,
    pub resource: &'a str,
    /// The GPUs in one unit of the resource.
    pub weight: Gpus,
    /// The LocalQueue that the Job names, if it names one.
    pub queue: Option<&'a str>,
}

/// How a Job would start.
pub struct Start {
    pub queue: String,
    pub run_time: Option<Seconds>,
    /// Whether work of lower priority, or work on borrowed quota, would be stopped for it.
    pub preempts: bool,
}

/// Why a trial ended early.
enum Stop {
    Bound(Bound),
    Needs(MissingFact),
}

impl From<Bound> for Stop {
    fn from(bound: Bound) -> Self {
        Self::Bound(bound)
    }
}

impl Trial<'_, '_> {
    /// Tries a Job of this many pods. A house rule is the answer only if nothing else stops the Job.
    pub fn run(&self, pods: u32) -> Result<Start, Bound> {
        let mut snapshot = Cow::Borrowed(self.outlook.snapshot);
        loop {
            match self.attempt(pods, &snapshot) {
                Ok(start) => return Ok(start),
                Err(Stop::Bound(bound)) => return Err(bound),
                // Every kind that the Job needs has been listed, so a fact that is missing does not exist.
                Err(Stop::Needs(need)) => {
                    snapshot.to_mut().facts.table(need.kind).set_absent(&need.key)
                }
            }
        }
    }

    fn attempt(&self, pods: u32, snapshot: &Snapshot) -> Result<Start, Stop> {
        let (job, at_apply) = self.apply(pods, snapshot)?;
        let local = job.queue().ok_or_else(|| self.not_offered(None))?;
        let usable = self.usable_queue(&job, local, snapshot);
        let denials = self.unavoidable_denials(at_apply).findings;
        let (house_rules, others): (Vec<_>, Vec<_>) =
            denials.iter().partition(|it| it.rule.is_some());
        // A refusal outlasts a stop, so it is the better answer.
        let is_stopped = usable.as_ref().is_err_and(|it| it.reason == Reason::QueueStopped);
        if let Some(finding) = others.first().filter(|_| usable.is_ok() || is_stopped) {
            return Err(bound_by_finding(finding).into());
        }
        let (name, queue) = usable?;

        let workload = self.workload(&job, local, name, snapshot);
        let evaluation = Evaluation::of(&workload, Some(&job), None, snapshot, self.outlook.limits);
        let mut evaluation = evaluation.map_err(Stop::Needs)?;
        evaluation.verdict = self.unavoidable_denials(evaluation.verdict);
        evaluation.verdict.findings.retain(|finding| finding.rule.is_none());
        let is_checked = carries_check(queue, Some(&self.flavor.name), &snapshot.facts);
        let victims = match is_checked.map_err(Stop::Needs)? {
            true => self.check(&workload, &evaluation)?,
            false => Vec::new(),
        };
        let freed = self.outlook.quota_of(victims.iter(), name, &self.flavor.name);
        let room = self.quota(name, workload.gpus(), workload.priority, freed)?;
        if let Some(finding) = house_rules.first() {
            return Err(bound_by_finding(finding).into());
        }
        Ok(Start {
            queue: local.to_owned(),
            run_time: evaluation.demand.run_time,
            preempts: !victims.is_empty() || workload.gpus() > room.unused,
        })
    }

    fn submitter(&self) -> &str {
        self.applicant.submitter.unwrap_or(ANY_USER)
    }

    fn manifest(&self, pods: u32, snapshot: &Snapshot) -> Value {
        let (Applicant { namespace, team, run_time, .. }, flavor) = (self.applicant, self.flavor);
        let catalogue = &snapshot.settings.catalogue;
        let policies = || snapshot.matching(namespace, true).map(|(policy, _)| policy);
        let mut selector = flavor.node_labels.clone();
        // On a flavor that names no model, a job has to select an allowed one itself.
        if model_of(flavor, catalogue).is_none() {
            let model = policies().find_map(|policy| policy.models().first());
            selector.extend(catalogue.model_labels().next().map(str::to_owned).zip(model.cloned()));
        }
        let container =
            json!({"name": "main", "image": "trial", "resources": {"limits": {self.resource: 1}}});
        let hours = run_time.map(|time| time.as_hours());
        let metadata = json!({
            "name": "trial", "namespace": namespace,
            "labels": {team_key_of(policies()): team, keys::QUEUE: self.queue},
            "annotations": {keys::ESTIMATED_HOURS[0]: hours},
        });
        let pod = json!({
            "restartPolicy": "Never", "terminationGracePeriodSeconds": 30, "containers": [container],
            "nodeSelector": selector, "tolerations": [{"operator": "Exists"}],
        });
        let spec = json!({"suspend": true, "parallelism": pods, "completions": pods, "template": {"spec": pod}});
        // A merge leaves out the nulls.
        let mut job = json!({"apiVersion": "batch/v1", "kind": "Job"});
        json_patch::merge(&mut job, &json!({"metadata": metadata, "spec": spec}));
        job
    }

    /// Returns the Job as the webhook would store it, and what the rules would say of it.
    fn apply(&self, pods: u32, snapshot: &Snapshot) -> Result<(Workload, Verdict), Stop> {
        let unreadable = |cause: String| Bound::unknown(format!("A job cannot be tried: {cause}."));
        let read = |object: &Value| {
            let kind = snapshot.settings.catalogue.kind("batch", "Job");
            let kind = kind.ok_or_else(|| unreadable("Job is not a known kind".to_owned()))?;
            let context = snapshot.context_for_validation(self.applicant.namespace);
            kind.read(&Json::of(object), context).map_err(|error| unreadable(error.to_string()))
        };
        let mut object = self.manifest(pods, snapshot);
        let user_info = json!({"username": self.submitter(), "uid": "", "groups": [], "extra": {}});
        let written = read(&object)?;
        let submission = Submission {
            workload: &written,
            old: None,
            update: Update::default(),
            requester: Some(self.submitter()),
            user_info: Some(&user_info),
            owner_role: None,
            now: self.outlook.now,
            traceparent: None,
        };
        let mutation = engine::mutate(snapshot, &submission, &Json::of(&object));
        json_patch::patch(&mut object, &mutation.patch).map_err(|it| unreadable(it.to_string()))?;
        let job = Workload { created: self.outlook.now, ..read(&object)? };
        let verdict = engine::apply_rules(snapshot, &Submission { workload: &job, ..submission });
        match mutation.missing_facts.iter().chain(&verdict.missing_facts).next() {
            Some(need) => Err(Stop::Needs(need.clone())),
            None => Ok((job, verdict)),
        }
    }

    /// Keeps only the refusals that no choice of labels, images or pod settings would avoid.
    fn unavoidable_denials(&self, mut verdict: Verdict) -> Verdict {
        let snapshot = self.outlook.snapshot;
        verdict.findings.retain(|finding| {
            let rules = snapshot.policy(&finding.policy).map(|policy| &policy.house_rules.all);
            let rule =
                rules.into_iter().flatten().find(|it| Some(&*it.name) == finding.rule_name());
            let is_avoidable = match finding.code {
                Code::MissingRequiredLabel
                | Code::DisallowedImageRegistry
                | Code::MissingImageDigest => true,
                Code::UserNotInQuotaMap => self.applicant.submitter.is_none(),
                _ => rule.is_some_and(|rule| rule.reads.what_the_owner_writes()),
            };
            finding.action == Action::Deny && !is_avoidable
        });
        verdict
    }

    fn not_offered(&self, queue: Option<&str>) -> Bound {
        let object = queue.map(|name| ObjectRef::local_queue(self.applicant.namespace, name));
        let detail = match queue {
            Some(name) => {
                format!("The job would go to LocalQueue {}, which lacks this flavor.", quoted(name))
            }
            None => "The job would get no queue.".to_owned(),
        };
        Bound::new(Reason::NoQueue, "the choice of queue".to_owned(), object, detail)
    }

    /// Returns the ClusterQueue behind the LocalQueue, with its name, if Kueue could start the Job there.
    fn usable_queue<'s>(
        &self,
        job: &Workload,
        local_name: &str,
        snapshot: &'s Snapshot,
    ) -> Result<(&'s str, &'s ClusterQueue), Bound> {
        let local_object = ObjectRef::local_queue(self.applicant.namespace, local_name);
        let bound = |reason, object: ObjectRef, problem: &str| {
            let subject = format!("{} {}", object.kind, quoted(object.short_name()));
            let detail = format!("{subject} {problem}.");
            Bound::new(reason, format!("{subject}, which {problem}"), Some(object), detail)
        };
        let Some((local, queue)) = snapshot.facts.queues_behind(&job.namespace, local_name) else {
            return Err(bound(
                Reason::NoQueue,
                local_object,
                "does not exist or has no ClusterQueue",
            ));
        };
        if queue.quotas.get(&self.flavor.name).is_none_or(|it| !it.contains_key(self.resource)) {
            return Err(self.not_offered(Some(local_name)));
        }
        let cluster_object = ObjectKind::ClusterQueue.named(&local.cluster_queue);
        match kueue_queue::problem(job, local_name, &Route::Unqueued, snapshot) {
            None => Ok((&local.cluster_queue, queue)),
            Some(NoStart::QueueStopped) => {
                let object = if local.is_stopped { local_object } else { cluster_object };
                Err(bound(Reason::QueueStopped, object, "is stopped"))
            }
            Some(_) if queue.is_inactive => {
                Err(bound(Reason::QueueInactive, cluster_object, "is not active"))
            }
            Some(_) => {
                Err(bound(Reason::QueueInactive, cluster_object, "does not admit this namespace"))
            }
        }
    }

    /// Returns the Workload that Kueue would make, once it has been given the flavor.
    fn workload(
        &self,
        job: &Workload,
        local: &str,
        cluster_queue: &str,
        snapshot: &Snapshot,
    ) -> KueueWorkload {
        let facts = &snapshot.facts;
        let assignments = job.pod_sets.iter().map(|set| Assignment {
            name: set.name.clone(),
            count: set.count,
            wanted: set.count,
            flavors: [(self.resource.to_owned(), self.flavor.name.clone())].into(),
            per_pod: set.accelerators.clone(),
        });
        let checks =
            facts.queues_behind(&job.namespace, local).into_iter().flat_map(|it| &it.1.checks);
        let entry = |name: &String| CheckEntry {
            name: name.clone(),
            state: "Pending".to_owned(),
            message: String::new(),
        };
        let class = facts.default_class();
        let value =
            class.as_ref().and_then(|it| Some(facts.priority_classes.get(&it.name).ok()??.value));
        KueueWorkload {
            namespace: job.namespace.clone(),
            created: job.created,
            queue: local.to_owned(),
            priority: value.unwrap_or(0),
            priority_class: class,
            is_active: true,
            time_limit: job.time_limit().and_then(|text| text.parse().ok()).map(Seconds),
            pod_sets: job.pod_sets.clone(),
            admission: Some(Admission {
                cluster_queue: cluster_queue.to_owned(),
                assignments: assignments.collect(),
            }),
            checks: checks.map(|check| entry(&check.name)).collect(),
            ..KueueWorkload::default()
        }
    }

    /// Makes the check's decision, behind all the held work of the same or a higher priority. Returns the
    /// Workloads that `preemptWithinCaps` would stop.
    fn check(
        &self,
        workload: &KueueWorkload,
        evaluation: &Evaluation,
    ) -> Result<Vec<String>, Bound> {
        let Outlook { snapshot, limits, waiting, now, .. } = *self.outlook;
        let (candidate, key) = (evaluation.candidate(now), QueueKey::of(workload, u64::MAX));
        let mut planner = Planner::new(now, snapshot.settings.backfill_depth.into());
        for limit in candidate.limits(limits) {
            for place in waiting.places_between(&limit, None, &key) {
                planner.add(&limit, place);
            }
        }
        let state = evaluation.limit_state(workload, limits, planner.fit(limits, candidate));
        let decision = decide(&state, &evaluation.verdict, &workload.namespace);
        if decision.outcome == Outcome::Allow {
            return Ok(Vec::new());
        }
        let held_by: Vec<LimitId> = state.fit.misfits().map(|(limit, _)| limit).collect();
        if decision.outcome == Outcome::Hold
            && decision.figures.is_some()
            && let Some(caps) = caps_in_the_way(&state.fit, &held_by, &planner)
            && self.outlook.policy_without_preemption(&caps).is_none()
            && let Some(victims) =
                self.outlook.victims_for(evaluation, workload.priority, &caps, &mut planner)
            && !victims.is_empty()
        {
            return Ok(victims.into_iter().map(|(key, _)| key).collect());
        }
        // A decision's message starts with its code.
        let (_, detail) = decision.message.split_once(": ").unwrap_or_default();
        Err(match (evaluation.verdict.findings.first(), decision.figures) {
            (Some(finding), _) => bound_by_finding(finding),
            (None, Some(_)) if let Some(bound) = bound_by_limit(&state.fit, evaluation, detail) => {
                bound
            }
            _ => Bound::new(
                Reason::Policy,
                "a mistake in the configuration".to_owned(),
                None,
                sentence(detail),
            ),
        })
    }
}
