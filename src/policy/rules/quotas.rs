//! What can never fit a cap, however long it waits. Whether it fits now is the check's question.

use super::ceilings::asks_for;
use super::{RuleResults, SkippedRule};
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::policy::caps::{QuotaEntry, Scope};
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;
use crate::policy::snapshot::FactSource;

pub fn judge(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    if !context.is_capped_by(policy) {
        return;
    }
    let (workload, consumer, team_key) = (context.workload, context.consumer(), context.team_key());
    let gpus = workload.gpus_per_group();
    for scope in Scope::ALL.into_iter().filter(|scope| scope.quota(policy).is_some()) {
        let name = scope.name_in(&consumer);
        let whose = || {
            name.map_or("an unknown submitter".to_owned(), |name| {
                format!("{scope} {}", quoted(name))
            })
        };
        match (scope, name, scope.entry_for(policy, name)) {
            // The missing label is one error, and already a finding.
            (Scope::Team, None, _)
                if policy.required_labels().iter().any(|key| key == team_key) => {}
            (Scope::Team, None, _) => {
                let problem = format!("has no {}, and GPUs are capped by team.", quoted(team_key));
                let fix = "Add that label, with your team's name.";
                results.add(Code::MissingTeamLabel, workload.metadata.at("labels"), problem, fix);
            }
            (Scope::User, None, _) if context.snapshot.source == FactSource::Files => {
                let needs = "the submitter's identity".to_owned();
                results.skipped.push(SkippedRule {
                    rule: scope.rule(),
                    needs,
                    need: None,
                    is_binding: true,
                    is_listed: true,
                });
            }
            (_, _, QuotaEntry::NotListed) => {
                let problem = format!("is of {}, which {} does not list.", whose(), scope.rule());
                let fix = format!("Ask an administrator to add the {scope}.");
                let violation =
                    results.add(scope.not_listed(), FieldPath::of("metadata"), problem, fix);
                violation.about(name).amount(workload.gpus().units());
            }
            (_, _, allowance) => {
                let Some(limit) = allowance.limit().filter(|limit| gpus > *limit) else { continue };
                let problem = format!(
                    "{}, and {} may never have more than {limit} at once.",
                    asks_for(workload),
                    whose()
                );
                let fix = format!(
                    "Ask for {} or fewer, or for a larger {}.",
                    limit.counted(),
                    scope.rule()
                );
                results
                    .add(scope.over(), FieldPath::of("spec"), problem, fix)
                    .about(name)
                    .amount(gpus.units());
            }
        }
    }
}
