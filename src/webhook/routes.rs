//! HTTP for the two webhooks. Whatever is wrong with a request, the answer is a refusal that says so.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request as HttpRequest, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response as HttpResponse};
use axum::routing::post;
use http_body_util::BodyExt;

use super::gate::{Gate, Step};
use super::review::{Request, Response, salvage_uid};
use crate::policy::finding::Code;
use crate::telemetry::TraceId;

/// An update holds two objects, and the API server takes up to 3 MiB of each.
const MOST_BYTES: usize = 8 << 20;
/// The longest that an API server waits for any webhook.
const BODY_DEADLINE: Duration = Duration::from_secs(30);

pub fn router(gate: Arc<Gate>) -> Router {
    Router::new()
        .route("/mutate", post(|gate, request| handle(Step::Mutate, gate, request)))
        .route("/validate", post(|gate, request| handle(Step::Validate, gate, request)))
        .with_state(gate)
}

async fn handle(step: Step, State(gate): State<Arc<Gate>>, request: HttpRequest) -> HttpResponse {
    let parent = request.headers().get("traceparent").and_then(|value| value.to_str().ok());
    let id = parent.and_then(TraceId::from_traceparent).unwrap_or_else(TraceId::random);
    let mut body = Vec::new();
    let received =
        tokio::time::timeout(BODY_DEADLINE, receive(request.into_body(), &mut body)).await;
    let received = received
        .unwrap_or_else(|_| Err((StatusCode::REQUEST_TIMEOUT, "it arrived too slowly".into())));
    let parsed = received
        .and_then(|()| Request::parse(&body).map_err(|cause| (StatusCode::BAD_REQUEST, cause)));
    match parsed {
        Ok(request) => reply(StatusCode::OK, gate.review(step, &request, id).await, &request.uid),
        Err((status, cause)) => {
            tracing::warn!(cause, "refused a review that cannot be read");
            let message = format!(
                "{}: gpugate cannot read this admission review: {cause}.",
                Code::Undecidable
            );
            let refusal = Response::refuse(status.as_u16(), message);
            match salvage_uid(&body) {
                Some(uid) => reply(StatusCode::OK, refusal, &uid),
                None => reply(status, refusal, ""),
            }
        }
    }
}

async fn receive(mut body: Body, into: &mut Vec<u8>) -> Result<(), (StatusCode, String)> {
    let mut total: usize = 0;
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        let Some(data) = frame.data_ref() else { continue };
        total += data.len();
        // Some excess is read and dropped: a client that is cut off while it writes never sees why.
        if total <= MOST_BYTES {
            into.extend_from_slice(data);
        } else if total > 8 * MOST_BYTES {
            break;
        }
    }
    if total > MOST_BYTES {
        return Err((StatusCode::PAYLOAD_TOO_LARGE, "it is larger than 8 MiB".into()));
    }
    Ok(())
}

fn reply(status: StatusCode, response: Response, uid: &str) -> HttpResponse {
    let json = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
    (status, json, response.into_body(uid)).into_response()
}
