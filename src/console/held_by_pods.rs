//! The table of lingering and unqueued pods, which the capacity page and a job's page share.

use maud::{Markup, html};

use super::page::Page;
use super::widgets::{Column, or_dash, table, text};
use crate::views::pod_use::HeldByPods;

const COLUMNS: [Column; 4] =
    [Column::text("Job"), Column::text("Team"), Column::text("Source"), Column::measured("GPUs")];

pub fn draw(page: &Page<'_>, all: &[HeldByPods]) -> Markup {
    table(COLUMNS, all, |held| {
        [
            page.job(&held.job),
            or_dash(held.team.as_ref()),
            html! { (held.source) @for note in held.notes() { small { (note) } } },
            text(&held.gpus),
        ]
    })
}
