//! The log line, the span and the count for each of the check's decisions.

use std::collections::HashMap;

use opentelemetry::trace::SpanKind;

use crate::reconcile::decision::Outcome;
use crate::reconcile::plan::DecisionRecord;
use crate::reconcile::write::WorkloadWrite;
use crate::telemetry::metrics::METRICS;
use crate::telemetry::trace::{Span, SpanAttributes};

/// The spans of one pass, by decision id. Each is a trace of its own, linked to the job's review,
/// since days can lie between the two.
#[derive(Default)]
pub struct DecisionReporter(HashMap<String, Span>);

impl DecisionReporter {
    pub fn new_id(&mut self) -> String {
        let span = Span::start("decide", SpanKind::Internal, None);
        let id = span.id.to_string();
        self.0.insert(id.clone(), span);
        id
    }

    /// Logs, counts and traces a decision. Call it only once the decision is in the journal.
    pub fn report(&mut self, record: &DecisionRecord) {
        let (annotation, workload, consumer) =
            (&record.annotation, &record.inputs.workload, &record.demand.account.consumer);
        let (decision, code) = (
            annotation.decision.outcome.to_string(),
            annotation.decision.code.map(|code| code.to_string()),
        );
        let rule = &annotation.decision.rule;
        let policies: Vec<String> =
            record.policies.iter().map(|policy| policy.name.clone()).collect();
        tracing::info!(
            decision_id = annotation.id,
            decision,
            code,
            rule,
            kind = workload.kind,
            namespace = workload.namespace,
            name = workload.name,
            workload = record.key,
            team = consumer.team,
            gpus = %record.demand.gpus(),
            policies = policies.join(","),
            exceptions = Some(record.exceptions_used.join(",")).filter(|names| !names.is_empty()),
            reason = annotation.decision.message,
            "decision"
        );
        let mut labels =
            vec![("decision", decision.clone()), ("code", code.clone().unwrap_or_default())];
        labels.extend(rule.clone().map(|rule| ("rule", rule)));
        METRICS.decisions.get_or_create(&labels).inc();

        let Some(mut span) = self.0.remove(&annotation.id) else { return };
        span.rename(match annotation.decision.outcome {
            Outcome::Allow => "admit",
            Outcome::Hold => "hold",
            Outcome::Deny => "reject",
        });
        span.link(workload.traceparent());
        span.describe(|| SpanAttributes {
            kind: workload.kind.clone(),
            namespace: workload.namespace.clone(),
            name: workload.name.clone(),
            team: consumer.team.clone(),
            gpus: record.demand.gpus().approximately(),
            policies,
            decision,
            codes: code.into_iter().collect(),
            rules: rule.iter().cloned().collect(),
        });
    }
}

/// The span of the write that lifts a hold.
pub fn resume_span(write: &WorkloadWrite) -> Span {
    let mut span = Span::start("resume", SpanKind::Internal, None);
    span.link(write.traceparent.as_deref());
    span.describe(|| {
        let (namespace, name) = write.key.split_once('/').unwrap_or_default();
        let (kind, name) =
            write.owner.as_ref().map_or(("Workload", name), |owner| (&owner.kind, &owner.name));
        let [kind, namespace, name, decision] =
            [kind, namespace, name, "RESUME"].map(str::to_owned);
        SpanAttributes { kind, namespace, name, decision, ..SpanAttributes::default() }
    });
    span
}
