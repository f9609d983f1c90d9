//! Turning the engine's result into a response, and recording it in the log, the span and the metrics.

use super::review::{Operation, Request, Response};
use crate::model::field::Malformed;
use crate::model::json::Json;
use crate::model::prose::printable;
use crate::model::workload::Workload;
use crate::policy::engine::{self, Mutation};
use crate::policy::finding::{Action, Code, Finding, Verdict};
use crate::policy::snapshot::Snapshot;
use crate::telemetry::log;
use crate::telemetry::metrics::METRICS;
use crate::telemetry::trace::{Span, SpanAttributes};

const MAX_LOGGED_FINDINGS: usize = 50;

/// Refuses with 503, because gpugate cannot decide now and a retry may succeed.
pub fn unavailable(cause: &str, span: &mut Span) -> Response {
    let id = span.id;
    tracing::warn!(decision_id = %id, cause, "refused: cannot decide");
    span.fail(cause);
    Response::refuse(
        503,
        format!("{}: {}. Try again. (decision {id})", Code::Undecidable, printable(cause)),
    )
}

/// Answers for an object that gpugate cannot parse. An update passes if it leaves the spec and labels
/// alone or comes from Kueue, so that the object can still be cleaned up and Kueue can still stop it.
pub fn unreadable(
    request: &Request<'_>,
    snapshot: &Snapshot,
    malformed: &Malformed,
    span: &mut Span,
) -> Response {
    fn spec_and_labels<'a>(object: &'a Json<'a>) -> [Option<&'a Json<'a>>; 2] {
        [object.get("spec"), object.get("metadata").and_then(|metadata| metadata.get("labels"))]
    }
    let passes = request.operation == Operation::Update
        && (spec_and_labels(&request.object) == spec_and_labels(&request.old_object)
            || request.user_info.username == snapshot.settings.kueue_username);
    if passes {
        return Response::allow();
    }
    let workload = Workload {
        kind: request.kind.kind.to_string(),
        namespace: request.namespace.to_string(),
        name: request.name().to_owned(),
        ..Workload::default()
    };
    from_verdict(
        request,
        &workload,
        &engine::refuse_unreadable(snapshot, &workload, malformed),
        span,
    )
}

fn attributes(
    workload: &Workload,
    decision: &str,
    policies: &[String],
    team: &Option<String>,
) -> SpanAttributes {
    SpanAttributes {
        kind: workload.kind.clone(),
        namespace: workload.namespace.clone(),
        name: workload.name.clone(),
        team: team.clone(),
        gpus: workload.gpus().approximately(),
        policies: policies.to_vec(),
        decision: decision.to_owned(),
        ..SpanAttributes::default()
    }
}

/// The mutating webhook's response.
pub fn from_mutation(workload: &Workload, mutation: &Mutation, span: &mut Span) -> Response {
    let decision = if mutation.patch.is_empty() { "ALLOW" } else { "PATCH" };
    span.describe(|| attributes(workload, decision, &mutation.policies, &mutation.team));
    let mut response = Response::patch(&mutation.patch);
    response
        .warn(mutation.findings.iter().map(Finding::line).chain(mutation.notes.iter().cloned()));
    response
}

/// The validating webhook's response. A review that no policy applies to is not logged.
pub fn from_verdict(
    request: &Request<'_>,
    workload: &Workload,
    verdict: &Verdict,
    span: &mut Span,
) -> Response {
    let allowed = verdict.is_allowed();
    span.describe(|| SpanAttributes {
        codes: verdict.findings.iter().map(|finding| finding.code.to_string()).collect(),
        rules: verdict.house_rules().into_iter().map(str::to_owned).collect(),
        ..attributes(
            workload,
            if allowed { "ALLOW" } else { "DENY" },
            &verdict.policies,
            &verdict.team,
        )
    });
    if verdict.policies.is_empty() && verdict.findings.is_empty() {
        return Response::allow();
    }
    let (Workload { kind, namespace, name, .. }, id) = (workload, span.id.to_string());
    let mut response = if allowed {
        Response::allow()
    } else {
        Response::refuse(403, verdict.refusal(&format!("{kind} {namespace}/{name}"), &id))
    };
    if request.dry_run == Some(true) {
        response.add_causes(verdict.with_action(Action::Deny));
    }
    response.warn(
        verdict
            .with_action(Action::Waived)
            .chain(verdict.with_action(Action::Warn))
            .map(|finding| finding.line()),
    );
    for finding in &verdict.findings {
        let mut labels = vec![
            ("policy", finding.policy.clone()),
            ("code", finding.code.to_string()),
            ("action", format!("{:?}", finding.action)),
        ];
        labels.extend(finding.rule_name().map(|rule| ("rule", rule.to_owned())));
        METRICS.findings.get_or_create(&labels).inc();
    }

    let list = |items: Vec<String>| Some(items.join(",")).filter(|list| !list.is_empty());
    let findings = verdict.findings.iter().take(MAX_LOGGED_FINDINGS);
    let findings =
        list(findings.map(|f| format!("{}:{}:{:?}", f.policy, f.code, f.action)).collect());
    let skipped =
        list(verdict.skipped.iter().map(|s| format!("{}:{}", s.policy, s.rule)).collect());
    let exceptions = list(verdict.exceptions().into_iter().map(str::to_owned).collect());
    let rules = list(verdict.house_rules().into_iter().map(str::to_owned).collect());
    tracing::info!(
        target: log::BATCHED,
        decision_id = id,
        allowed,
        operation = ?request.operation,
        dry_run = request.dry_run.filter(|is_dry| *is_dry),
        kind,
        namespace,
        name,
        user = &*request.user_info.username,
        team = verdict.team,
        gpus = %workload.gpus(),
        policies = verdict.policies.join(","),
        findings,
        rules,
        skipped,
        exceptions,
        "review"
    );
    let annotations = [
        ("decision-id", Some(id)),
        ("findings", findings),
        ("rules", rules),
        ("skipped", skipped),
        ("exceptions", exceptions),
    ];
    response.audit_annotations =
        annotations.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    response
}
