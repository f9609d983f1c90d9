//! The page of the journal's decisions and whether its chain verifies, and the page of one decision.

use maud::{Markup, html};

use super::address::{Address, Parameter, Route};
use super::form::{form, hidden_by};
use super::page::Page;
use super::widgets::{Column, command, or_dash, page_links, relative, state, table, text};
use crate::cluster::now;
use crate::evidence::verify::Summary;
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::prose::{counted, joined, shell_word};
use crate::model::time::Time;
use crate::reconcile::decision::{Decision, Outcome};
use crate::views::decisions::{DecisionContext, DecisionSummary};
use crate::views::job_ref::JobRef;
use crate::views::listing::Unavailable;
use crate::views::progress::Severity;

const COLUMNS: [Column; 6] = [
    Column::text("When"),
    Column::text("Job"),
    Column::text("Team"),
    Column::number("GPUs"),
    Column::text("Decision"),
    Column::text("Reason"),
];

pub async fn draw(page: &Page<'_>) -> Markup {
    let reading = page.session.decisions().await;
    let log = match page.take(&reading) {
        Ok(log) => log,
        Err(reason) => {
            return html! {
                (page.notice(&reason))
                @if matches!(reason, Unavailable::Forbidden(_)) {
                    p { "Each job among the " a href=(page.link_to_list(Route::Workloads)) { "Workloads" } " shows its last decision." }
                }
            };
        }
    };
    let (integrity, view) =
        (log.integrity(&page.session.cluster).await, log.view(&page.filter, now()));
    html! {
        (page.or_notice(&integrity, |summary| intact(summary, reading.read_at())))
        (form(page, &view.suggestions))
        @if view.ignores_filters { p.quiet { "An id or a job's whole name is looked for whatever the other filters." } }
        (page.or_notice(&view.decisions, |paged| html! {
            (decisions_table(page, &paged.items))
            (page_links(&page.address, paged, ["Newer", "Older"]))
        }))
        (hidden_by(page, &view.hidden_by, "decision"))
    }
}

fn intact(summary: &Summary, verified_at: Option<Time>) -> Markup {
    html! {
        .notice.intact {
            strong { "The chain is intact. " }
            (counted(summary.decisions as usize, "decision")) ", signed by key " (joined(&summary.keys, "and")) "."
            small {
                @if let Some(time) = verified_at { "Verified " (relative(time)) }
                @if let Some(tip) = &summary.tip { ", up to entry " (tip.last) ", " code { (tip.hash) } }
            }
        }
    }
}

fn outcome(decision: &Decision) -> Markup {
    let severity = match decision.outcome {
        Outcome::Allow => Severity::Good,
        Outcome::Hold => Severity::Held,
        Outcome::Deny => Severity::Bad,
    };
    state(decision.outcome, severity)
}

/// Draws a link to the very job that was decided on, and not to a later one with its name.
fn decided_job(summary: &DecisionSummary) -> Markup {
    let job = summary.job();
    let address = Address::of_job(&job)
        .with(Parameter::Uid, summary.owner_uid.as_deref().unwrap_or_default());
    html! { a href=(address) { (job.name) } small { (job.kind) " in " (job.namespace) } }
}

pub fn decisions_table(page: &Page<'_>, decisions: &[DecisionSummary]) -> Markup {
    table(COLUMNS, decisions, |summary| {
        let link = page.link_to(&ObjectKind::Decision.named(&summary.id));
        [
            html! { (relative(summary.time)) small { a href=(link) { code { (summary.short_id()) } } } },
            decided_job(summary),
            or_dash(summary.team.as_ref()),
            text(&summary.gpus),
            outcome(&summary.decision),
            html! { span.prose { (page.prose(&summary.decision.message, &summary.namespace, &[])) } },
        ]
    })
}

pub async fn draw_decision(page: &Page<'_>, id: &str) -> (String, Markup) {
    let title = format!("Decision {}", id.chars().take(12).collect::<String>());
    let body = match page.take(&page.session.decisions().await) {
        Ok(log) => {
            page.or_notice(&log.find(id), |(summary, context)| from_journal(page, summary, context))
        }
        Err(hidden @ Unavailable::Forbidden(_)) => {
            html! { (from_workload(page, id).await) (page.notice(&hidden)) }
        }
        Err(reason) => page.notice(&reason),
    };
    (title, body)
}

fn from_journal(page: &Page<'_>, summary: &DecisionSummary, context: &DecisionContext) -> Markup {
    let named = |kind: ObjectKind, names: &[String]| -> Vec<ObjectRef> {
        names.iter().map(|it| kind.named(it)).collect()
    };
    let flavors = named(ObjectKind::ResourceFlavor, &context.flavors);
    let workload = JobRef::new(&summary.namespace, "Workload", &summary.workload);
    html! {
        dl.card {
            dt { "Outcome" } dd { (outcome(&summary.decision)) }
            dt { "Reason" } dd { (page.prose(&summary.decision.message, &summary.namespace, &flavors)) }
            dt { "Time" } dd { (summary.time) ", " (relative(summary.time)) }
            dt { "Job" } dd { (decided_job(summary)) }
            dt { "Workload" } dd { a href=(Address::of_job(&workload)) { (workload.name) } }
            dt { "Team" } dd { (or_dash(summary.team.as_ref())) }
            dt { "Submitter" } dd { (or_dash(Some(&context.submitter).filter(|it| !it.is_empty()))) }
            dt { "GPUs" } dd { (summary.gpus) }
            dt { "Flavors" } dd { (page.objects(&flavors)) }
            dt { "Policies" } dd { (page.objects(&named(ObjectKind::Policy, &context.policies))) small { "version " (context.policy_versions) } }
            dt { "Exceptions" } dd { (page.objects(&named(ObjectKind::Exception, &context.exceptions))) }
            dt { "Entry" } dd { (summary.seq) }
            dt { "All inputs" } dd { (command(&format!("gpugate evidence show {} -o json", shell_word(&summary.id)))) }
        }
    }
}

/// A viewer who may not read the journal has the last decision about each Workload.
async fn from_workload(page: &Page<'_>, id: &str) -> Markup {
    page.or_notice(&page.overview().await, |overview| {
        let found = overview.decided_by(id).and_then(|it| Some((it, it.decision.as_ref()?)));
        html! {
            (form(page, &overview.suggestions()))
            @if let Some((workload, last)) = found {
                dl.card {
                    dt { "Outcome" } dd { (outcome(&last.decision)) }
                    dt { "Reason" } dd { (page.prose(&last.decision.message, &workload.job.namespace, &workload.flavors)) }
                    dt { "Time" } dd { (last.time) ", " (relative(last.time)) }
                    dt { "Job" } dd { (page.job(&workload.job)) }
                    dt { "Flavors" } dd { (page.objects(&workload.flavors)) }
                }
            } @else {
                p { "This is not the last decision about any Workload in " (overview.scope()) ". Only the journal has the earlier ones." }
            }
        }
    })
}
