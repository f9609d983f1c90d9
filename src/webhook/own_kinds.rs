//! Validating policies, budgets and exceptions. This catches what a CRD's schema cannot, such as a
//! pattern that does not compile or a time zone that does not exist.

use serde_json::Value;

use super::review::{Operation, Request, Response};
use crate::model::field::Malformed;
use crate::model::json::Json;
use crate::model::prose::{printable, quoted};
use crate::policy::budget::{self, Budget};
use crate::policy::compile::{self, Policy};
use crate::policy::exception::{self, Exception};
use crate::policy::finding::Code;

const MAX_LISTED_ERRORS: usize = 25;

pub fn review(request: &Request<'_>) -> Response {
    let spec = request.object.get("spec");
    // An invalid object that is already stored can still be relabelled, and have its finalizers removed.
    let is_unchanged =
        request.operation == Operation::Update && spec == request.old_object.get("spec");
    if is_unchanged || request.operation == Operation::Delete {
        return Response::allow();
    }
    let (kind, name, spec) =
        (&*request.kind.kind, request.name(), spec.map_or(Value::Null, Json::to_value));
    let errors = match kind {
        compile::KIND => Policy::compile(name, &spec).errors,
        budget::KIND => Budget::compile(name, &spec).errors,
        exception::KIND => Exception::compile(name, &spec).errors,
        _ => Vec::new(),
    };
    if errors.is_empty() { Response::allow() } else { refuse(request, &errors) }
}

pub fn refuse(request: &Request<'_>, errors: &[Malformed]) -> Response {
    let (kind, name) = (&request.kind.kind, request.name());
    let numbered = errors.iter().take(MAX_LISTED_ERRORS).zip(1..);
    let list: String = numbered
        .map(|(error, number)| format!("\n  {number}. {}.", printable(&error.to_string())))
        .collect();
    Response::refuse(
        403,
        format!("{}: {kind} {} cannot be used:{list}", Code::MalformedPolicy, quoted(name)),
    )
}
