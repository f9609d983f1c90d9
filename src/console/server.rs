//! The console's HTTP server: who may read it, and which page each route has.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Context;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use maud::{Markup, html};
use ring::rand::{SystemRandom, generate};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::address::{Address, Parameter, Route};
use super::form::form;
use super::page::{Page, Status};
use super::{
    balance, budgets, capacity, evidence, frame, job, limit, object, policies, queues, workloads,
};
use crate::cluster::connection::Connection;
use crate::evidence::digest;
use crate::model::object_ref::ObjectKind;
use crate::views::filter::{Suggestions, ViewFilter};
use crate::views::listing::Unavailable;
use crate::views::session::{Session, Sessions};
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
    /// The page that the console opens on.
    start: Address,
    sessions: Sessions,
}

impl Console {
    /// Returns the console and its address, which holds a new secret token. It opens on `namespace`,
    /// if that is given.
    pub async fn open(
        connection: Connection,
        port: u16,
        namespace: Option<String>,
    ) -> anyhow::Result<(Self, String)> {
        let random = generate::<[u8; 16]>(&SystemRandom::new());
        let token = hex::encode(random.ok().context("there is no source of randomness")?.expose());
        let sessions = Sessions::open(connection).await?;
        let start = Address::new(Route::Workloads)
            .with(Parameter::Namespace, &namespace.unwrap_or_default());
        let token_digest = digest::of_bytes(token.as_bytes());
        // The token is in the path, because a browser shares cookies among all the ports of a host.
        let url = format!("http://127.0.0.1:{port}/{token}/");
        Ok((Self { port, token_digest, start, sessions }, url))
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

    async fn respond(&self, path: &str, query: &str) -> Response {
        match path {
            "" => return Redirect::temporary(&self.start.to_string()).into_response(),
            "console.css" => {
                return ([(header::CONTENT_TYPE, "text/css")], include_str!("console.css"))
                    .into_response();
            }
            _ => {}
        }
        let session = self.sessions.current().await;
        let Some(route) = Route::parse(path) else {
            let page = Page::new(&session, Address::new(Route::Workloads), ViewFilter::default());
            let body = page.notice(&Unavailable::Missing("There is no such page.".to_owned()));
            return (StatusCode::NOT_FOUND, finish(&page, "No such page", &body)).into_response();
        };
        let address = in_a_namespace(Address::parse(route, query), &session);
        let page = match address.filter() {
            Ok(filter) => Page::new(&session, address, filter),
            Err(problem) => {
                let page = Page::new(&session, address, ViewFilter::default());
                let body = html! { (form(&page, &Suggestions::default())) (page.notice(&Unavailable::Empty(problem))) };
                return (StatusCode::BAD_REQUEST, finish(&page, "A filter cannot be read", &body))
                    .into_response();
            }
        };
        let titled = |title: &str, body| (title.to_owned(), body);
        let (title, body) = match page.address.route {
            Route::Usage => match budgets::download(&page).await {
                Ok(download) => return download,
                Err(reason) => {
                    let body = page.notice(&reason);
                    return (status_of(&reason), finish(&page, "No download", &body))
                        .into_response();
                }
            },
            Route::Workloads => titled("Workloads", workloads::draw(&page).await),
            Route::Capacity => titled("Capacity", capacity::draw(&page).await),
            Route::Budgets => titled("Budgets", budgets::draw(&page).await),
            Route::Balance => titled("Balance", balance::draw(&page).await),
            Route::Evidence => titled("Evidence", evidence::draw(&page).await),
            Route::Queues => titled("Queues", queues::draw(&page).await),
            Route::Policies => titled("Policies", policies::draw(&page).await),
            Route::Job => job::draw(&page).await,
            Route::Object(kind) => {
                let object = kind.named(page.address.get(Parameter::Name).unwrap_or_default());
                match kind {
                    ObjectKind::Decision => evidence::draw_decision(&page, &object.name).await,
                    ObjectKind::Cap => limit::draw_cap(&page, &object).await,
                    ObjectKind::Budget => limit::draw_budget(&page, &object).await,
                    _ => object::draw(&page, &object).await,
                }
            }
        };
        finish(&page, &title, &body).into_response()
    }
}

/// Gives a page that cannot show all namespaces one to show, where the viewer sees it as a filter.
fn in_a_namespace(address: Address, session: &Session) -> Address {
    let of_context =
        (address.route == Route::Balance).then(|| session.cluster.client.default_namespace());
    match session.viewer.home.as_deref().or(of_context) {
        Some(home) if address.get(Parameter::Namespace).is_none() => {
            address.with(Parameter::Namespace, home)
        }
        _ => address,
    }
}

fn finish(page: &Page<'_>, title: &str, body: &Markup) -> impl IntoResponse + use<> {
    if page.status() == Status::Unreachable {
        page.session.note_failure();
    }
    // Chromium keeps a `no-store` page for Back, with whatever was typed into its form, unless a cookie has
    // changed since. Nothing reads this one.
    static PAGES_DRAWN: AtomicU64 = AtomicU64::new(0);
    let cookie =
        format!("page={}; HttpOnly; SameSite=Strict", PAGES_DRAWN.fetch_add(1, Ordering::Relaxed));
    ([(header::SET_COOKIE, cookie)], Html(frame::draw(page, title, body).into_string()))
}

fn status_of(reason: &Unavailable) -> StatusCode {
    match reason {
        Unavailable::Forbidden(_) => StatusCode::FORBIDDEN,
        Unavailable::Missing(_) | Unavailable::Empty(_) => StatusCode::NOT_FOUND,
        Unavailable::Loading(_) => StatusCode::SERVICE_UNAVAILABLE,
        Unavailable::Unreachable(_) | Unavailable::Damaged(_) => StatusCode::BAD_GATEWAY,
    }
}

async fn handle(State(console): State<Arc<Console>>, request: Request) -> Response {
    let (request, _) = request.into_parts();
    let mut response = match console.authorize(&request) {
        Err(refusal) => refusal.into_response(),
        Ok(route) => {
            let query = request.uri.query().unwrap_or_default().to_owned();
            // Working out capacity or adding up a month of usage would block an async worker.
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
