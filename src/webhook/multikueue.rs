//! Recording who creates a MultiKueue copy of a Workload.
//!
//! A trusted submitter's copy is free of caps and charges, and anyone can write the label that marks a
//! copy. The manager creates the job only once its Workload is admitted, so the AdmissionCheck can
//! learn the sender from nothing but the Workload.

use super::review::{Operation, Request, Response};
use crate::api::WORKLOADS;
use crate::model::field::Field;
use crate::model::json::Json;
use crate::model::keys;
use crate::model::path::FieldPath;
use crate::policy::engine::Editor;

pub fn is_workload(request: &Request<'_>) -> bool {
    request.kind.group == WORKLOADS.group() && request.kind.kind == WORKLOADS.kind
}

/// Writes the sender on a new Workload, and undoes any later change of it.
pub fn record_sender(request: &Request<'_>) -> Response {
    let recorded = |object: &Json<'_>| {
        Field::root(object).labels("metadata.annotations").ok()?.remove(keys::COPIED_BY)
    };
    let sender = match request.operation {
        Operation::Create => Some(request.user_info.username.to_string()),
        _ => recorded(&request.old_object),
    };
    let path = FieldPath::of("metadata.annotations").key(keys::COPIED_BY);
    let mut editor = Editor::new(&request.object);
    match sender {
        _ if sender == recorded(&request.object) => {}
        Some(sender) => editor.set(&path, sender),
        None => editor.remove(&path),
    }
    Response::patch(&editor.finish())
}
