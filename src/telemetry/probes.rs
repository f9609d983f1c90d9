//! Probes and metrics, on a port of their own so that load on the webhooks cannot starve them.

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use super::metrics::METRICS;

/// Serves `/healthz`, `/readyz` and `/metrics`. `unready` returns the reason why this replica should get
/// no reviews, or None if it is ready.
pub fn router(
    unready: impl Fn() -> Option<&'static str> + Clone + Send + Sync + 'static,
) -> Router {
    let ready = move || {
        std::future::ready(match unready() {
            None => (StatusCode::OK, "ok\n".to_owned()),
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
        })
    };
    let open_metrics =
        [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(async move || (open_metrics, METRICS.text())))
}
