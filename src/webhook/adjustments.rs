//! Reviewing a GPUAdjustment: who its author is, and whether its spec makes sense.

use serde_json::Value;

use super::handler::Phase;
use super::review::{Operation, Request, Response};
use super::{own_kinds, recorded_user};
use crate::api::ADJUSTMENTS;
use crate::cluster::now;
use crate::model::json::Json;
use crate::model::keys;
use crate::model::prose::quoted;
use crate::model::time::Time;
use crate::policy::adjustment::{AdjustmentTerms, Change};
use crate::policy::finding::Code;
use crate::policy::pricing;
use crate::policy::snapshot::Snapshot;

pub fn is_adjustment(request: &Request<'_>) -> bool {
    ADJUSTMENTS.is(&request.kind.group, &request.kind.kind)
        && request.sub_resource.is_empty()
        && matches!(request.operation, Operation::Create | Operation::Update)
}

pub fn review(phase: Phase, request: &Request<'_>, snapshot: &Snapshot) -> Response {
    if phase == Phase::Mutate {
        return recorded_user::record(request, keys::AUTHOR);
    }
    // Another mutating webhook could have changed it after ours.
    if !recorded_user::is_recorded(request, keys::AUTHOR) {
        let (code, key) = (Code::Undecidable, keys::AUTHOR);
        let message = format!(
            "{code}: the annotation {key} does not name who created this. Run gpugate doctor."
        );
        return Response::refuse(403, message);
    }
    // The CRD keeps the spec from changing.
    if request.operation == Operation::Update {
        return Response::allow();
    }
    let spec = request.object.get("spec").map_or(Value::Null, Json::to_value);
    match AdjustmentTerms::compile(&spec, now()) {
        Err(errors) => own_kinds::refuse(request, &errors),
        Ok(terms) => {
            let mut response = Response::allow();
            response.warn(likely_mistake(&terms, snapshot).into_iter());
            response
        }
    }
}

fn likely_mistake(terms: &AdjustmentTerms, snapshot: &Snapshot) -> Option<String> {
    match &terms.change {
        Change::Reprice { flavor, price } if terms.window.end == Time::NEVER => {
            let listed = pricing::price(snapshot.facts.flavors.get(flavor).ok()??, &[]);
            (listed != Some(*price)).then(|| {
                format!(
                    "This does not set the price of new work. For that, set {} on flavor {} to {price}.",
                    keys::GPU_HOUR_PRICE,
                    quoted(flavor),
                )
            })
        }
        Change::Charge { account, .. } => {
            let (at, mut budgets) = (terms.window.start, snapshot.budgets_for(account).peekable());
            if budgets.peek().is_none() {
                return Some(
                    "No budget covers this charge, so only reports will show it.".to_owned(),
                );
            }
            let starts = budgets.map(|budget| (budget.period(now()).start, &budget.name));
            let (start, name) = starts.min().filter(|(start, _)| at < *start)?;
            Some(format!(
                "No budget counts this charge now: the present period of {} began at {start}.",
                quoted(name)
            ))
        }
        _ => None,
    }
}
