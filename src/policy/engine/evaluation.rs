//! Runs the rules of every matching policy, and turns their violations into a [`Verdict`].
//!
//! A violation's action depends on the policy's mode, on exceptions, and on whether the violation
//! is *excused*. An update is excused the violations that the stored object already had, so that a
//! new policy does not block suspending, scaling down or cleaning up existing work.

use std::collections::HashSet;

use serde_json::Value;

use super::submission::Submission;
use crate::model::facts::MissingFact;
use crate::model::field::Malformed;
use crate::model::path::FieldPath;
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::compile::Policy;
use crate::policy::context::{EvalContext, Subject, WorkloadView};
use crate::policy::finding::{Action, Code, Finding, SELECTOR_RULE, Skipped, Verdict};
use crate::policy::rules::{self, Excuses, RuleResults, Violation};
use crate::policy::snapshot::{FactSource, Snapshot};

/// Returns what the policies' rules find. `limits::at_apply::validate` adds the caps and budgets.
pub fn apply_rules(snapshot: &Snapshot, submission: &Submission<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    if submission.is_exempt(snapshot) {
        return verdict;
    }
    let view = if submission.is_new() { WorkloadView::Mutated } else { WorkloadView::Unchanged };
    let all_results = evaluate_policies(snapshot, submission.subject(snapshot), view);
    // The old object is evaluated only if there is something to excuse.
    let has_violations = all_results.iter().any(|(_, results)| !results.violations.is_empty());
    let baseline = if has_violations { Baseline::of(snapshot, submission) } else { None };

    for (policy, results) in all_results {
        let is_excused = |violation: &Violation| {
            (submission.is_scheduled() && !(submission.is_new() && violation.refuses_scheduled_job))
                || baseline.as_ref().is_some_and(|baseline| baseline.excuses(policy, violation))
        };
        add_to_verdict(&mut verdict, policy, results, is_excused);
    }
    verdict
}

/// What the policies find in the stored object that an update replaces.
struct Baseline<'a> {
    excuses: Vec<(&'a Policy, Excuses)>,
    /// Whether the update could make any rule's result worse.
    could_get_worse: bool,
}

impl<'a> Baseline<'a> {
    /// Returns None for a create.
    fn of(snapshot: &'a Snapshot, submission: &Submission<'a>) -> Option<Self> {
        let old = submission.old?;
        // A rule about the requester sees the same one, so that a controller's update breaks nothing new.
        let subject =
            Subject { user_info: submission.user_info, ..Subject::stored(old, submission.now) };
        let results = evaluate_policies(snapshot, subject, WorkloadView::Unchanged).into_iter();
        Some(Self {
            excuses: results.map(|(policy, results)| (policy, Excuses::of(results))).collect(),
            could_get_worse: submission.workload.could_worsen(old),
        })
    }

    fn excuses(&self, policy: &Policy, violation: &Violation) -> bool {
        if violation.replaces_all_rules {
            // The rules did not run, so there is nothing to compare.
            return !self.could_get_worse;
        }
        let old = self.excuses.iter().find(|(other, _)| other.name == policy.name);
        old.is_some_and(|(_, excuses)| excuses.cover(violation))
    }
}

/// Evaluates only the images that an update adds to a pod, and the house rules that the pod did not break
/// before, because `kubectl debug` adds a container and changes nothing else.
pub fn validate_ephemeral_containers(
    snapshot: &Snapshot,
    pod: &Workload,
    old: &Workload,
    user_info: Option<&Value>,
    now: Time,
) -> Verdict {
    let judge = |pod| {
        evaluate_without_excuses(snapshot, Subject { user_info, ..Subject::stored(pod, now) })
    };
    let old_images: HashSet<_> = old.images().collect();
    let mut added = pod.clone();
    for set in &mut added.pod_sets {
        set.images.retain(|used| !old_images.contains(used));
    }
    let mut verdict = judge(&added);
    let codes = [
        Code::DisallowedImageRegistry,
        Code::MissingImageDigest,
        Code::InvalidImage,
        Code::MalformedPolicy,
    ];
    // Without the Namespace, a policy with a selector has not judged the image at all.
    let lacks_namespace = snapshot.facts.namespaces.get(&pod.namespace).is_err();
    verdict.findings.retain(|finding| {
        let is_unjudged = lacks_namespace && finding.code == Code::Undecidable;
        finding.rule.is_none() && (codes.contains(&finding.code) || is_unjudged)
    });
    if snapshot.policies_for(pod, None).any(|(policy, _)| !policy.house_rules.all.is_empty()) {
        let key = |it: &Finding| (it.policy.clone(), it.rule_name().map(str::to_owned), it.code);
        let earlier: HashSet<_> = judge(old).findings.iter().map(key).collect();
        for finding in judge(pod).findings {
            if finding.rule.is_some() && !earlier.contains(&key(&finding)) {
                let help_url =
                    snapshot.policy(&finding.policy).and_then(|it| it.spec.help_url.as_ref());
                verdict.add(finding, help_url);
            }
        }
    }
    verdict
}

/// Returns the rules that a stored object breaks now. `has_no_kueue_workload` says that Kueue is
/// known to have made no Workload for the object.
pub fn audit(
    snapshot: &Snapshot,
    workload: &Workload,
    has_no_kueue_workload: bool,
    now: Time,
) -> Verdict {
    let subject =
        Subject { is_after_kueue: has_no_kueue_workload, ..Subject::stored(workload, now) };
    evaluate_without_excuses(snapshot, subject)
}

/// Evaluates the workload without excusing old violations.
pub fn evaluate_without_excuses(snapshot: &Snapshot, subject: Subject<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    for (policy, results) in evaluate_policies(snapshot, subject, WorkloadView::Unchanged) {
        add_to_verdict(&mut verdict, policy, results, |_| false);
    }
    verdict.drop_repeated_warnings();
    verdict
}

/// Returns the verdict on an object that cannot be read. Such an object may ask for any number of
/// GPUs and have any labels, so every policy for accelerated workloads of its kind applies.
pub fn refuse_unreadable(snapshot: &Snapshot, named: &Workload, malformed: &Malformed) -> Verdict {
    let mut verdict = Verdict::default();
    for (policy, _) in snapshot.matching(&named.namespace, true) {
        if !policy.kinds().is_empty() && !named.is_one_of(policy.kinds()) {
            continue;
        }
        let mut results = RuleResults::default();
        let problem = format!("{}.", malformed.problem);
        results.add(Code::Undecidable, malformed.field.clone(), problem, "Correct the value.");
        add_to_verdict(&mut verdict, policy, results, |_| false);
    }
    verdict
}

/// Returns each matching policy's results for one object. Enforcing policies see the object
/// unchanged, because their mutation has already run. The others see `non_enforcing_view`.
fn evaluate_policies<'a>(
    snapshot: &'a Snapshot,
    subject: Subject<'a>,
    non_enforcing_view: WorkloadView,
) -> Vec<(&'a Policy, RuleResults)> {
    let workload = subject.workload;
    let matching: Vec<_> = snapshot.policies_for(workload, subject.old).collect();
    let applicable = || {
        let valid = matching.iter().filter(|(policy, need)| need.is_none() && policy.is_valid());
        valid.map(|(policy, _)| *policy)
    };
    // A policy in Warn or Audit mode must not change what the enforcing ones decide, even if it has
    // a higher priority. So the enforcing policies get a context of their own.
    let enforcing_context = applicable().any(Policy::enforces).then(|| {
        let policies = applicable().filter(|policy| policy.enforces()).collect();
        EvalContext::new(snapshot, policies, subject, WorkloadView::Unchanged)
    });
    let non_enforcing_context = applicable()
        .any(|policy| !policy.enforces())
        .then(|| EvalContext::new(snapshot, applicable().collect(), subject, non_enforcing_view));

    let evaluate = |(policy, need): &(&'a Policy, Option<MissingFact>)| {
        let mut results = RuleResults::default();
        let context = if policy.enforces() { &enforcing_context } else { &non_enforcing_context };
        if let Some(need) = need {
            results.skip(SELECTOR_RULE, need);
        } else if let Some(error) = policy.errors.first() {
            results.add_malformed_policy(error);
        } else if let Some(context) = context {
            rules::apply(context, policy, &mut results);
            results.team = context.team().map(str::to_owned);
        }
        fail_closed(snapshot.source, &mut results);
        (*policy, results)
    };
    matching.iter().map(evaluate).collect()
}

/// Adds a violation if a rule was skipped for a missing fact, and nothing else will evaluate the
/// workload later.
fn fail_closed(source: FactSource, results: &mut RuleResults) {
    let (skipped, problem, fix) = match source {
        FactSource::Files => return,
        FactSource::ServedFiles => (
            results.skipped.iter().find(|skipped| skipped.rule == SELECTOR_RULE),
            "is not in the policy files",
            "Ask an administrator to add it.",
        ),
        FactSource::Cluster => (
            results.skipped.iter().find(|skipped| skipped.could_refuse),
            "could not be read",
            "Try again; if this continues, tell an administrator.",
        ),
    };
    if let Some(skipped) = skipped {
        let problem = format!("cannot be judged: {} {problem}.", skipped.needs);
        let violation = results.add(Code::Undecidable, FieldPath::of("metadata"), problem, fix);
        violation.replaces_all_rules = true;
    }
}

/// Adds one policy's results to the verdict, and chooses the action for each violation.
fn add_to_verdict(
    verdict: &mut Verdict,
    policy: &Policy,
    results: RuleResults,
    is_excused: impl Fn(&Violation) -> bool,
) {
    verdict.policies.push(policy.name.clone());
    verdict.team = verdict.team.take().or(results.team);
    for violation in results.violations {
        let action = if violation.exception.is_some() {
            Action::Waived
        } else if policy.enforces() && (violation.is_warning_only || is_excused(&violation)) {
            Action::Warn
        } else {
            policy.action()
        };
        let Violation { code, field, problem, fix, exception, rule, .. } = violation;
        let message = format!("{field} {problem}");
        let finding = Finding {
            code,
            action,
            policy: policy.name.clone(),
            field,
            message,
            fix,
            exception,
            rule,
        };
        verdict.add(finding, policy.spec.help_url.as_ref());
    }
    for skipped in results.skipped {
        if let Some(fact) = skipped.fact_to_read
            && !verdict.missing_facts.contains(&fact)
        {
            verdict.missing_facts.push(fact);
        }
        if skipped.is_reported {
            verdict.skipped.push(Skipped {
                policy: policy.name.clone(),
                rule: skipped.rule,
                needs: skipped.needs,
            });
        }
    }
}
