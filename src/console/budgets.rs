//! The page that lists the budgets, the table of top spenders, and its download.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::address::{Address, Parameter, Route};
use super::form::form_for;
use super::page::Page;
use super::widgets::{Column, or_dash, percent_of, relative, state, table, text};
use crate::cluster::now;
use crate::model::time::Time;
use crate::views::budgets::{self, BudgetSummary, Spenders, UsageScope};
use crate::views::listing::Unavailable;

const BUDGET_COLUMNS: [Column; 6] = [
    Column::text("Budget"),
    Column::configured("Limit"),
    Column::measured("Spent"),
    Column::number("Reserved"),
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

pub async fn draw(page: &Page<'_>) -> Markup {
    let scope = UsageScope { budget: None, filter: &page.filter, until: now() };
    let (overview, spenders) = tokio::join!(page.overview(), scope.spenders(&page.session.cluster));
    let listed = overview.clone().and_then(|overview| budgets::list(&overview, &page.filter));
    html! {
        (form_for(page, &overview))
        (page.or_notice(&listed, |budgets| budgets_table(page, budgets)))
        @if matches!(listed, Err(Unavailable::Forbidden(_))) {
            p { a href=(page.link_to_list(Route::Balance)) { "Balance" } " has the budgets that cover a namespace of yours." }
        }
        (draw_spenders(page, &spenders, None))
    }
}

pub async fn download(page: &Page<'_>) -> Result<Response, Unavailable> {
    let (address, filter) = (&page.address, &page.filter);
    let until =
        address.parsed(Parameter::Until, Time::parse, "a time").map_err(Unavailable::Empty)?;
    let (until, overview) = (until.unwrap_or(Time::NEVER).min(now()), page.overview().await);
    let scope = match address.get(Parameter::Budget) {
        Some(name) => {
            UsageScope::of_budget(name, overview.as_deref().map_err(Clone::clone)?, filter, until)?
        }
        None => UsageScope { budget: None, filter, until },
    };
    let csv =
        scope.in_detail(&page.session.cluster).await?.to_csv().map_err(Unavailable::from_error)?;
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=gpu-usage.csv"),
    ];
    Ok((headers, csv).into_response())
}

pub fn budgets_table(page: &Page<'_>, budgets: &[BudgetSummary]) -> Markup {
    table(BUDGET_COLUMNS, budgets, |budget| {
        let figures = budget.figures.as_ref();
        let name = html! {
            (page.object(&budget.budget))
            small { (format!("{:?}", budget.period)) @if let Some(time) = budget.resets_at { ", resets " (relative(time)) } }
        };
        let standing = html! {
            (state(&budget.state.label, budget.state.severity))
            @if let Some(time) = budget.written_at { small { "status written " (relative(time)) } }
        };
        [
            name,
            or_dash(figures.map(|figures| &figures.limit)),
            or_dash(figures.map(|figures| &figures.spent)),
            or_dash(figures.map(|figures| &figures.reserved)),
            or_dash(figures.map(|figures| &figures.remaining)),
            standing,
        ]
    })
}

/// `budget` is the name of the budget whose use it is, if it is one's.
pub fn draw_spenders(
    page: &Page<'_>,
    spenders: &Result<Spenders, Unavailable>,
    budget: Option<&str>,
) -> Markup {
    html! {
        h2 { "Top spenders" }
        (page.or_notice(spenders, |spenders| html! {
            (page.or_notice(&spenders.top, |top| table(SPENDER_COLUMNS, top, |spender| [
                page.job(&spender.job),
                or_dash(spender.team.as_ref()),
                html! { (spender.gpu_hours) (percent_of(spender.gpu_hours_percent, "GPU-hours in this view")) },
                text(&spender.cost),
            ])))
            @if spenders.top.is_ok() || !spenders.adjustments.is_empty() {
                @let download = Address::new(Route::Usage)
                    .carrying(Route::Usage.filters(), &page.address)
                    .with(Parameter::Budget, budget.unwrap_or_default())
                    .with(Parameter::Until, &spenders.until.to_string());
                p.download {
                    a.button href=(download) download { "Download CSV" }
                    span.quiet { "All " (spenders.description) ", by job and day: " b #total { (spenders.total) } "." }
                }
            }
            @if !spenders.adjustments.is_empty() {
                h2 { "Adjustments in these figures" }
                (table(ADJUSTMENT_COLUMNS, &spenders.adjustments, |it| [
                    html! { (it.name) small { (it.change) " by " (it.author) } },
                    text(&it.reason),
                    relative(it.applied_at),
                    text(&it.with_units),
                ]))
            }
            @for span in &spenders.unseen { p.quiet { (span.sentence()) } }
        }))
    }
}
