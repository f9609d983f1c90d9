//! The frame around every view, and the parts that views share.

use maud::{DOCTYPE, Markup, html};

use super::filters::{Filters, RANGES};
use super::sources::{Lack, Reading};
use crate::cluster::now;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::views::overview::Overview;
use crate::views::stages::{Layer, Stage, State};

const VIEWS: [(&str, &str); 5] = [
    ("workloads", "Workloads"),
    ("capacity", "Capacity"),
    ("budgets", "Budgets"),
    ("evidence", "Evidence"),
    ("queues", "Queues"),
];
/// The style sheet shows the same notice on a page that has been open for this long.
const STALE: Seconds = Seconds(60);
pub const PAGE: usize = 100;

pub struct Page {
    pub title: String,
    /// When what it shows was read.
    pub read_at: Option<Time>,
    /// Why that is not just now.
    pub stale: Option<Markup>,
    pub body: Markup,
}

impl Page {
    pub fn fresh(title: &str, body: Markup) -> Self {
        Self { title: title.to_owned(), read_at: Some(now()), stale: None, body }
    }

    pub fn of(title: &str, reading: &Reading, body: impl FnOnce(&Overview) -> Markup) -> Self {
        let Some(overview) = &reading.overview else {
            return Self::lacking(
                title,
                &Lack::Unreachable(reading.failure.clone().unwrap_or_default()),
            );
        };
        let age = now().since(overview.read_at);
        let stale = match &reading.failure {
            Some(failure) => Some(html! { .notice.unreachable role="alert" { strong { "Stale: the cluster is unreachable. " } "This is how it was " (age.roughly()) " ago. " (sentence(failure)) } }),
            None => (age >= STALE).then(|| html! { .notice.stale role="status" { strong { "Stale. " } "This is " (age.roughly()) " old, and a new reading is under way." } }),
        };
        Self {
            title: title.to_owned(),
            read_at: Some(overview.read_at),
            stale,
            body: body(overview),
        }
    }

    pub fn lacking(title: &str, lack: &Lack) -> Self {
        let page = Self::fresh(title, notice(lack));
        Self { read_at: page.read_at.filter(|_| !matches!(lack, Lack::Unreachable(_))), ..page }
    }

    pub fn render(&self, view: &str, filters: &Filters) -> Markup {
        let section = if view == "job" { "workloads" } else { view };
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
                            @for (view, name) in VIEWS { a href=(filters.to(view)) aria-current=[(view == section).then_some("page")] { (name) } }
                        }
                    }
                    main #main tabindex="-1" {
                        .heading {
                            h1 { (self.title) }
                            p.freshness {
                                @if let Some(time) = self.read_at { "Read at " time datetime=(time) { (time.timestamp().strftime("%H:%M:%S UTC")) } " · " }
                                a href=(filters.link(view)) { "Refresh" }
                            }
                        }
                        @match &self.stale {
                            Some(stale) => (stale),
                            None => { @if self.read_at.is_some() { .notice.stale.later { strong { "Stale. " } "This page has been open for over a minute. " a href=(filters.link(view)) { "Refresh" } } } }
                        }
                        (self.body)
                    }
                }
            }
        }
    }
}

fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches('.').chars();
    letters
        .next()
        .map(|first| format!("{}{}.", first.to_uppercase(), letters.as_str()))
        .unwrap_or_default()
}

pub fn notice(lack: &Lack) -> Markup {
    html! {
        @match lack {
            Lack::Forbidden(what) => .notice.forbidden { strong { "Not allowed. " } "Your account may not see " (what) "." },
            Lack::Unreachable(cause) => .notice.unreachable role="alert" { strong { "Unreachable. " } (sentence(cause)) },
            Lack::Damaged(cause) => .notice.damaged role="alert" { strong { "Not intact. " } (sentence(cause)) (command("gpugate evidence verify")) },
            Lack::Empty(text) => .notice.empty { (text) },
        }
    }
}

/// A table, or why there is none: these may not be seen, or there are none.
pub fn listing(
    overview: &Overview,
    plural: &str,
    empty: &str,
    heads: &[Head],
    rows: Vec<Vec<Markup>>,
) -> Markup {
    match (overview.sees(plural), rows.is_empty()) {
        (false, _) => notice(&Lack::Forbidden(plural.to_owned())),
        (_, true) => notice(&Lack::Empty(empty.to_owned())),
        _ => table(heads, rows),
    }
}

/// A column's name, and where its figures come from if it has any.
#[derive(Clone, Copy)]
pub enum Head {
    Text(&'static str),
    Number(&'static str),
    Figure(&'static str, &'static str),
}

/// On a phone each row becomes a card, so each cell knows its column.
pub fn table(heads: &[Head], rows: Vec<Vec<Markup>>) -> Markup {
    let parts = |head: &Head| match *head {
        Head::Text(name) => (name, None, false),
        Head::Number(name) => (name, None, true),
        Head::Figure(name, source) => (name, Some(source), true),
    };
    html! {
        table {
            thead { tr { @for (name, source, is_number) in heads.iter().map(parts) {
                th.number[is_number] scope="col" { (name) @if let Some(source) = source { span class={"source " (source)} { (source) } } }
            } } }
            tbody { @for row in rows { tr { @for ((name, source, is_number), cell) in heads.iter().map(parts).zip(row) {
                td.number[is_number] data-label={(name) @if let Some(source) = source { " (" (source) ")" }} { div { (cell) } }
            } } } }
        }
    }
}

pub fn text(value: impl ToString) -> Markup {
    html! { (value.to_string()) }
}

pub fn or_dash(value: Option<impl ToString>) -> Markup {
    value.map_or(html! { span.quiet { "–" } }, text)
}

pub fn command(line: &str) -> Markup {
    html! { pre.command { code { (line) } } }
}

pub fn ago(time: Time) -> Markup {
    html! { time datetime=(time) title=(time) { (now().since(time).roughly()) " ago" } }
}

pub fn tone(stage: &Stage) -> &'static str {
    match (stage.layer, stage.state) {
        (_, State::Idle | State::Finished) => "idle",
        (Layer::Unknown, _) => "unknown",
        (Layer::None, _) => "good",
        (_, state) if state <= State::Unschedulable => "bad",
        (Layer::Policy, _) => "held",
        _ => "waiting",
    }
}

pub fn badge(stage: &Stage) -> Markup {
    let reason = stage.condition.as_ref().filter(|condition| {
        stage.layer != Layer::None && condition.reason != stage.state.to_string()
    });
    html! {
        span class={"state " (tone(stage))} { (stage.state) }
        @if let Some(condition) = reason { small { (condition.reason) } }
    }
}

pub enum Control<'a> {
    /// The parameter, its label, and values to suggest.
    Text(&'static str, &'static str, Vec<&'a str>),
    Choice(&'static str, &'static str, &'a [(&'a str, &'a str)]),
}

impl<'a> Control<'a> {
    pub const RANGE: Self = Self::Choice("range", "Time", &RANGES);

    pub fn namespaces(overview: &'a Overview) -> Self {
        Self::Text(
            "ns",
            "Namespace",
            distinct(overview.snapshot.facts.namespaces.iter().map(|(name, _)| name)),
        )
    }

    pub fn teams(overview: &'a Overview) -> Self {
        Self::Text(
            "team",
            "Team",
            distinct(overview.rows.iter().filter_map(|row| row.team.as_deref())),
        )
    }
}

/// Filters that a view has no control for are carried along unseen.
pub fn form(view: &str, filters: &Filters, controls: &[Control<'_>]) -> Markup {
    let pairs = filters.pairs();
    let value =
        |key: &str| pairs.iter().find(|(name, _)| name == key).map_or("", |(_, value)| value);
    let is_shown = |key: &str| {
        controls.iter().any(|(Control::Text(name, ..) | Control::Choice(name, ..))| *name == key)
    };
    html! {
        form action=(view) role="search" {
            @for control in controls {
                @match control {
                    Control::Text(key, name, suggestions) => label { (name)
                        input name=(key) value=(value(key)) list={(key) "-values"} placeholder="All" autocomplete="off" spellcheck="false";
                        datalist id={(key) "-values"} { @for suggestion in suggestions { option value=(suggestion) {} } }
                    },
                    Control::Choice(key, name, choices) => label { (name)
                        select name=(key) { @for (choice, name) in *choices { option value=(choice) selected[*choice == value(key)] { (name) } } }
                    },
                }
            }
            @for (key, value) in pairs.iter().filter(|(key, _)| !is_shown(key) && key != "page") { input type="hidden" name=(key) value=(value); }
            button { "Apply" }
        }
    }
}

pub fn distinct<'a>(values: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    values.collect::<std::collections::BTreeSet<_>>().into_iter().take(500).collect()
}

/// The items of the page that the filters name, and the links to the others.
pub fn paged<'a, T>(view: &str, filters: &Filters, items: &'a [T]) -> (&'a [T], Markup) {
    let pages = items.len().div_ceil(PAGE);
    let page = filters.page().min(pages.max(1));
    let link = |page: usize| Filters { page: page.to_string(), ..filters.clone() }.link(view);
    let links = html! {
        @if pages > 1 { nav.pages aria-label="Pages" {
            @if page > 1 { a href=(link(page - 1)) rel="prev" { "← Newer" } }
            span { "Page " (page) " of " (pages) }
            @if page < pages { a href=(link(page + 1)) rel="next" { "Older →" } }
        } }
    };
    (items.chunks(PAGE).nth(page - 1).unwrap_or_default(), links)
}

/// "38% of 64 nominal".
pub fn share(part: u128, whole: u128, denominator: &str) -> Markup {
    html! { @if let Some(percent) = part.saturating_mul(100).checked_div(whole) { small { (percent) "% of " (denominator) } } }
}
