//! Draws what runs under a limit until when, and what is planned after it.

use maud::{Markup, html};

use super::address::{Address, Parameter};
use super::page::Page;
use super::widgets::{Column, dash, relative_and_exact, severity_class, state, table, text};
use crate::limits::limit::LimitId;
use crate::model::prose::counted;
use crate::views::listing::Unavailable;
use crate::views::local_reconciler::LocalReconciler;
use crate::views::overview::Overview;
use crate::views::timeline::{Timeline, TimelineRow};

/// The width of a bar's SVG, and the least of a bar, in its coordinates.
const WIDTH: f64 = 1000.0;
const MIN_BAR: f64 = 8.0;

pub fn draw(
    page: &Page<'_>,
    limit: &LimitId,
    local: Result<&LocalReconciler, Unavailable>,
    overview: &Overview,
) -> Markup {
    let (timeline, hidden) = match local {
        Ok(local) => (Ok(Timeline::of(limit, local, &page.filter)), None),
        Err(Unavailable::Forbidden(what)) => (Timeline::of_namespace(overview), Some(what)),
        Err(reason) => (Err(reason), None),
    };
    html! {
        h2 { "Timeline" }
        @if let Some(what) = hidden {
            .notice.forbidden {
                strong { "Partly unknown. " }
                "Your account may not see " (what) ". This is all the GPU work of " (overview.scope())
                ", under this limit or not, with the plans that gpugate last wrote on it."
            }
        }
        (page.or_notice(&timeline, |timeline| draw_timeline(page, timeline)))
    }
}

fn draw_timeline(page: &Page<'_>, timeline: &Timeline) -> Markup {
    let axis = format!("The next {}", timeline.to.since(timeline.from).as_age());
    let columns = [
        Column::text("Job"),
        Column::number("GPUs"),
        Column::text("State"),
        Column::text("Start"),
        Column::text("End"),
        Column::text(&axis),
    ];
    html! {
        (page.or_notice(&timeline.rows, |rows| html! { .timeline { (table(columns, rows, |row| cells(page, row))) } }))
        @if timeline.omitted > 0 { p.quiet { "This leaves out " (counted(timeline.omitted, "job")) "." } }
        @if timeline.in_other_namespaces > 0 {
            p.hidden {
                "The namespace filter hides " (counted(timeline.in_other_namespaces, "job")) ". "
                a href=(page.address.refiltered(Parameter::Namespace, "")) { "Remove it" }
            }
        }
    }
}

fn cells(page: &Page<'_>, row: &TimelineRow) -> [Markup; 6] {
    let end = match (row.start, row.end) {
        (_, Some(end)) => relative_and_exact(end),
        (Some(_), None) => text("not known"),
        (None, None) => dash(),
    };
    let bar = html! {
        @if let Some((from, to)) = row.bar {
            svg class={"bar " (severity_class(row.severity))} viewBox="0 0 1000 10" preserveAspectRatio="none" aria-hidden="true" {
                rect.track width=(WIDTH) height="10" {}
                rect.open[row.end.is_none()] x=(format!("{:.1}", from * WIDTH)) height="10"
                    width=(format!("{:.1}", ((to - from) * WIDTH).max(MIN_BAR))) {}
            }
        }
        @if let Some(note) = &row.note { small { (page.prose(note, "", &[])) } }
        @if let Some(job) = &row.after { small { "after " a href=(Address::of_job(job)) { (job.name) } } }
    };
    [
        row.job
            .as_ref()
            .map_or_else(|| text("Pods of a job that has just ended"), |job| page.job(job)),
        text(row.gpus),
        state(row.state, row.severity),
        row.start.map_or_else(dash, relative_and_exact),
        end,
        bar,
    ]
}
