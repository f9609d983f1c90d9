//! The page of the journal's decisions, and whether its chain verifies.

use maud::{Markup, html};

use super::form::{FormField, form};
use super::page::Page;
use super::query::PageQuery;
use super::widgets::{Column, ago, command, job_link, notice, or_dash, page_links, table, text};
use crate::cluster::now;
use crate::model::prose::{counted, joined, shell_word};
use crate::reconcile::decision::Outcome;
use crate::views::cache::ViewCache;
use crate::views::decisions::{DecisionSummary, DecisionsView};

const COLUMNS: [Column; 6] = [
    Column::text("When"),
    Column::text("Job"),
    Column::text("Team"),
    Column::number("GPUs"),
    Column::text("Decision"),
    Column::text("Reason"),
];

pub async fn page(cache: &ViewCache, query: &PageQuery) -> Page {
    match cache.decision_log().await {
        Ok(log) => Page::fresh("Evidence", draw(&log.view(&query.filter(), now()), query)),
        Err(reason) => Page::unavailable("Evidence", &reason),
    }
}

fn draw(view: &DecisionsView<'_>, query: &PageQuery) -> Markup {
    let fields = [
        FormField::text("q", "Job or decision id", &[]),
        FormField::namespace(&view.suggestions),
        FormField::team(&view.suggestions),
        FormField::time_range("Any time"),
    ];
    html! {
        @match view.integrity {
            Ok(summary) => .notice.intact {
                strong { "The chain is intact. " }
                (counted(summary.decisions as usize, "decision"))
                ", signed by key " (joined(&summary.keys, "and")) "."
                @if let Some(tip) = &summary.tip {
                    small { "Last entry: " (tip.last) ", " code { (tip.hash) } }
                }
            },
            Err(reason) => (notice(reason)),
        }
        (form("evidence", query, &fields))
        @match &view.decisions {
            Ok(paged) => {
                (decisions_table(&paged.items, query))
                (page_links("evidence", query, paged))
                @if let [only] = paged.items.as_slice() {
                    p { "To see all of its inputs:" }
                    (command(&format!("gpugate evidence show {} -o json", shell_word(&only.id))))
                }
            }
            Err(reason) => (notice(reason)),
        }
    }
}

pub fn decisions_table(decisions: &[DecisionSummary], query: &PageQuery) -> Markup {
    table(COLUMNS, decisions, |summary| {
        let link = PageQuery { q: summary.id.clone(), ..query.clone() }.link_to_start("evidence");
        let class = match summary.decision.outcome {
            Outcome::Allow => "state good",
            Outcome::Hold => "state held",
            Outcome::Deny => "state bad",
        };
        [
            html! { (ago(summary.time)) small { a href=(link) { code { (summary.short_id()) } } } },
            job_link(&summary.job(), None, query),
            or_dash(summary.team.as_ref()),
            text(&summary.gpus),
            html! { span class=(class) { (summary.decision.outcome) } },
            html! { span.prose { (summary.decision.message) } },
        ]
    })
}
