//! The balance page: one namespace's GPUAllowance.

use maud::{Markup, html};

use super::address::Address;
use super::form::form;
use super::page::Page;
use super::widgets::{Column, list, table_of_rows};
use crate::cluster::now;
use crate::model::object_ref::ObjectRef;
use crate::views::balance::{BalanceView, Cell, Part, Table};
use crate::views::filter::Suggestions;
use crate::views::overview::Overview;

pub async fn draw(page: &Page<'_>) -> Markup {
    let (client, namespace) = (&page.session.cluster.client, page.filter.namespace.as_deref());
    let (view, namespaces) = tokio::join!(
        BalanceView::read(client, namespace.unwrap_or_default()),
        BalanceView::namespaces(client)
    );
    html! {
        (form(page, &Suggestions { namespaces, ..Suggestions::default() }))
        (page.or_notice(&view, |view| html! {
            p.quiet {
                @if let Some(team) = &view.allowance.team { "Team " (team) ". " }
                (view.freshness(now()))
            }
            @for table in view.tables() { h2 { (table.title) } (draw_table(page, &table)) }
        }))
    }
}

/// Draws what the namespace's allowance says of an object, for a viewer who may not read the object.
pub fn draw_about(page: &Page<'_>, object: &ObjectRef, overview: &Overview) -> Markup {
    html! {
        @if let Some(view) = &overview.allowance {
            @let tables = view.tables_about(object);
            @if !tables.is_empty() {
                h2 { "In the allowance of namespace " (view.namespace) }
                p.quiet { (view.freshness(now())) }
                @for table in &tables { (draw_table(page, table)) }
            }
        }
    }
}

fn draw_table(page: &Page<'_>, table: &Table) -> Markup {
    let columns = table.columns.iter();
    let columns: Vec<Column<'_>> = columns
        .map(|(name, is_number)| if *is_number { Column::number(name) } else { Column::text(name) })
        .collect();
    let part = |part: &Part| {
        html! {
            @match part {
                Part::Text(text) => (text),
                Part::Object(text, object) => (page.object_as(text, object)),
                Part::Job(job) => a href=(Address::of_job(job)) { (job.kind) "/" (job.name) },
            }
        }
    };
    let cell = |Cell(parts): &Cell| list(parts.iter().map(part));
    html! {
        @if table.rows.is_empty() {
            .notice.empty { (table.if_empty) }
        } @else {
            (table_of_rows(&columns, table.rows.iter().map(|row| row.iter().map(cell))))
        }
    }
}
