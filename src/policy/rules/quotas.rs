//! Reports work that can never fit a cap, however long the work waits. The AdmissionCheck decides
//! whether the work fits now.

use super::results::{RuleResults, SkippedRule};
use super::wording::asks_for;
use crate::model::gpus::Gpus;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::policy::caps::{QuotaEntry, Scope};
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::{Code, NEEDS_USER};
use crate::policy::queue_size;
use crate::policy::route::Route;
use crate::policy::snapshot::FactSource;

pub fn check(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    if !context.is_capped_by(policy) {
        return;
    }
    let (workload, consumer, team_key) = (context.workload, context.consumer(), context.team_key());
    let gpus = if context.is_best_effort() { Gpus::ZERO } else { most_gpus(context) };
    for scope in Scope::ALL.into_iter().filter(|scope| scope.quota(policy).is_some()) {
        let name = scope.name_in(&consumer);
        let describe_consumer = || match (name, scope) {
            (Some(name), _) => format!("{scope} {}", quoted(name)),
            (None, Scope::Team) => "an unknown team".to_owned(),
            (None, _) => "an unknown submitter".to_owned(),
        };
        let entry = scope.entry_for(policy, name);
        if scope == Scope::Team && name.is_none() {
            // The rule for required labels has already reported a missing label that it requires.
            let is_required = policy.required_labels().iter().any(|key| key == team_key);
            if !is_required {
                let problem = format!("has no {}, and GPUs are capped by team.", quoted(team_key));
                let fix = "Add that label, with your team's name.";
                results.add(Code::MissingTeamLabel, workload.metadata.at("labels"), problem, fix);
            }
            let code =
                if is_required { Code::MissingRequiredLabel } else { Code::MissingTeamLabel };
            if entry != QuotaEntry::NotListed || !could_run_without_team(context, code) {
                continue;
            }
        }
        match (scope, name, entry) {
            (Scope::User, None, _) if context.snapshot.source == FactSource::Files => {
                let needs = NEEDS_USER.to_owned();
                results.skipped.push(SkippedRule {
                    rule: scope.spec_field().into(),
                    needs,
                    fact_to_read: None,
                    could_refuse: true,
                    is_reported: true,
                });
            }
            (_, _, QuotaEntry::NotListed) => {
                let problem = format!(
                    "belongs to {}, which {} does not list.",
                    describe_consumer(),
                    scope.spec_field()
                );
                let fix = if scope == Scope::Team && name.is_none() {
                    format!(
                        "Add the label {}, or ask an administrator for a \"*\" entry.",
                        quoted(team_key)
                    )
                } else {
                    format!("Ask an administrator to add the {scope}.")
                };
                let violation =
                    results.add(scope.not_listed_code(), FieldPath::of("metadata"), problem, fix);
                violation.with_values(name).with_amount(workload.gpus().units());
                violation.refuses_scheduled_job =
                    context.route.asks_our_check(&context.snapshot.facts) == Ok(false);
            }
            (_, _, entry) => {
                let Some(limit) = entry.limit().filter(|limit| gpus > *limit) else { continue };
                let problem = format!(
                    "{}, and {} may never have more than {limit} at once.",
                    asks_for(workload),
                    describe_consumer()
                );
                let fix = format!(
                    "Ask for {} or fewer, or for a larger {}.",
                    limit.counted(),
                    scope.spec_field()
                );
                results
                    .add(scope.over_quota_code(), FieldPath::of("spec"), problem, fix)
                    .with_values(name)
                    .with_amount(gpus.units());
            }
        }
    }
}

/// Returns the most that Kueue could admit of the workload. Under partial admission, that is no more
/// than its queue holds.
fn most_gpus(context: &EvalContext<'_>) -> Gpus {
    let all = context.workload.gpus_per_group();
    match &context.route {
        Route::Through { queue, supplies, .. } if let [supply] = supplies.as_slice() => {
            let in_queue = queue_size::most_for(context.snapshot, queue, supply).unwrap_or(all);
            all - (supply.gpus - in_queue.max(supply.least_gpus()))
        }
        _ => all,
    }
}

/// Returns whether the finding `code` for a missing team label may let the workload run. The quota
/// map must then stop it, because no cap would count it.
fn could_run_without_team(context: &EvalContext<'_>, code: Code) -> bool {
    let is_waived = [Some(context.team_key()), None]
        .into_iter()
        .any(|value| context.exception_for(code, value).is_some());
    if context.is_at_check() {
        context.workload.is_outside_team_caps
    } else {
        is_waived || context.is_scheduled
    }
}
