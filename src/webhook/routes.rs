//! HTTP for the two webhooks. Whatever is wrong with a request, the answer is a refusal that says so.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request as HttpRequest;
use axum::http::{HeaderValue, StatusCode, header};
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
const MOST_BYTES: usize = 8 << 20;
/// Reviews up to this size always have room. Larger ones share `ROOM`, and are shed beyond it.
const SMALL: usize = 64 << 10;
static ROOM: Semaphore = Semaphore::const_new(32 << 20);
/// The longest that an API server waits for any webhook.
const BODY_DEADLINE: Duration = Duration::from_secs(30);

/// Once `leaving` is cancelled, each answer asks its caller to reconnect, and so to move to another
/// replica. A connection that we closed ourselves could have a request on its way.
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
    let (started, (head, incoming), mut body) = (Instant::now(), request.into_parts(), Vec::new());
    let (name, metrics) = match phase {
        Phase::Mutate => ("mutate", &METRICS.mutations),
        Phase::Validate => ("validate", &METRICS.validations),
    };
    let received = tokio::time::timeout(BODY_DEADLINE, receive(incoming, &mut body)).await;
    let received = received
        .unwrap_or_else(|_| Err((StatusCode::REQUEST_TIMEOUT, "it arrived too slowly".into())));
    let (_room, parsed) = match received {
        Ok(room) => (room, Request::parse(&body).map_err(|cause| (StatusCode::BAD_REQUEST, cause))),
        Err(refusal) => (None, Err(refusal)),
    };
    let (status, response, uid) = match parsed {
        Ok(request) => {
            let parent = head.headers.get("traceparent").and_then(|value| value.to_str().ok());
            // An API server that does not trace sends none. Both webhooks are still one trace.
            let follows = trace::is_on()
                && phase == Phase::Validate
                && request.operation == Operation::Create;
            let parent =
                parent.or_else(|| request.annotation(keys::TRACEPARENT).filter(|_| follows));
            let mut span = Span::start(name, SpanKind::Server, parent);
            (StatusCode::OK, handler.review(phase, &request, &mut span).await, request.uid)
        }
        Err((status, cause)) => {
            tracing::warn!(cause, "refused a review that cannot be read");
            let message = format!(
                "{}: gpugate cannot read this admission review: {cause}.",
                Code::Undecidable
            );
            let (refusal, uid) = (Response::refuse(status.as_u16(), message), salvage_uid(&body));
            (
                if uid.is_some() { StatusCode::OK } else { status },
                refusal,
                uid.unwrap_or_default().into(),
            )
        }
    };
    metrics.count(response.refusal(), started.elapsed());
    let json = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
    (status, json, response.into_body(&uid)).into_response()
}

/// Returns the room that the body takes. Of one that is refused, only the start is kept.
async fn receive(
    mut body: Body,
    into: &mut Vec<u8>,
) -> Result<Option<SemaphorePermit<'static>>, (StatusCode, String)> {
    let announced = body.size_hint().exact().and_then(|size| usize::try_from(size).ok());
    let size = announced.unwrap_or(MOST_BYTES);
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, "it is larger than 8 MiB".to_owned());
    let room = match u32::try_from(size) {
        _ if size <= SMALL => Ok(None),
        Ok(permits) if size <= MOST_BYTES => {
            ROOM.try_acquire_many(permits).map(Some).map_err(|_| {
                (
                    StatusCode::TOO_MANY_REQUESTS,
                    "too many large ones are under way; try again".to_owned(),
                )
            })
        }
        _ => Err(too_large()),
    };
    let (kept, mut total) = (if room.is_ok() { size } else { SMALL }, 0);
    into.reserve_exact(announced.unwrap_or(0).min(kept));
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        let Some(data) = frame.data_ref() else { continue };
        into.extend_from_slice(data.get(..kept - into.len()).unwrap_or(data));
        total += data.len();
        // Some excess is read and dropped: a client that is cut off while it writes never sees why.
        if total > 8 * MOST_BYTES {
            break;
        }
    }
    if total > MOST_BYTES { Err(too_large()) } else { room }
}
