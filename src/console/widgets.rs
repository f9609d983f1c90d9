//! The pieces of HTML that pages share: notices, tables, badges and links.

use std::fmt::Display;

use maud::{Markup, html};

use super::query::PageQuery;
use crate::cluster::now;
use crate::model::time::Time;
use crate::views::job_ref::JobRef;
use crate::views::listing::{Listing, Paged, Unavailable};
use crate::views::progress::{Severity, StageStatus};

/// Capitalises an error message and ends it with a full stop.
pub fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches('.').chars();
    match letters.next() {
        Some(first) => format!("{}{}.", first.to_uppercase(), letters.as_str()),
        None => String::new(),
    }
}

pub fn notice(reason: &Unavailable) -> Markup {
    html! {
        @match reason {
            Unavailable::Forbidden(what) => .notice.forbidden {
                strong { "Not allowed. " } "Your account may not see " (what) "."
            },
            Unavailable::Unreachable(cause) => .notice.unreachable role="alert" {
                strong { "Unreachable. " } (sentence(cause))
            },
            Unavailable::Damaged(cause) => .notice.damaged role="alert" {
                strong { "Not intact. " } (sentence(cause)) (command("gpugate evidence verify"))
            },
            Unavailable::Empty(text) => .notice.empty { (text) },
        }
    }
}

/// A column of a table.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    name: &'a str,
    is_number: bool,
    /// Where its figures come from. This is both the tag's text and its CSS class.
    origin: Option<&'static str>,
}

impl<'a> Column<'a> {
    pub const fn text(name: &'a str) -> Self {
        Self { name, is_number: false, origin: None }
    }

    pub const fn number(name: &'a str) -> Self {
        Self { name, is_number: true, origin: None }
    }

    /// A figure that someone wrote.
    pub const fn configured(name: &'a str) -> Self {
        Self { origin: Some("configured"), ..Self::number(name) }
    }

    /// A figure that is promised to admitted work.
    pub const fn reserved(name: &'a str) -> Self {
        Self { origin: Some("reserved"), ..Self::number(name) }
    }

    /// A figure that was observed.
    pub const fn measured(name: &'a str) -> Self {
        Self { origin: Some("measured"), ..Self::number(name) }
    }
}

/// Draws one row for each item. On a phone each row becomes a card, so each cell carries its
/// column's name.
pub fn table<T, const N: usize>(
    columns: [Column<'_>; N],
    items: impl IntoIterator<Item = T>,
    cells: impl Fn(T) -> [Markup; N],
) -> Markup {
    table_of_rows(&columns, items.into_iter().map(cells))
}

/// As [`table`], for columns that are known only at run time.
pub fn table_of_rows(
    columns: &[Column<'_>],
    rows: impl Iterator<Item = impl IntoIterator<Item = Markup>>,
) -> Markup {
    let label = |column: &Column<'_>| match column.origin {
        Some(origin) => format!("{} ({origin})", column.name),
        None => column.name.to_owned(),
    };
    html! {
        table {
            thead { tr {
                @for column in columns {
                    th.number[column.is_number] scope="col" {
                        (column.name)
                        @if let Some(origin) = column.origin { (origin_tag(origin)) }
                    }
                }
            } }
            tbody {
                @for row in rows { tr {
                    @for (column, cell) in columns.iter().zip(row) {
                        td.number[column.is_number] data-label=(label(column)) { div { (cell) } }
                    }
                } }
            }
        }
    }
}

pub fn origin_tag(origin: &str) -> Markup {
    html! { span class={"source " (origin)} { (origin) } }
}

/// Draws a table, or the reason that there is none.
pub fn table_or_notice<T, const N: usize>(
    columns: [Column<'_>; N],
    listing: &Listing<T>,
    cells: impl Fn(&T) -> [Markup; N],
) -> Markup {
    match listing {
        Ok(items) => table(columns, items, cells),
        Err(reason) => notice(reason),
    }
}

pub fn page_links<T>(route: &str, query: &PageQuery, paged: &Paged<T>) -> Markup {
    let link = |page: usize| PageQuery { page: page.to_string(), ..query.clone() }.link(route);
    html! {
        @if paged.previous.is_some() || paged.next.is_some() {
            nav.pages aria-label="Pages" {
                @if let Some(page) = paged.previous { a href=(link(page)) rel="prev" { "← Newer" } }
                span { "Page " (paged.page) " of " (paged.pages) }
                @if let Some(page) = paged.next { a href=(link(page)) rel="next" { "Older →" } }
            }
        }
    }
}

pub fn text(value: impl Display) -> Markup {
    html! { (value) }
}

pub fn dash() -> Markup {
    html! { span.quiet { "–" } }
}

pub fn or_dash(value: Option<impl Display>) -> Markup {
    value.map_or_else(dash, text)
}

pub fn command(line: &str) -> Markup {
    html! { pre.command { code { (line) } } }
}

pub fn ago(time: Time) -> Markup {
    html! { time datetime=(time) title=(time) { (now().since(time).as_age()) " ago" } }
}

/// Draws a note such as "38% of nominal quota".
pub fn percent_of(percent: Option<u128>, whole: &str) -> Markup {
    html! { @if let Some(percent) = percent { small { (percent) "% of " (whole) } } }
}

/// Draws the job's name as a link to its page, above its kind and namespace.
pub fn job_link(job: &JobRef, tooltip: Option<&str>, query: &PageQuery) -> Markup {
    html! {
        a href=(query.link_to_job(job)) title=[tooltip] { (job.name) }
        small { (job.kind) " in " (job.namespace) }
    }
}

pub fn severity_class(severity: Severity) -> &'static str {
    match severity {
        Severity::Idle => "idle",
        Severity::Unknown => "unknown",
        Severity::Good => "good",
        Severity::Bad => "bad",
        Severity::Held => "held",
        Severity::Waiting => "waiting",
    }
}

pub fn badge(status: &StageStatus) -> Markup {
    html! {
        span class={"state " (severity_class(status.severity()))} { (status.state) }
        @if let Some(reason) = status.blocking_reason() { small { (reason) } }
    }
}
