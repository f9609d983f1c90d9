//! The page that lists Workloads.

use maud::{Markup, html};

use super::address::{Address, Parameter};
use super::form::{form_for, hidden_by, other_namespaces_are_hidden};
use super::page::Page;
use super::widgets::{Column, badge, or_dash, page_links, relative, table};
use crate::views::workload_summary::WorkloadSummary;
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

pub async fn draw(page: &Page<'_>) -> Markup {
    let overview = page.overview().await;
    html! {
        (form_for(page, &overview))
        (page.or_notice(&overview, |overview| draw_view(page, &WorkloadsView::of(overview, &page.filter))))
    }
}

fn draw_view(page: &Page<'_>, view: &WorkloadsView) -> Markup {
    html! {
        @if !view.counts.is_empty() {
            ul.tiles { @for count in &view.counts { li { (tile(count, &page.address)) } } }
        }
        @if let Some(reason) = &view.hidden_pods { (page.notice(reason)) }
        (page.or_notice(&view.workloads, |paged| html! {
            (workloads_table(page, &paged.items))
            (page_links(&page.address, paged, ["Newer", "Older"]))
        }))
        (hidden_by(page, &view.hidden_by, "Workload"))
        @if view.workloads.is_err() && page.filter.search.is_some() { (other_namespaces_are_hidden(page)) }
    }
}

pub fn label(category: Category) -> &'static str {
    match category {
        Category::Policy => "Stopped by gpugate",
        Category::Quota => "Waiting for Kueue",
        Category::Placement => "Waiting for a node",
        Category::Application => "Application trouble",
        Category::Running => "Running",
        Category::Finished => "Finished",
        Category::Unknown => "Admitted, pods unknown",
    }
}

/// A tile selects its category, and clears the selection when it is clicked again.
fn tile(CategoryCount { category, count }: &CategoryCount, address: &Address) -> Markup {
    let is_selected = address.get(Parameter::State) == Some(category.key());
    let link = address.refiltered(Parameter::State, if is_selected { "" } else { category.key() });
    html! {
        a href=(link) aria-current=[is_selected.then_some("true")] {
            b { (count) } (label(*category))
        }
    }
}

pub fn workloads_table(page: &Page<'_>, workloads: &[WorkloadSummary]) -> Markup {
    table(COLUMNS, workloads, |workload| {
        let job = html! {
            (page.job(&workload.job))
            @if workload.is_one_of_several {
                small { a href=(Address::of_job(&workload.own_ref())) { (workload.workload) } }
            }
        };
        [
            job,
            or_dash(workload.team.as_ref()),
            page.objects((!workload.queue.is_empty()).then(|| workload.local_queue()).as_ref()),
            html! { (workload.gpus) @if !workload.flavors.is_empty() { small { (page.objects(&workload.flavors)) } } },
            badge(&workload.stages.admission),
            badge(&workload.stages.placement),
            badge(&workload.stages.application),
            relative(workload.created),
        ]
    })
}
