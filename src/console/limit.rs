//! The page of one cap, and that of one budget.

use maud::{Markup, html};

use super::budgets::{budgets_table, draw_spenders};
use super::capacity::caps_table;
use super::form::form;
use super::page::Page;
use super::widgets::{Column, command, dash, relative_and_exact, table, text};
use super::{balance, chart, object, timeline};
use crate::cluster::now;
use crate::limits::limit::LimitId;
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::prose::quoted;
use crate::policy::caps::{CapId, OTHERS};
use crate::views::budgets::{BudgetView, UsageScope};
use crate::views::capacity::{self, CapUse};
use crate::views::listing::Unavailable;
use crate::views::object::ObjectView;

const GRANT_COLUMNS: [Column; 4] = [
    Column::text("Grant"),
    Column::configured("Amount"),
    Column::text("Since"),
    Column::text("Expires"),
];

pub async fn draw_cap(page: &Page<'_>, object: &ObjectRef) -> (String, Markup) {
    let missing = || Unavailable::Missing(format!("There is no cap {}.", quoted(&object.name)));
    let Some(id) = CapId::parse(&object.name) else {
        return ("Cap".to_owned(), page.notice(&missing()));
    };
    let (overview, local) = tokio::join!(page.overview(), page.session.reconciler());
    let local = page.take(&local);
    let local = local.as_deref().map_err(Clone::clone);
    let body = page.or_notice(&overview, |overview| {
        let cap = capacity::cap(overview, local.clone(), &id).and_then(|it| it.ok_or_else(missing));
        let stands_for_many = cap.as_ref().is_ok_and(|it| matches!(it.used, Ok(None)));
        let is_missing = matches!(cap, Err(Unavailable::Missing(_)));
        let is_hidden = cap.as_ref().map_or(true, |it| it.used.is_err());
        html! {
            (form(page, &overview.suggestions()))
            (caps_table(page, &cap.map(|cap| vec![cap])))
            @if is_hidden { (balance::draw_about(page, object, overview)) }
            @if stands_for_many {
                h2 { "The caps that it stands for" }
                @let is_one = |it: &CapId| it.policy == id.policy && it.scope == id.scope && it.name != OTHERS;
                (caps_table(page, &capacity::caps(overview, local.clone(), is_one)))
            } @else if !is_missing {
                (timeline::draw(page, &LimitId::Cap(id.clone()), local.clone(), overview))
            }
            @if !is_missing { p { "It is set by policy " (page.object(&ObjectKind::Policy.named(&id.policy))) "." } }
        }
    });
    (format!("Cap of {}", CapUse::whose(&id)), body)
}

pub async fn draw_budget(page: &Page<'_>, object: &ObjectRef) -> (String, Markup) {
    let (title, name, cluster) =
        (format!("Budget {}", object.name), &object.name, &page.session.cluster);
    let (overview, local) = tokio::join!(page.overview(), page.session.reconciler());
    let overview = match overview {
        Ok(overview) => overview,
        Err(reason) => return (title, page.notice(&reason)),
    };
    let spenders = async {
        UsageScope::of_budget(name, &overview, &page.filter, now())?.spenders(cluster).await
    };
    let (view, spenders, stored) = tokio::join!(
        BudgetView::read(cluster, name, &overview),
        spenders,
        ObjectView::read(&cluster.client, object, &overview)
    );
    if let Err(missing @ Unavailable::Missing(_)) = &view {
        return (title, page.notice(missing));
    }
    let local = page.take(&local);
    let body = html! {
        (page.or_notice(&view, |view| draw_standing(page, view)))
        @if view.is_err() { (balance::draw_about(page, object, &overview)) }
        (timeline::draw(page, &LimitId::Budget(name.clone()), local.as_deref().map_err(Clone::clone), &overview))
        h2 { "Use" }
        (form(page, &overview.suggestions()))
        @if view.is_ok() {
            (draw_spenders(page, &spenders, Some(name)))
            (object::draw_relations(page, object, &stored))
            (object::draw_spec(page, &stored))
        }
    };
    (title, body)
}

fn draw_standing(page: &Page<'_>, view: &BudgetView) -> Markup {
    html! {
        (budgets_table(page, std::slice::from_ref(&view.summary)))
        p #standing { (view.summary.state.detail) }
        @if let Some(line) = &view.grant_command {
            p { "Work waits for this budget. To add a grant:" }
            (command(line))
        }
        .charts { @for series in &view.charts { (chart::draw(series)) } }
        @if let Some(reason) = &view.hidden_history {
            p.quiet { "The past is drawn as a straight line, with no adjustments. " (reason.sentence()) }
        }
        @if !view.grants.is_empty() {
            h2 { "Grants in force" }
            (table(GRANT_COLUMNS, &view.grants, |(grant, amount)| [
                text(&grant.name),
                text(amount),
                grant.since.map_or_else(dash, relative_and_exact),
                grant.expires.map_or_else(|| text("never"), relative_and_exact),
            ]))
        }
    }
}
