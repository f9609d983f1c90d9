//! Says which rule or limit has stopped a trial's Job.

use super::decision;
use super::evaluation::Evaluation;
use super::trial::ANY_USER;
use crate::allowance::capacity::{Bound, Reason};
use crate::limits::fit::Fit;
use crate::limits::limit::{FitStatus, LimitId};
use crate::model::keys;
use crate::model::object_ref::ObjectKind;
use crate::model::prose::{quoted, sentence};
use crate::policy::caps::Scope;
use crate::policy::finding::{Code, Finding};

pub fn bound_by_finding(finding: &Finding) -> Bound {
    let (authority, code) = (finding.authority(), finding.code);
    let (reason, bound_by) = match (finding.rule_name(), code) {
        (Some(rule), _) => {
            (Reason::HouseRule, format!("house rule {} of {authority}", quoted(rule)))
        }
        (_, Code::OverWorkloadGpus | Code::OverGpuHours | Code::OverRunTime | Code::OverBudget) => {
            (Reason::Ceiling, format!("a ceiling of {authority} ({code})"))
        }
        (_, Code::OverNamespaceQuota | Code::OverTeamQuota | Code::OverUserQuota) => {
            (Reason::Cap, format!("a cap of {authority} ({code})"))
        }
        _ => (Reason::Policy, format!("{authority} ({code})")),
    };
    let detail = match finding.code {
        Code::OverWorkloadGpus
        | Code::OverNamespaceQuota
        | Code::OverTeamQuota
        | Code::OverUserQuota => finding.message.clone(),
        _ => format!("{} {}", finding.message, finding.fix),
    };
    let subject =
        detail.strip_prefix(&finding.field.to_string()).map(|rest| format!("The job{rest}"));
    Bound::new(
        reason,
        bound_by,
        Some(ObjectKind::Policy.named(&finding.policy)),
        subject.unwrap_or(detail),
    )
}

/// Names the limit that the decision does, which is a budget before a cap.
pub fn bound_by_limit(fit: &Fit, evaluation: &Evaluation, message: &str) -> Option<Bound> {
    let (limit, status) =
        fit.misfits().min_by_key(|(limit, _)| matches!(limit, LimitId::Cap(_)))?;
    let (reason, bound_by) = match (&limit, status) {
        (LimitId::Cap(cap), _) if cap.scope == Scope::User && cap.name == ANY_USER => {
            let object = Some(ObjectKind::Policy.named(&cap.policy));
            return Some(Bound::new(
                Reason::Cap,
                "each user's cap".to_owned(),
                object,
                sentence(message),
            ));
        }
        (_, FitStatus::Behind) => (Reason::WorkAhead, format!("work held ahead under {limit}")),
        (LimitId::Cap(_), _) => (Reason::Cap, limit.to_string()),
        (LimitId::Budget(_), _) => (Reason::Budget, limit.to_string()),
    };
    // A row describes no job, so the promise that ends a hold's message is left out.
    let mut detail = message.trim_end_matches(decision::STARTS_BY_ITSELF).trim_end().to_owned();
    if matches!((&limit, status), (LimitId::Cap(_), FitStatus::Behind))
        && !evaluation.is_time_limited
    {
        detail += &format!(" Only a job with the label {} can pass it.", keys::MAX_EXEC_TIME);
    }
    Some(Bound::new(reason, bound_by, Some(limit.object()), sentence(&detail)))
}
