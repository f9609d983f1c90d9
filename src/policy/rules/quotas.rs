//! What can never fit a cap, however long it waits. Whether it fits now is the check's question.

use super::ceilings::asks_for;
use super::{Gap, Report};
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::policy::caps::{Allowance, Caps, Scope};
use crate::policy::case::Case;
use crate::policy::compile::Policy;
use crate::policy::finding::Code;
use crate::policy::snapshot::Source;

pub fn judge(case: &Case<'_>, policy: &Policy, report: &mut Report) {
    if !case.is_capped_by(policy) {
        return;
    }
    judge_growth(case, policy, report);
    let (workload, holder, team_key) = (case.workload, case.holder(), case.team_key());
    let gpus = workload.gpus_per_group();
    for scope in Scope::ALL.into_iter().filter(|scope| scope.quota(policy).is_some()) {
        let name = scope.name_in(&holder);
        let whose = || {
            name.map_or("an unknown submitter".to_owned(), |name| {
                format!("{scope} {}", quoted(name))
            })
        };
        match (scope, name, scope.allowance(policy, name)) {
            // The missing label is one mistake, and already a finding.
            (Scope::Team, None, _)
                if policy.required_labels().iter().any(|key| key == team_key) => {}
            (Scope::Team, None, _) => {
                let problem = format!("has no {}, and GPUs are capped by team.", quoted(team_key));
                let fix = "Add that label, with your team's name.";
                report.add(Code::MissingTeamLabel, workload.metadata.at("labels"), problem, fix);
            }
            (Scope::User, None, _) if case.snapshot.source == Source::Files => {
                let needs = "the submitter's identity".to_owned();
                report.gaps.push(Gap {
                    rule: scope.rule(),
                    needs,
                    need: None,
                    is_binding: true,
                    is_listed: true,
                });
            }
            (_, _, Allowance::NotListed) => {
                let problem = format!("is of {}, which {} does not list.", whose(), scope.rule());
                let fix = format!("Ask an administrator to add the {scope}.");
                let violation =
                    report.add(scope.not_listed(), FieldPath::of("metadata"), problem, fix);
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
                report
                    .add(scope.over(), FieldPath::of("spec"), problem, fix)
                    .about(name)
                    .amount(gpus.units());
            }
        }
    }
}

/// The check cannot hold an elastic scale-up without stopping the whole job, so it is judged here.
fn judge_growth(case: &Case<'_>, policy: &Policy, report: &mut Report) {
    let (snapshot, workload) = (case.snapshot, case.workload);
    let Some((growth, in_use)) =
        case.old.and_then(|old| workload.elastic_growth(old)).zip(snapshot.in_use.as_ref())
    else {
        return;
    };
    let caps = Caps::of(snapshot);
    let usage = caps.usage(snapshot, in_use.iter().map(|(holder, gpus)| (holder, *gpus)));
    for cap in
        caps.on(snapshot, &case.holder()).into_iter().filter(|cap| cap.id.policy == policy.name)
    {
        let (used, limit) = (usage.get(&cap.id).copied().unwrap_or_default(), cap.limit);
        if used + growth > limit && workload.gpus_per_group() <= limit {
            let problem = format!(
                "adds {}, and {} has no room: used {used}, asked {growth}, limit {limit}.",
                growth.counted(),
                cap.id
            );
            report
                .add(
                    cap.id.scope.over(),
                    FieldPath::of("spec"),
                    problem,
                    "Scale up when there is room.",
                )
                .about(["growth"]);
        }
    }
}
