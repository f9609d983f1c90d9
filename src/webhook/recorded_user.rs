//! Recording who creates an object, in an annotation that nobody can forge or change.

use super::review::{Operation, Request, Response};
use crate::model::field::Field;
use crate::model::json::Json;
use crate::model::path::FieldPath;
use crate::policy::engine::Editor;

/// Writes the requester on a new object, and undoes any later change of the annotation.
pub fn record(request: &Request<'_>, key: &str) -> Response {
    let path = FieldPath::of("metadata.annotations").key(key);
    let mut editor = Editor::new(&request.object);
    match creator(request, key) {
        _ if is_recorded(request, key) => {}
        Some(creator) => editor.set(&path, creator),
        None => editor.remove(&path),
    }
    Response::patch(&editor.finish())
}

/// Returns whether the annotation is as [`record`] leaves it.
pub fn is_recorded(request: &Request<'_>, key: &str) -> bool {
    creator(request, key) == annotation(&request.object, key)
}

fn creator(request: &Request<'_>, key: &str) -> Option<String> {
    match request.operation {
        Operation::Create => Some(request.user_info.username.to_string()),
        _ => annotation(&request.old_object, key),
    }
}

fn annotation(object: &Json<'_>, key: &str) -> Option<String> {
    Field::root(object).labels("metadata.annotations").ok()?.remove(key)
}
