//! The list of Workloads.

use maud::{Markup, html};

use super::filters::Filters;
use super::page::{self, Control, Head, Page, ago, badge, distinct, or_dash, text};
use super::sources::{Lack, Sources};
use crate::views::overview::{Overview, Row};
use crate::views::stages::{Layer, State};

const STATES: [(&str, &str); 7] = [
    ("", "Any"),
    ("policy", "Stopped by policy"),
    ("quota", "Waiting for Kueue"),
    ("placement", "Waiting for a node"),
    ("application", "Application trouble"),
    ("running", "Running"),
    ("finished", "Finished"),
];

fn state_of(row: &Row) -> &'static str {
    match row.stages.decisive().layer {
        Layer::Policy => "policy",
        Layer::Quota => "quota",
        Layer::Placement => "placement",
        Layer::Application => "application",
        _ if row.stages.admission.state == State::Finished => "finished",
        _ => "running",
    }
}

pub async fn show(sources: &Sources, filters: &Filters) -> Page {
    Page::of("Workloads", &sources.overview(&filters.ns).await, |overview| {
        let rows = || overview.rows.iter();
        let controls = [
            Control::namespaces(overview),
            Control::teams(overview),
            Control::Text("queue", "Queue", distinct(rows().map(|row| &*row.queue))),
            Control::Choice("state", "State", &STATES),
            Control::RANGE,
        ];
        html! { (page::form("workloads", filters, &controls)) (list(overview, filters)) }
    })
}

fn list(overview: &Overview, filters: &Filters) -> Markup {
    let within = if filters.ns.is_empty() {
        "all namespaces".to_owned()
    } else {
        format!("namespace {}", filters.ns)
    };
    if !overview.sees("workloads") {
        return page::notice(&Lack::Forbidden(format!("the Workloads of {within}")));
    }
    let since = filters.since(overview.read_at);
    let is_wanted = |row: &&Row| {
        filters.admits(&row.namespace, row.team.as_deref())
            && (filters.queue.is_empty() || filters.queue == row.queue)
            && since <= Some(row.created)
    };
    let wanted: Vec<&Row> = overview.rows.iter().filter(is_wanted).collect();
    let shown: Vec<&Row> = wanted
        .iter()
        .copied()
        .filter(|row| filters.state.is_empty() || filters.state == state_of(row))
        .collect();
    let (rows, pages) = page::paged("workloads", filters, &shown);
    let heads = ["Job", "Team", "Queue"].map(Head::Text).into_iter().chain([Head::Number("GPUs")]);
    let heads: Vec<Head> =
        heads.chain(["Admission", "Placement", "Application", "Created"].map(Head::Text)).collect();
    let cells = |row: &&Row| {
        let job = html! { a href=(filters.to_job(&row.namespace, &row.kind, &row.name)) title=(row.workload) { (row.name) }
            small { (row.kind) " in " (row.namespace) }
            // Each of its groups has a row.
            @if row.kind == "LeaderWorkerSet" { small { (row.workload) } }
        };
        let stages = &row.stages;
        vec![
            job,
            or_dash(row.team.as_ref()),
            text(&row.queue),
            text(row.gpus),
            badge(&stages.admission),
            badge(&stages.placement),
            badge(&stages.application),
            ago(row.created),
        ]
    };
    let empty = match (overview.has_kueue, overview.rows.len()) {
        (false, _) => "Kueue is not installed, so there are no Workloads.".to_owned(),
        (_, 0) => format!("There are no Workloads in {within}."),
        (_, all) => format!("None of the {all} Workloads in {within} fits these filters."),
    };
    html! {
        @if !wanted.is_empty() { ul.tiles { @for (state, name) in STATES.iter().skip(1) {
            @let is_chosen = filters.state == *state;
            li { a href=(Filters { state: if is_chosen { "" } else { state }.to_owned(), ..filters.clone() }.to("workloads")) aria-current=[is_chosen.then_some("true")] {
                b { (wanted.iter().filter(|row| state_of(row) == *state).count()) } (name)
            } }
        } } }
        @if !overview.sees("pods") { (page::notice(&Lack::Forbidden("pods, so placement and the application are not visible".to_owned()))) }
        (page::listing(overview, "workloads", &empty, &heads, rows.iter().map(cells).collect()))
        (pages)
    }
}
