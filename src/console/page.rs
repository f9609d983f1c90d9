//! The frame around every page: the navigation, the title, and how fresh the data is.

use maud::{DOCTYPE, Markup, html};

use super::query::PageQuery;
use super::widgets::{notice, sentence};
use crate::cluster::now;
use crate::model::time::Time;
use crate::views::cache::{CachedOverview, Staleness};
use crate::views::listing::Unavailable;
use crate::views::overview::Overview;

/// The route and the label of each link in the navigation.
const NAVIGATION: [(&str, &str); 6] = [
    ("workloads", "Workloads"),
    ("capacity", "Capacity"),
    ("budgets", "Budgets"),
    ("balance", "Balance"),
    ("evidence", "Evidence"),
    ("queues", "Queues"),
];

pub struct Page {
    title: String,
    /// When its data was read. It is None if the cluster could not be reached.
    read_at: Option<Time>,
    staleness: Option<Staleness>,
    body: Markup,
}

impl Page {
    /// A page whose data was read just now.
    pub fn fresh(title: &str, body: Markup) -> Self {
        Self { title: title.to_owned(), read_at: Some(now()), staleness: None, body }
    }

    /// A page that is drawn from the cached overview, which may be stale or missing.
    pub async fn from_overview(
        title: &str,
        cached: &CachedOverview,
        draw: impl AsyncFnOnce(&Overview) -> Markup,
    ) -> Self {
        match cached.get() {
            Ok(overview) => Self {
                title: title.to_owned(),
                read_at: Some(overview.read_at),
                staleness: cached.staleness(),
                body: draw(overview).await,
            },
            Err(reason) => Self::unavailable(title, &reason),
        }
    }

    pub fn unavailable(title: &str, reason: &Unavailable) -> Self {
        let mut page = Self::fresh(title, notice(reason));
        if matches!(reason, Unavailable::Unreachable(_)) {
            page.read_at = None;
        }
        page
    }

    pub fn render(&self, route: &str, query: &PageQuery) -> Markup {
        let current = if route == "job" { "workloads" } else { route };
        let refresh = html! { a href=(query.link(route)) { "Refresh" } };
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · gpugate" }
                    link rel="icon" href="data:,";
                    link rel="stylesheet" href="console.css";
                }
                body {
                    a.skip href="#main" { "Skip to content" }
                    header {
                        span.brand { "gpugate" }
                        nav aria-label="Views" {
                            @for (route, label) in NAVIGATION {
                                @let aria_current = (route == current).then_some("page");
                                a href=(query.link_to_start(route)) aria-current=[aria_current] {
                                    (label)
                                }
                            }
                        }
                    }
                    main #main tabindex="-1" {
                        .heading {
                            h1 { (self.title) }
                            p.freshness {
                                @if let Some(time) = self.read_at {
                                    @let clock = time.timestamp().strftime("%H:%M:%S UTC");
                                    "Read at " time datetime=(time) { (clock) } " · "
                                }
                                (refresh)
                            }
                        }
                        (self.stale_notice(&refresh))
                        (self.body)
                    }
                }
            }
        }
    }

    fn stale_notice(&self, refresh: &Markup) -> Markup {
        html! {
            @match &self.staleness {
                Some(Staleness { age, failure: Some(cause) }) => .notice.unreachable role="alert" {
                    strong { "Stale: the cluster is unreachable. " }
                    "This is how it was " (age.as_age()) " ago. " (sentence(cause))
                },
                Some(Staleness { age, failure: None }) => .notice.stale role="status" {
                    strong { "Stale. " }
                    "This is " (age.as_age()) " old, and a new reading is under way."
                },
                // The style sheet hides this notice for the first minute.
                None if self.read_at.is_some() => .notice.stale.later {
                    strong { "Stale. " } "This page has been open for over a minute. " (refresh)
                },
                None => {},
            }
        }
    }
}
