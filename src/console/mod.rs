//! `gpugate ui`: a read-only console on loopback, with the viewer's own rights.
//!
//! Pages are rendered here and hold no script, so nothing that a name or a message holds can run.

mod budgets;
mod capacity;
mod chart;
mod evidence;
mod filters;
mod job;
mod map;
mod page;
mod queues;
mod sources;
mod workloads;

use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use ring::rand::{SystemRandom, generate};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::filters::Filters;
use self::sources::Sources;
use crate::cluster::client::NamespacedClient;
use crate::evidence::digest;
use crate::webhook::server;

const HEADERS: [(header::HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
    (header::HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub struct Console {
    port: u16,
    /// Of the token, so that comparing takes no time that tells of it.
    token_digest: String,
    start: Filters,
    sources: Arc<Sources>,
}

impl Console {
    /// Returns the console and its address, which holds a new secret token.
    pub async fn open(
        cluster: NamespacedClient,
        port: u16,
        namespace: Option<String>,
    ) -> anyhow::Result<(Self, String)> {
        let random: [u8; 16] = generate(&SystemRandom::new())
            .ok()
            .context("there is no source of randomness")?
            .expose();
        let token = format!("{:032x}", u128::from_be_bytes(random));
        let sources = Arc::new(Sources::open(cluster).await?);
        let start = Filters { ns: sources.first_namespace(namespace).await, ..Filters::default() };
        sources.refresh(&start.ns);
        let console =
            Self { port, token_digest: digest::of_bytes(token.as_bytes()), start, sources };
        // The token is in the path, because a browser shares cookies among all the ports of a host.
        Ok((console, format!("http://127.0.0.1:{port}/{token}/")))
    }

    pub async fn serve(self, listener: TcpListener) {
        let router = Router::new().fallback(answer).with_state(Arc::new(self));
        server::serve(listener, None, router, CancellationToken::new()).await;
    }
}

async fn answer(State(console): State<Arc<Console>>, request: Request) -> Response {
    let (head, _) = request.into_parts();
    // Another site can point a name of its own at this address, and would then be let to read it.
    let host =
        head.headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_local =
        ["127.0.0.1", "localhost"].iter().any(|name| host == format!("{name}:{}", console.port));
    let path = head.uri.path().trim_start_matches('/').split_once('/');
    let view = path
        .filter(|(token, _)| digest::of_bytes(token.as_bytes()) == console.token_digest)
        .map(|(_, view)| view);
    let mut response = match view {
        _ if !is_local => {
            (StatusCode::FORBIDDEN, "This console answers only as 127.0.0.1 or localhost.\n")
                .into_response()
        }
        None => (StatusCode::FORBIDDEN, "Open the whole address that `gpugate ui` printed.\n")
            .into_response(),
        Some(_) if ![Method::GET, Method::HEAD].contains(&head.method) => {
            (StatusCode::METHOD_NOT_ALLOWED, "The console changes nothing.\n").into_response()
        }
        Some(view) => {
            let (view, filters) =
                (view.to_owned(), Filters::parse(head.uri.query().unwrap_or_default()));
            // Verifying a chain or adding up a month is work for a thread of its own.
            let show =
                move || tokio::runtime::Handle::current().block_on(console.show(&view, &filters));
            tokio::task::spawn_blocking(show)
                .await
                .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
        }
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl Console {
    async fn show(&self, view: &str, filters: &Filters) -> Response {
        let sources = &self.sources;
        let page = match view {
            "" => return Redirect::temporary(&self.start.link("workloads")).into_response(),
            "console.css" => {
                return ([(header::CONTENT_TYPE, "text/css")], include_str!("console.css"))
                    .into_response();
            }
            "usage.csv" => return budgets::download(sources, filters).await,
            "workloads" => workloads::show(sources, filters).await,
            "job" => job::show(sources, filters).await,
            "capacity" => capacity::show(sources, filters).await,
            "budgets" => budgets::show(sources, filters).await,
            "evidence" => evidence::show(sources, filters).await,
            "queues" => queues::show(sources, filters).await,
            _ => return (StatusCode::NOT_FOUND, "There is no such page.\n").into_response(),
        };
        axum::response::Html(page.render(view, filters).into_string()).into_response()
    }
}
