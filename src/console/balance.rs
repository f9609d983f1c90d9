//! The balance page: one namespace's GPUAllowance.

use maud::{Markup, html};

use super::form::{FormField, form};
use super::page::Page;
use super::query::PageQuery;
use super::widgets::{Column, notice, table_of_rows, text};
use crate::cluster::now;
use crate::views::balance::{BalanceView, Table};
use crate::views::cache::ViewCache;

pub async fn page(cache: &ViewCache, query: &PageQuery) -> Page {
    let client = &cache.cluster.client;
    let ns = query.filter().namespace.unwrap_or(client.default_namespace().to_owned());
    let (view, namespaces) =
        tokio::join!(BalanceView::read(client, &ns), BalanceView::namespaces(client));
    let query = PageQuery { ns, ..query.clone() };
    let body = html! {
        (form("balance", &query, &[FormField::text("ns", "Namespace", &namespaces)]))
        @match &view {
            Ok(view) => {
                p.quiet {
                    @if let Some(team) = &view.allowance.team { "Team " (team) ". " }
                    (view.freshness(now()))
                }
                @for table in view.tables() { (draw(&table)) }
            }
            Err(reason) => (notice(reason)),
        }
    };
    Page::fresh("Balance", body)
}

fn draw(table: &Table) -> Markup {
    let columns = table.columns.iter();
    let columns: Vec<Column<'_>> = columns
        .map(|(name, is_number)| if *is_number { Column::number(name) } else { Column::text(name) })
        .collect();
    html! {
        h2 { (table.title) }
        @if table.rows.is_empty() {
            .notice.empty { (table.if_empty) }
        } @else {
            (table_of_rows(&columns, table.rows.iter().map(|row| row.iter().map(text))))
        }
    }
}
