//! `/healthz` and `/readyz`, on a port of their own so that load on the webhooks cannot starve them.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;

/// `unready` gives the reason while reviews should go to another replica.
pub fn router(
    unready: impl Fn() -> Option<&'static str> + Clone + Send + Sync + 'static,
) -> Router {
    let ready = move || {
        std::future::ready(match unready() {
            None => (StatusCode::OK, "ok\n".to_owned()),
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
        })
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready))
}
