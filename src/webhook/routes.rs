//! The HTTP routes of the two webhooks. A request that cannot be read gets a refusal that says why.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request as HttpRequest;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response as HttpResponse};
use axum::routing::post;
use http_body_util::BodyExt;
use opentelemetry::trace::SpanKind;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::handler::{AdmissionHandler, Phase};
use super::review::{Operation, Request, Response, salvage_uid};
use crate::model::keys;
use crate::policy::finding::Code;
use crate::telemetry::metrics::METRICS;
use crate::telemetry::trace::{self, Span};

/// An update holds two objects, and the API server takes up to 3 MiB of each.
const MAX_BODY_BYTES: usize = 8 << 20;
/// A body up to this size is always accepted.
const SMALL_BODY_BYTES: usize = 64 << 10;
/// The bytes that all larger bodies may take at once. A body that does not fit gets a 429.
static LARGE_BODY_MEMORY: Semaphore = Semaphore::const_new(32 << 20);
/// The longest that an API server waits for any webhook.
const BODY_DEADLINE: Duration = Duration::from_secs(30);

/// Once `leaving` is cancelled, each response asks the caller to close the connection, which moves the
/// caller to another replica. Closing it ourselves could fail a request that was already being sent.
pub fn router(handler: Arc<AdmissionHandler>, leaving: CancellationToken) -> Router {
    let route = |phase: Phase| {
        let (handler, leaving) = (Arc::clone(&handler), leaving.clone());
        post(async move |request: HttpRequest| {
            let mut response = handle(phase, &handler, request).await;
            if leaving.is_cancelled() {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response
        })
    };
    Router::new().route("/mutate", route(Phase::Mutate)).route("/validate", route(Phase::Validate))
}

async fn handle(phase: Phase, handler: &AdmissionHandler, request: HttpRequest) -> HttpResponse {
    let started = Instant::now();
    let (head, incoming) = request.into_parts();
    let mut body = Vec::new();
    let (name, metrics) = match phase {
        Phase::Mutate => ("mutate", &METRICS.mutations),
        Phase::Validate => ("validate", &METRICS.validations),
    };
    let received = tokio::time::timeout(BODY_DEADLINE, receive(incoming, &mut body)).await;
    let received = received
        .unwrap_or_else(|_| Err((StatusCode::REQUEST_TIMEOUT, "it arrived too slowly".into())));
    let (_permit, parsed) = match received {
        Ok(permit) => {
            (permit, Request::parse(&body).map_err(|cause| (StatusCode::BAD_REQUEST, cause)))
        }
        Err(refusal) => (None, Err(refusal)),
    };
    let (status, response, uid) = match parsed {
        Ok(request) => {
            let parent = parent_span(phase, &head.headers, &request);
            let mut span = Span::start(name, SpanKind::Server, parent);
            (StatusCode::OK, handler.review(phase, &request, &mut span).await, request.uid)
        }
        Err((status, cause)) => {
            tracing::warn!(cause, "refused a review that cannot be read");
            let message = format!(
                "{}: gpugate cannot read this admission review: {cause}.",
                Code::Undecidable
            );
            let refusal = Response::refuse(status.as_u16(), message);
            // With a uid this is a valid AdmissionReview, which the API server reads only under a 200.
            match salvage_uid(&body) {
                Some(uid) => (StatusCode::OK, refusal, uid.into()),
                None => (status, refusal, "".into()),
            }
        }
    };
    metrics.count(response.refusal(), started.elapsed());
    let json = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
    (status, json, response.into_body(&uid)).into_response()
}

/// The `traceparent` for a review's span. An API server that does not trace sends none. Validating a
/// new object then continues the trace that the mutating webhook wrote on it.
fn parent_span<'a>(
    phase: Phase,
    headers: &'a HeaderMap,
    request: &'a Request<'_>,
) -> Option<&'a str> {
    let sent = headers.get("traceparent").and_then(|value| value.to_str().ok());
    let is_validating_create = phase == Phase::Validate && request.operation == Operation::Create;
    if sent.is_none() && is_validating_create && trace::is_on() {
        return request.annotation(keys::TRACEPARENT);
    }
    sent
}

/// Reads the body into `into`. For a large body, returns its share of [`LARGE_BODY_MEMORY`]. If the body
/// is refused, only its start is kept, which is enough to find the uid.
async fn receive(
    mut body: Body,
    into: &mut Vec<u8>,
) -> Result<Option<SemaphorePermit<'static>>, (StatusCode, String)> {
    let announced = body.size_hint().exact().and_then(|size| usize::try_from(size).ok());
    let size = announced.unwrap_or(MAX_BODY_BYTES);
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, "it is larger than 8 MiB".to_owned());
    let permit = match u32::try_from(size) {
        _ if size <= SMALL_BODY_BYTES => Ok(None),
        Ok(permits) if size <= MAX_BODY_BYTES => {
            LARGE_BODY_MEMORY.try_acquire_many(permits).map(Some).map_err(|_| {
                (
                    StatusCode::TOO_MANY_REQUESTS,
                    "too many large ones are under way; try again".to_owned(),
                )
            })
        }
        _ => Err(too_large()),
    };
    let (kept, mut total) = (if permit.is_ok() { size } else { SMALL_BODY_BYTES }, 0);
    into.reserve_exact(announced.unwrap_or(0).min(kept));
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        let Some(data) = frame.data_ref() else { continue };
        into.extend_from_slice(data.get(..kept - into.len()).unwrap_or(data));
        total += data.len();
        // Read and discard some of the excess, because a client that is disconnected while it writes
        // never sees the refusal.
        if total > 8 * MAX_BODY_BYTES {
            break;
        }
    }
    if total > MAX_BODY_BYTES { Err(too_large()) } else { permit }
}
