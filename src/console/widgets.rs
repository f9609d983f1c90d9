//! The pieces of HTML that pages share: tables, badges and times.

use std::fmt::Display;

use maud::{Markup, html};

use super::address::{Address, Parameter};
use crate::cluster::now;
use crate::model::time::Time;
use crate::views::listing::Paged;
use crate::views::progress::{Severity, StageStatus};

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

/// `words` are those for the previous and the next page.
pub fn page_links<T>(address: &Address, paged: &Paged<T>, words: [&str; 2]) -> Markup {
    let link = |page: usize| address.clone().with(Parameter::Page, &page.to_string());
    let [previous, next] = words;
    html! {
        @if paged.previous.is_some() || paged.next.is_some() {
            nav.pages aria-label="Pages" {
                @if let Some(page) = paged.previous { a href=(link(page)) rel="prev" { "← " (previous) } }
                span { "Page " (paged.page) " of " (paged.pages) }
                @if let Some(page) = paged.next { a href=(link(page)) rel="next" { (next) " →" } }
            }
        }
    }
}

/// Separates the items with commas, or draws a dash if there are none.
pub fn list(items: impl IntoIterator<Item = Markup>) -> Markup {
    let items: Vec<Markup> = items.into_iter().collect();
    html! {
        @for (index, item) in items.iter().enumerate() { @if index > 0 { ", " } (item) }
        @if items.is_empty() { (dash()) }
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

/// Draws a time as `3m ago` or `in 7h59m`.
pub fn relative(time: Time) -> Markup {
    html! { time datetime=(time) title=(time) { (time.relative_to(now())) } }
}

/// Draws a time in full, below how far away it is.
pub fn relative_and_exact(time: Time) -> Markup {
    html! { (relative(time)) small { (time.timestamp().strftime("%Y-%m-%d %H:%M UTC")) } }
}

/// Draws a note such as "38% of nominal quota".
pub fn percent_of(percent: Option<u128>, whole: &str) -> Markup {
    html! { @if let Some(percent) = percent { small { (percent) "% of " (whole) } } }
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

pub fn state(label: impl Display, severity: Severity) -> Markup {
    html! { span class={"state " (severity_class(severity))} { (label) } }
}

pub fn badge(status: &StageStatus) -> Markup {
    html! {
        (state(status.state, status.severity()))
        @if let Some(reason) = status.blocking_reason() { small { (reason) } }
    }
}
