//! Reviewing a GPUAdjustment: who its author is, and whether its spec makes sense.

use serde_json::Value;

use super::handler::Phase;
use super::review::{Operation, Request, Response};
use super::{own_kinds, recorded_user};
use crate::api::ADJUSTMENTS;
use crate::cluster::now;
use crate::model::json::Json;
use crate::model::keys;
use crate::policy::adjustment::AdjustmentTerms;
use crate::policy::finding::Code;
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
            response.warn(terms.warnings(snapshot, now()).into_iter());
            response
        }
    }
}
