//! The console's HTTP server: who may read it, and which page each route has.

use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use ring::rand::{SystemRandom, generate};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::query::PageQuery;
use super::{balance, budgets, capacity, evidence, job, queues, workloads};
use crate::cluster::client::NamespacedClient;
use crate::evidence::digest;
use crate::views::cache::ViewCache;
use crate::webhook::server;

const SECURITY_HEADERS: [(header::HeaderName, &str); 5] = [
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
    /// The token's hash. Comparing hashes avoids a timing leak.
    token_digest: String,
    /// The query of the page that the console opens on.
    start_query: PageQuery,
    cache: ViewCache,
}

impl Console {
    /// Returns the console and its address, which holds a new secret token. It opens on `namespace`,
    /// if that is given.
    pub async fn open(
        cluster: NamespacedClient,
        port: u16,
        namespace: Option<String>,
    ) -> anyhow::Result<(Self, String)> {
        let random = generate::<[u8; 16]>(&SystemRandom::new());
        let token = hex::encode(random.ok().context("there is no source of randomness")?.expose());
        let cache = ViewCache::open(cluster).await?;
        let namespace = match namespace {
            Some(namespace) => namespace,
            None => cache.default_namespace().await.unwrap_or_default(),
        };
        let start_query = PageQuery { ns: namespace, ..PageQuery::default() };
        cache.refresh(start_query.filter().namespace);
        let token_digest = digest::of_bytes(token.as_bytes());
        // The token is in the path, because a browser shares cookies among all the ports of a host.
        let url = format!("http://127.0.0.1:{port}/{token}/");
        Ok((Self { port, token_digest, start_query, cache }, url))
    }

    pub async fn serve(self, listener: TcpListener) {
        let router = Router::new().fallback(handle).with_state(Arc::new(self));
        server::serve(listener, None, router, CancellationToken::new()).await;
    }

    /// Returns the route that the request asks for, or the response that refuses it.
    fn authorize(&self, request: &Parts) -> Result<String, (StatusCode, &'static str)> {
        // Another site can point a DNS name of its own at this address, and the browser would then
        // let that site read the pages. Its requests carry that name as the host.
        let host = request.headers.get(header::HOST).and_then(|host| host.to_str().ok());
        let is_host = |name| host == Some(&format!("{name}:{}", self.port));
        if !is_host("127.0.0.1") && !is_host("localhost") {
            return Err((
                StatusCode::FORBIDDEN,
                "This console answers only as 127.0.0.1 or localhost.\n",
            ));
        }
        let (token, route) =
            request.uri.path().trim_start_matches('/').split_once('/').unwrap_or_default();
        if digest::of_bytes(token.as_bytes()) != self.token_digest {
            return Err((
                StatusCode::FORBIDDEN,
                "Open the whole address that `gpugate ui` printed.\n",
            ));
        }
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "The console changes nothing.\n"));
        }
        Ok(route.to_owned())
    }

    async fn respond(&self, route: &str, query: &PageQuery) -> Response {
        let cache = &self.cache;
        let page = match route {
            "" => return Redirect::temporary(&self.start_query.link("workloads")).into_response(),
            "console.css" => {
                return ([(header::CONTENT_TYPE, "text/css")], include_str!("console.css"))
                    .into_response();
            }
            "usage.csv" => return budgets::download(cache, query).await,
            "workloads" => workloads::page(cache, query).await,
            "job" => job::page(cache, query).await,
            "capacity" => capacity::page(cache, query).await,
            "budgets" => budgets::page(cache, query).await,
            "balance" => balance::page(cache, query).await,
            "evidence" => evidence::page(cache, query).await,
            "queues" => queues::page(cache, query).await,
            _ => return (StatusCode::NOT_FOUND, "There is no such page.\n").into_response(),
        };
        Html(page.render(route, query).into_string()).into_response()
    }
}

async fn handle(State(console): State<Arc<Console>>, request: Request) -> Response {
    let (request, _) = request.into_parts();
    let mut response = match console.authorize(&request) {
        Err(refusal) => refusal.into_response(),
        Ok(route) => {
            let query = PageQuery::parse(request.uri.query().unwrap_or_default());
            // Verifying the journal or adding up a month of usage would block an async worker.
            let respond =
                move || tokio::runtime::Handle::current().block_on(console.respond(&route, &query));
            let responded = tokio::task::spawn_blocking(respond).await;
            responded.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
        }
    };
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
