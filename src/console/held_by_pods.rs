//! The table of lingering and unqueued pods, which the capacity page and a job's page share.

use maud::{Markup, html};

use super::widgets::{Column, or_dash, text};
use crate::views::pod_use::HeldByPods;

pub const COLUMNS: [Column; 4] =
    [Column::text("Job"), Column::text("Team"), Column::text("Source"), Column::measured("GPUs")];

/// The job is no link, because it has often been deleted.
pub fn cells(held: &HeldByPods) -> [Markup; 4] {
    [
        html! { (held.job.kind) "/" (held.job.name) small { (held.job.namespace) } },
        or_dash(held.team.as_ref()),
        html! { (held.source) @for note in held.notes() { small { (note) } } },
        text(&held.gpus),
    ]
}
