//! Budgets, how fast they burn, and who spends them.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::chart;
use super::filters::{Filters, RANGES};
use super::page::{self, Control, Head, Page, or_dash, share, text};
use super::sources::{Lack, Sources};
use crate::cluster::now;
use crate::ledger::report::{By, Report};
use crate::model::amount::Measure;
use crate::model::calendar::{Period, Window, Zone};
use crate::model::prose::shell_word;
use crate::policy::assess::Account;
use crate::policy::budget::Budget;
use crate::policy::budget::balance::Balance;
use crate::views::overview::Overview;
use crate::views::usage;

fn chosen<'a>(overview: &'a Overview, filters: &Filters) -> Option<&'a Budget> {
    let budgets = overview.snapshot.budgets().iter().filter(|budget| budget.mistakes.is_empty());
    budgets
        .min_by_key(|budget| {
            (budget.name != filters.budget, budget.spec.scope.team.as_ref() != Some(&filters.team))
        })
        .map(|budget| &**budget)
}

/// The budget's use, or everyone's without one: in its period unless the filters name a range.
async fn report(
    sources: &Sources,
    budget: Option<&Budget>,
    filters: &Filters,
    by: &[By],
) -> Result<Report, Lack> {
    let (now, zone) = (now(), budget.map_or(Zone::UTC, |budget| budget.zone.clone()));
    let period =
        budget.map_or_else(|| zone.window(Period::Monthly, now), |budget| budget.period(now));
    let window = Window { start: filters.since(now).unwrap_or(period.start), end: now };
    let keep = |account: &Account| {
        budget.is_none_or(|budget| budget.covers(account))
            && filters.admits(&account.holder.namespace, account.holder.team.as_deref())
    };
    let read = crate::views::installation::read_journal(&sources.cluster, async |journal| {
        let mut report = Report::new(by.to_vec(), window, zone.clone());
        report.flavors = budget.map(|budget| budget.spec.scope.flavors.clone()).unwrap_or_default();
        journal.report(&sources.cluster, &mut report, keep, now).await?;
        Ok(report)
    });
    read.await.map_err(|error| Lack::of_journal(&error))
}

pub async fn download(sources: &Sources, filters: &Filters) -> Response {
    let reading = sources.overview(&filters.ns).await;
    let budget = reading.overview.as_ref().and_then(|overview| chosen(overview, filters));
    let by = [By::Day, By::Team, By::Namespace, By::Workload, By::User, By::Flavor];
    match report(sources, budget, filters, &by)
        .await
        .map(|report| usage::to_csv(&report, &sources.settings.currency))
    {
        Ok(Ok(csv)) => (
            [
                (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
                (header::CONTENT_DISPOSITION, "attachment; filename=gpu-usage.csv"),
            ],
            csv,
        )
            .into_response(),
        Ok(Err(error)) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        Err(lack) => (
            StatusCode::BAD_GATEWAY,
            axum::response::Html(
                Page::lacking("Usage", &lack).render("budgets", filters).into_string(),
            ),
        )
            .into_response(),
    }
}

pub async fn show(sources: &Sources, filters: &Filters) -> Page {
    let reading = sources.overview(&filters.ns).await;
    let budget = reading.overview.as_ref().and_then(|overview| chosen(overview, filters));
    // The whole budget burns down, whatever the filters say.
    let everyone = Filters::default();
    let (daily, spenders) = tokio::join!(
        report(sources, budget, &everyone, &[By::Day]),
        report(sources, budget, filters, &[By::Team, By::Workload])
    );
    Page::of("Budgets", &reading, |overview| {
        let ranges = RANGES
            .map(|(range, name)| (range, if range.is_empty() { "This period" } else { name }));
        let controls = [
            Control::namespaces(overview),
            Control::teams(overview),
            Control::Choice("range", "Time", &ranges),
        ];
        let balance = budget.and_then(|budget| overview.snapshot.balances.get(&budget.name));
        html! {
            (list(overview, budget, filters))
            @if let (Some(budget), Some(balance), Ok(daily)) = (budget, balance, &daily) {
                h2 { "Burn-down of " (budget.name) }
                .charts { @for measure in &budget.measures { (chart::burn_down(budget, balance, *measure, daily, &sources.settings.currency)) } }
            }
            @if let Some(budget) = budget.filter(|_| balance.is_some_and(|balance| balance.held > 0)) {
                p { "Work waits for this budget. An administrator can add a grant:" }
                (page::command(&format!("kubectl edit gpubudget {}", shell_word(&budget.name))))
            }
            h2 { "Top spenders" @if let Some(budget) = budget { " of " (budget.name) } }
            (page::form("budgets", filters, &controls))
            (spenders.map_or_else(|lack| page::notice(&lack), |report| top(&report, filters, &sources.settings.currency)))
        }
    })
}

fn list(overview: &Overview, chosen: Option<&Budget>, filters: &Filters) -> Markup {
    let blank = Balance::default();
    let rows = overview.snapshot.budgets().iter().map(|budget| {
        let balance = overview.snapshot.balances.get(&budget.name).map_or(&blank, |balance| balance);
        let figure = |pick: fn(&crate::policy::budget::balance::Figures) -> &String| or_dash(balance.summary.as_ref().map(pick));
        let link = Filters { budget: budget.name.clone(), ..filters.clone() }.to("budgets");
        let is_chosen = chosen.is_some_and(|chosen| chosen.name == budget.name);
        let outlook = html! {
            @if !budget.mistakes.is_empty() { span.state.bad { "Malformed" } }
            @else if balance.held > 0 { span.state.held { (balance.held) " held" } }
            @else if let Some(time) = balance.projected_exhaustion { span.state.waiting { "Runs out " (budget.zone.date(time)) } }
            @else { span.state.good { "Has room" } }
            @if let Some(end) = balance.period_end { small { "resets " (budget.zone.date(end)) } }
        };
        let name = html! { a href=(link) aria-current=[is_chosen.then_some("true")] { (budget.name) } small { (format!("{:?}", budget.spec.period)) } };
        vec![name, figure(|f| &f.limit), figure(|f| &f.spent), figure(|f| &f.reserved), figure(|f| &f.remaining), outlook]
    });
    let heads = [
        Head::Text("Budget"),
        Head::Figure("Limit", "configured"),
        Head::Figure("Spent", "measured"),
        Head::Figure("Promised", "reserved"),
        Head::Number("Remaining"),
        Head::Text("Outlook"),
    ];
    page::listing(overview, "gpubudgets", "There are no budgets.", &heads, rows.collect())
}

fn top(report: &Report, filters: &Filters, currency: &str) -> Markup {
    let mut lines: Vec<_> = report.lines.iter().collect();
    lines.sort_by_key(|(_, totals)| std::cmp::Reverse((totals.amount.cost, totals.amount.time)));
    let rows = lines.iter().take(10).map(|(key, totals)| {
        let [team, job] = [0, 1].map(|place| key.get(place).and_then(Option::as_deref));
        let (namespace, job) = job.and_then(|job| job.split_once('/')).unwrap_or_default();
        let (kind, name) = job.split_once('/').unwrap_or_default();
        vec![
            html! { a href=(filters.to_job(namespace, kind, name)) { (name) } small { (kind) " in " (namespace) } },
            or_dash(team),
            html! { (Measure::Hours.show(totals.amount)) (share(totals.amount.time, report.total.amount.time, "GPU-hours in this view")) },
            text(format!("{} {currency}", Measure::Cost.show(totals.amount))),
        ]
    });
    let heads = [
        Head::Text("Job"),
        Head::Text("Team"),
        Head::Figure("GPU-hours", "measured"),
        Head::Figure("Cost", "measured"),
    ];
    html! {
        @if lines.is_empty() { (page::notice(&Lack::Empty(format!("No GPU use since {}.", report.window.start)))) }
        @else {
            (page::table(&heads, rows.collect()))
            p { a.button href=(filters.to("usage.csv")) download { "Download CSV" } span.quiet { " Every job, by day, since " (report.window.start) } }
        }
    }
}
