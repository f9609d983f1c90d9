//! The page that lists Workloads.

use maud::{Markup, html};

use super::form::{FormField, form};
use super::page::Page;
use super::query::PageQuery;
use super::widgets::{Column, ago, badge, job_link, notice, or_dash, page_links, table, text};
use crate::views::cache::ViewCache;
use crate::views::overview::WorkloadSummary;
use crate::views::workloads::{Category, CategoryCount, WorkloadsView};

const COLUMNS: [Column; 8] = [
    Column::text("Job"),
    Column::text("Team"),
    Column::text("Queue"),
    Column::number("GPUs"),
    Column::text("Admission"),
    Column::text("Placement"),
    Column::text("Application"),
    Column::text("Created"),
];

pub async fn page(cache: &ViewCache, query: &PageQuery) -> Page {
    let filter = query.filter();
    let cached = cache.overview(filter.namespace.clone()).await;
    Page::from_overview("Workloads", &cached, async |overview| {
        draw(&WorkloadsView::of(overview, &filter), query)
    })
    .await
}

fn draw(view: &WorkloadsView, query: &PageQuery) -> Markup {
    let categories = Category::ALL.map(|category| (category.key(), label(category)));
    let fields = [
        FormField::namespace(&view.suggestions),
        FormField::team(&view.suggestions),
        FormField::text("queue", "Queue", &view.suggestions.queues),
        FormField::select("state", "State", "Any", &categories),
        FormField::time_range("Any time"),
    ];
    html! {
        (form("workloads", query, &fields))
        @if !view.counts.is_empty() {
            ul.tiles { @for count in &view.counts { li { (tile(count, query)) } } }
        }
        @if let Some(reason) = &view.hidden_pods { (notice(reason)) }
        @match &view.workloads {
            Ok(paged) => {
                (table(COLUMNS, &paged.items, |workload| cells(workload, query)))
                (page_links("workloads", query, paged))
            }
            Err(reason) => (notice(reason)),
        }
    }
}

fn label(category: Category) -> &'static str {
    match category {
        Category::Policy => "Stopped by policy",
        Category::Quota => "Waiting for Kueue",
        Category::Placement => "Waiting for a node",
        Category::Application => "Application trouble",
        Category::Running => "Running",
        Category::Finished => "Finished",
    }
}

/// A tile selects its category, and clears the selection when it is clicked again.
fn tile(CategoryCount { category, count }: &CategoryCount, query: &PageQuery) -> Markup {
    let is_selected = query.state == category.key();
    let state = if is_selected { "" } else { category.key() }.to_owned();
    let link = PageQuery { state, ..query.clone() }.link_to_start("workloads");
    html! {
        a href=(link) aria-current=[is_selected.then_some("true")] {
            b { (count) } (label(*category))
        }
    }
}

fn cells(workload: &WorkloadSummary, query: &PageQuery) -> [Markup; 8] {
    let job = html! {
        (job_link(&workload.job, Some(&workload.workload), query))
        @if workload.is_one_of_several { small { (workload.workload) } }
    };
    [
        job,
        or_dash(workload.team.as_ref()),
        text(&workload.queue),
        text(&workload.gpus),
        badge(&workload.stages.admission),
        badge(&workload.stages.placement),
        badge(&workload.stages.application),
        ago(workload.created),
    ]
}
