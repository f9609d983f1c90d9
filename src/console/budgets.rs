//! The budgets page, and its CSV download.

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use maud::{Markup, html};

use super::chart;
use super::form::{FormField, form};
use super::page::Page;
use super::query::PageQuery;
use super::widgets::{
    Column, ago, command, job_link, notice, or_dash, percent_of, table, table_or_notice, text,
};
use crate::views::budgets::{
    self, BudgetState, BudgetSummary, BudgetsView, SelectedBudget, TopSpenders,
};
use crate::views::cache::ViewCache;

const BUDGET_COLUMNS: [Column; 6] = [
    Column::text("Budget"),
    Column::configured("Limit"),
    Column::measured("Spent"),
    Column::reserved("Promised"),
    Column::number("Remaining"),
    Column::text("State"),
];
const SPENDER_COLUMNS: [Column; 4] = [
    Column::text("Job"),
    Column::text("Team"),
    Column::measured("GPU-hours"),
    Column::measured("Cost"),
];

const ADJUSTMENT_COLUMNS: [Column; 4] = [
    Column::text("Adjustment"),
    Column::text("Reason"),
    Column::text("Applied"),
    Column::number("Amount"),
];

pub async fn page(cache: &ViewCache, query: &PageQuery) -> Page {
    let filter = query.filter();
    let cached = cache.overview(filter.namespace.clone()).await;
    Page::from_overview("Budgets", &cached, async |overview| {
        draw(&BudgetsView::read(&cache.cluster, overview, &filter).await, query)
    })
    .await
}

pub async fn download(cache: &ViewCache, query: &PageQuery) -> Response {
    let filter = query.filter();
    let cached = cache.overview(filter.namespace.clone()).await;
    let usage = match budgets::read_detailed_usage(&cache.cluster, cached.get().ok(), &filter).await
    {
        Ok(usage) => usage,
        Err(reason) => {
            let page = Page::unavailable("Usage", &reason).render("budgets", query);
            return (StatusCode::BAD_GATEWAY, Html(page.into_string())).into_response();
        }
    };
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=gpu-usage.csv"),
    ];
    match usage.to_csv() {
        Ok(csv) => (headers, csv).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

fn draw(view: &BudgetsView, query: &PageQuery) -> Markup {
    let fields = [
        FormField::namespace(&view.suggestions),
        FormField::team(&view.suggestions),
        FormField::time_range("This period"),
    ];
    html! {
        (table_or_notice(BUDGET_COLUMNS, &view.budgets, |budget| budget_cells(budget, query)))
        @if let Some(budget) = &view.selected { (selected(budget)) }
        h2 { "Top spenders" @if let Some(budget) = &view.selected { " of " (budget.name) } }
        (form("budgets", query, &fields))
        @match &view.top_spenders {
            Ok(spenders) => (top_spenders(spenders, &view.currency, query)),
            Err(reason) => (notice(reason)),
        }
        @if !view.adjustments.is_empty() {
            h2 { "Adjustments in these figures" }
            (table(ADJUSTMENT_COLUMNS, &view.adjustments, |it| [
                html! { (it.name) small { (it.change) " by " (it.author) } },
                text(&it.reason),
                ago(it.applied_at),
                text(&it.with_units),
            ]))
        }
        @for span in &view.unseen { p.quiet { (span.sentence()) } }
    }
}

fn budget_cells(budget: &BudgetSummary, query: &PageQuery) -> [Markup; 6] {
    let link = PageQuery { budget: budget.name.clone(), ..query.clone() }.link_to_start("budgets");
    let name = html! {
        a href=(link) aria-current=[budget.is_selected.then_some("true")] { (budget.name) }
        small { (format!("{:?}", budget.period)) }
    };
    let state = html! {
        @match &budget.state {
            BudgetState::Malformed => span.state.bad { "Malformed" },
            BudgetState::Holding(count) => span.state.held { (count) " held" },
            BudgetState::NothingLeft => span.state.held { "Nothing left" },
            BudgetState::RunsOut(date) => span.state.waiting { "Runs out " (date) },
            BudgetState::HasRoom => span.state.good { "Has room" },
        }
        @if let Some(date) = &budget.resets_on { small { "resets " (date) } }
    };
    let figures = budget.figures.as_ref();
    [
        name,
        or_dash(figures.map(|figures| &figures.limit)),
        or_dash(figures.map(|figures| &figures.spent)),
        or_dash(figures.map(|figures| &figures.reserved)),
        or_dash(figures.map(|figures| &figures.remaining)),
        state,
    ]
}

fn selected(budget: &SelectedBudget) -> Markup {
    html! {
        @if let Some(burn_downs) = &budget.burn_downs {
            h2 { "Burn-down of " (budget.name) }
            .charts { @for series in burn_downs { (chart::draw(series)) } }
        }
        @if let Some(grant_command) = &budget.grant_command {
            p { "Work waits for this budget. An administrator can add a grant:" }
            (command(grant_command))
        }
    }
}

fn top_spenders(spenders: &TopSpenders, currency: &str, query: &PageQuery) -> Markup {
    let table = table(SPENDER_COLUMNS, &spenders.jobs, |spender| {
        let percent = percent_of(spender.gpu_hours_percent, "GPU-hours in this view");
        [
            job_link(&spender.job, None, query),
            or_dash(spender.team.as_ref()),
            html! { (spender.gpu_hours) (percent) },
            html! { (spender.cost) " " (currency) },
        ]
    });
    html! {
        (table)
        p {
            a.button href=(query.link_to_start("usage.csv")) download { "Download CSV" }
            span.quiet { " Every job, by day, since " (spenders.since) }
        }
    }
}
