//! The frame around every page: the navigation, the title, and how fresh the data is.

use maud::{DOCTYPE, Markup, html};

use super::address::Route;
use super::form::chips;
use super::page::{Freshness, Page, Status};
use super::widgets::relative;
use crate::model::object_ref::ObjectKind;
use crate::views::cache::Staleness;

const NAVIGATION: [(Route, &str); 7] = [
    (Route::Workloads, "Workloads"),
    (Route::Capacity, "Capacity"),
    (Route::Budgets, "Budgets"),
    (Route::Balance, "Balance"),
    (Route::Evidence, "Evidence"),
    (Route::Queues, "Queues"),
    (Route::Policies, "Policies"),
];

/// Returns the tab that a page belongs to.
fn tab_of(route: Route) -> Route {
    match route {
        Route::Job => Route::Workloads,
        Route::Usage | Route::Object(ObjectKind::Budget) => Route::Budgets,
        Route::Object(ObjectKind::Cap) => Route::Capacity,
        Route::Object(ObjectKind::Decision) => Route::Evidence,
        Route::Object(ObjectKind::Policy | ObjectKind::Exception) => Route::Policies,
        Route::Object(_) => Route::Queues,
        tab => tab,
    }
}

pub fn draw(page: &Page<'_>, title: &str, body: &Markup) -> Markup {
    let (route, freshness) = (page.address.route, page.freshness.borrow());
    let tab = NAVIGATION.into_iter().find(|(tab, _)| *tab == tab_of(route));
    let refresh = html! { a href=(page.address) { "Refresh" } };
    let reload_after = match page.status() {
        Status::Complete => None,
        Status::Loading => Some(1),
        Status::Unreachable => Some(5),
    };
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if let Some(seconds) = reload_after { meta http-equiv="refresh" content=(seconds); }
                title { (title) " · gpugate" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="console.css";
            }
            body {
                a.skip href="#main" { "Skip to content" }
                header {
                    span.brand { "gpugate" }
                    nav aria-label="Views" {
                        @for (tab, label) in NAVIGATION {
                            a href=(page.link_to_list(tab)) aria-current=[(tab == tab_of(route)).then_some("page")] { (label) }
                        }
                    }
                }
                main #main tabindex="-1" {
                    .heading {
                        h1 { (title) }
                        p.freshness {
                            @let clock = freshness.read_at.timestamp().strftime("%H:%M:%S UTC");
                            "Read at " time datetime=(freshness.read_at) { (clock) } " · " (refresh)
                        }
                    }
                    @if let Some((tab, label)) = tab.filter(|(tab, _)| *tab != route) {
                        p.back { a href=(page.link_to_list(tab)) { "← " (label) } }
                    }
                    (notices(&freshness, &refresh))
                    @if !page.shows_filters.get() { (chips(page)) }
                    (body)
                }
            }
        }
    }
}

fn notices(Freshness { read_at, staleness, down_since }: &Freshness, refresh: &Markup) -> Markup {
    html! {
        @match staleness {
            Some(Staleness::Unreachable(cause)) => .notice.unreachable role="alert" {
                strong { "Stale: the cluster is unreachable. " }
                "This is how it was " (relative(*read_at)) ". " (cause) " This page loads again by itself."
            },
            Some(Staleness::Refreshing) => .notice.loading role="status" {
                strong { "Loading. " }
                "This is how it was " (relative(*read_at)) ". This page loads again by itself."
            },
            // The style sheet hides this notice for the first minute.
            None => .notice.stale.later {
                strong { "Stale. " } "This page has been open for over a minute. " (refresh)
            },
        }
        @if let Some(since) = down_since {
            .notice.down role="alert" {
                strong { "gpugate is down. " }
                "Its last leader was seen " (relative(*since)) ". No GPU work starts, and its statuses stay as they were."
            }
        }
    }
}
