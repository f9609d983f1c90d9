//! The two questions that a request raises: what to add to it, and whether to let it in.

use std::collections::HashSet;

use json_patch::Patch;

use super::compile::Policy;
use super::context::{EvalContext, Subject};
use super::demand::Demand;
use super::finding::{Action, Code, Finding, Skipped, Verdict};
use super::mutate;
use super::patch::Editor;
use super::route::Route;
use super::rules::{self, RuleResults, Violation};
use super::snapshot::{FactSource, Snapshot};
use crate::model::facts::MissingFact;
use crate::model::field::Malformed;
use crate::model::json::Json;
use crate::model::keys;
use crate::model::kinds::Role;
use crate::model::path::FieldPath;
use crate::model::time::Time;
use crate::model::workload::Workload;

#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub workload: &'a Workload,
    /// What an update replaces.
    pub old: Option<&'a Workload>,
    /// Who sent it. None for a file.
    pub requester: Option<&'a str>,
    /// The role of the workload's owner, once the requester has been shown to be its controller.
    pub made_by: Option<Role>,
    pub now: Time,
    /// The review's span, if it is being traced. A new job keeps it, for the check to link to.
    pub traceparent: Option<&'a str>,
}

#[derive(Debug, Default)]
pub struct Mutation {
    pub patch: Patch,
    pub policies: Vec<String>,
    pub team: Option<String>,
    /// Facts without which the patch may be incomplete.
    pub needs: Vec<MissingFact>,
}

impl<'a> Submission<'a> {
    /// A child was judged and queued with its ancestor, so it passes untouched.
    pub fn is_child(&self) -> bool {
        matches!(self.made_by, Some(Role::Queued | Role::Intermediate))
    }

    /// A CronJob's Job is its stored template, which was judged when it last changed.
    fn is_scheduled(&self) -> bool {
        matches!(self.made_by, Some(Role::Schedule(_)))
    }

    /// Returns whether the update adds GPUs to an elastic job that is running.
    pub fn is_elastic_growth(&self) -> bool {
        self.old.is_some_and(|old| self.workload.elastic_growth(old).is_some())
    }

    /// Returns whether the request passes unjudged: a child, Kueue's own update, or an update of an
    /// object that is being deleted.
    pub fn is_exempt(&self, snapshot: &Snapshot) -> bool {
        let by_kueue = self.requester == Some(&snapshot.settings.kueue_username);
        self.is_child() || self.old.is_some_and(|old| by_kueue || old.is_deleting)
    }

    fn is_trusted(&self, snapshot: &Snapshot) -> bool {
        self.requester.is_some_and(|name| snapshot.settings.is_trusted_submitter(name))
    }

    /// An object that first asks for an accelerator is treated as a new one.
    fn is_new(&self) -> bool {
        self.old.is_none_or(|old| !old.is_accelerated() && self.workload.is_accelerated())
    }

    pub(super) fn subject(&self, snapshot: &Snapshot) -> Subject<'a> {
        Subject {
            workload: self.workload,
            old: self.old,
            submitter: self.submitter(snapshot),
            offers: None,
            submitted: self.now,
            is_after_kueue: snapshot.source == FactSource::Cluster && self.old.is_none(),
        }
    }

    fn submitter(&self, snapshot: &Snapshot) -> Option<&'a str> {
        let named = self.workload.submitter();
        if !self.is_new() {
            self.old.and_then(Workload::submitter)
        } else if self.is_trusted(snapshot) || self.is_scheduled() {
            named.or(self.requester)
        } else {
            self.requester
        }
    }
}

pub fn mutate(snapshot: &Snapshot, submission: &Submission<'_>, object: &Json<'_>) -> Mutation {
    let Submission { workload, old, .. } = *submission;
    // The manager cluster has already completed a MultiKueue copy, and must find it unchanged.
    let is_copy =
        workload.labels.contains_key(keys::MULTIKUEUE_ORIGIN) && submission.is_trusted(snapshot);
    if submission.is_exempt(snapshot) || is_copy {
        return Mutation::default();
    }
    let matching = snapshot.matching(&workload.namespace, workload.is_accelerated());
    let (mut needs, mut policies) = (Vec::new(), Vec::new());
    for (policy, need) in matching.filter(|(p, _)| p.enforces() && p.errors.is_empty()) {
        match need {
            Some(need) => needs.push(need),
            None => policies.push(policy),
        }
    }
    let context = (!policies.is_empty())
        .then(|| EvalContext::new(snapshot, policies, submission.subject(snapshot), true));

    let mut editor = Editor::new(object);
    match (&context, old) {
        (Some(context), _) if submission.is_new() => {
            mutate::complete(context, &mut editor);
            // A schedule's jobs are each reviewed, and traced, when they are made.
            let is_own =
                workload.metadata == FieldPath::of("metadata") && !workload.queueing.is_deferred;
            if let Some(traceparent) = submission.traceparent.filter(|_| is_own) {
                editor.set(&workload.annotation_path(keys::TRACEPARENT), traceparent);
            }
            needs.extend(context.namespace.clone().err());
            needs.extend(context.route.is_gated(&snapshot.facts).err());
            if let Route::Unknown(need) = &context.route {
                needs.push(need.clone());
            }
        }
        (context, Some(old)) => mutate::restore(context.as_ref(), workload, old, &mut editor),
        (_, None) => {}
    }
    let policies =
        context.iter().flat_map(|context| &context.policies).map(|policy| policy.name.clone());
    let team =
        context.as_ref().and_then(|context| context.label(context.team_key())).map(str::to_owned);
    Mutation { patch: editor.finish(), policies: policies.collect(), team, needs }
}

/// Returns what the policies' rules find. `limits::at_apply::validate` adds the caps and budgets.
pub fn apply_rules(snapshot: &Snapshot, submission: &Submission<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    if submission.is_exempt(snapshot) {
        return verdict;
    }
    let Submission { workload, old, .. } = *submission;
    let all_results = judge(snapshot, submission.subject(snapshot), submission.is_new());
    // The old object is judged only if there is something to excuse.
    let before =
        old.filter(|_| all_results.iter().any(|(_, results)| !results.violations.is_empty()));
    let before = before.map(|old| {
        (workload.adds_to(old), judge(snapshot, Subject::stored(old, submission.now), false))
    });

    for (policy, results) in all_results {
        let is_old = |violation: &Violation| {
            submission.is_scheduled()
                || before.as_ref().is_some_and(|(adds, before)| {
                    let earlier = before.iter().find(|(other, _)| other.name == policy.name);
                    !adds && violation.is_blanket
                        || earlier.is_some_and(|(_, r)| r.excuses(violation))
                })
        };
        record(&mut verdict, policy, results, is_old);
    }
    verdict
}

/// `kubectl debug` adds an image to a pod and nothing else, so only that image is judged.
pub fn validate_added_images(
    snapshot: &Snapshot,
    pod: &Workload,
    old: &Workload,
    now: Time,
) -> Verdict {
    let (mut added, known): (_, HashSet<_>) = (pod.clone(), old.images().collect());
    for set in &mut added.pod_sets {
        set.images.retain(|used| !known.contains(used));
    }
    let mut verdict = evaluate_without_excuses(snapshot, Subject::stored(&added, now));
    let codes = [
        Code::DisallowedImageRegistry,
        Code::MissingImageDigest,
        Code::InvalidImage,
        Code::MalformedPolicy,
    ];
    verdict.findings.retain(|finding| codes.contains(&finding.code));
    verdict
}

/// What a stored object breaks as it stands. `lacks_workload` if Kueue is known to have none for it.
pub fn audit(snapshot: &Snapshot, workload: &Workload, lacks_workload: bool, now: Time) -> Verdict {
    evaluate_without_excuses(
        snapshot,
        Subject { is_after_kueue: lacks_workload, ..Subject::stored(workload, now) },
    )
}

/// What one Kueue Workload of it would use.
pub fn demand(snapshot: &Snapshot, submission: &Submission<'_>) -> Demand {
    Demand::of(snapshot, submission.subject(snapshot))
}

/// Evaluates the workload without excusing old violations.
pub(super) fn evaluate_without_excuses(snapshot: &Snapshot, subject: Subject<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    for (policy, results) in judge(snapshot, subject, false) {
        record(&mut verdict, policy, results, |_| false);
    }
    verdict.drop_repeated_warnings();
    verdict
}

/// The answer for an object that cannot be read. It may ask for any number of GPUs.
pub fn refuse_unreadable(snapshot: &Snapshot, namespace: &str, malformed: &Malformed) -> Verdict {
    let mut verdict = Verdict::default();
    for (policy, _) in snapshot.matching(namespace, true) {
        let mut results = RuleResults::default();
        let problem = format!("{}.", malformed.problem);
        results.add(Code::Undecidable, malformed.field.clone(), problem, "Correct the value.");
        record(&mut verdict, policy, results, |_| false);
    }
    verdict
}

/// Each matching policy's report on one object.
fn judge<'a>(
    snapshot: &'a Snapshot,
    subject: Subject<'a>,
    is_new: bool,
) -> Vec<(&'a Policy, RuleResults)> {
    let workload = subject.workload;
    let matching: Vec<_> =
        snapshot.matching(&workload.namespace, workload.is_accelerated()).collect();
    let sound = || {
        matching.iter().filter(|(p, need)| need.is_none() && p.errors.is_empty()).map(|(p, _)| *p)
    };
    // A policy on trial must not change what the enforced ones decide, even with a higher priority.
    let context = |trial: bool| {
        sound().any(|policy| policy.enforces() != trial).then(|| {
            let policies = sound().filter(|policy| trial || policy.enforces()).collect();
            EvalContext::new(snapshot, policies, subject, trial && is_new)
        })
    };
    let (enforced, on_trial) = (context(false), context(true));

    let results = |(policy, need): &(&'a Policy, Option<MissingFact>)| {
        let mut results = RuleResults::default();
        let context = if policy.enforces() { &enforced } else { &on_trial };
        match (need, policy.errors.first(), context) {
            (Some(need), ..) => {
                results.skip(SELECTOR, need);
            }
            (_, Some(error), _) => results.malformed_policy(error),
            (_, _, Some(context)) => {
                rules::apply(context, policy, &mut results);
                results.team = context.label(context.team_key()).map(str::to_owned);
            }
            (None, None, None) => {}
        }
        close_gaps(snapshot.source, &mut results);
        (*policy, results)
    };
    matching.iter().map(results).collect()
}

const SELECTOR: &str = "match.namespaceSelector";

/// Turns a rule that lacks a fact into a refusal, wherever nobody else will judge the workload.
fn close_gaps(source: FactSource, results: &mut RuleResults) {
    let (problem, fix) = match source {
        FactSource::Files => return,
        FactSource::ServedFiles => {
            ("is not in the policy files", "Ask an administrator to add it.")
        }
        FactSource::Cluster => {
            ("could not be read", "Try again; if this lasts, tell an administrator.")
        }
    };
    let gap = results.skipped.iter().find(|gap| match source {
        FactSource::Cluster => gap.is_binding,
        _ => gap.rule == SELECTOR,
    });
    if let Some(gap) = gap {
        let problem = format!("cannot be judged: {} {problem}.", gap.needs);
        results.add(Code::Undecidable, FieldPath::of("metadata"), problem, fix).is_blanket = true;
    }
}

fn record(
    verdict: &mut Verdict,
    policy: &Policy,
    results: RuleResults,
    is_old: impl Fn(&Violation) -> bool,
) {
    verdict.policies.push(policy.name.clone());
    verdict.team = verdict.team.take().or(results.team);
    for violation in results.violations {
        let action = match policy.action() {
            _ if violation.waiver.is_some() => Action::Waived,
            Action::Deny if violation.is_warning_only || is_old(&violation) => Action::Warn,
            action => action,
        };
        let Violation { code, field, problem, fix, waiver, .. } = violation;
        let message = format!("{field} {problem}");
        verdict.add(
            Finding {
                code,
                action,
                policy: policy.name.clone(),
                field,
                message,
                fix,
                exception: waiver,
            },
            policy.spec.help_url.as_ref(),
        );
    }
    for gap in results.skipped {
        verdict.needs.extend(gap.need.filter(|need| !verdict.needs.contains(need)));
        if gap.is_listed {
            verdict.skipped.push(Skipped {
                policy: policy.name.clone(),
                rule: gap.rule,
                needs: gap.needs,
            });
        }
    }
}
