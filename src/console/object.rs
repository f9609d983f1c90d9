//! The page of one policy, exception, queue, cohort, flavor or check.

use maud::{Markup, html};

use super::address::{Address, Parameter, Route};
use super::balance;
use super::capacity::{caps_table, quotas_table};
use super::form::form;
use super::page::Page;
use super::widgets::{Column, list, relative, table, text};
use super::workloads::workloads_table;
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::prose::counted;
use crate::views::capacity;
use crate::views::filter::ViewFilter;
use crate::views::listing::Unavailable;
use crate::views::object::{ObjectView, StoredObject};
use crate::views::overview::Overview;
use crate::views::workloads::WorkloadsView;

const MAX_WORKLOADS: usize = 10;

pub async fn draw(page: &Page<'_>, object: &ObjectRef) -> (String, Markup) {
    let title = format!("{} {}", object.kind.title(), object.short_name());
    let own_namespace = page.namespace_of_subject().map(str::to_owned);
    let overview =
        match page.overview_of(own_namespace.clone().or(page.filter.namespace.clone())).await {
            Ok(overview) => overview,
            Err(reason) => return (title, page.notice(&reason)),
        };
    let view = ObjectView::read(&page.session.cluster.client, object, &overview).await;
    if let Err(missing @ Unavailable::Missing(_)) = &view.stored
        && view.neighbours.iter().all(|(_, found)| found.is_err())
    {
        return (title, page.notice(missing));
    }
    let body = html! {
        @match own_namespace {
            Some(namespace) => p.quiet { "In namespace " (namespace) },
            None => (form(page, &overview.suggestions())),
        }
        (page.or_notice(&view.stored, |stored| draw_status(page, stored, &view, &overview)))
        @if matches!(view.stored, Err(Unavailable::Forbidden(_))) { (balance::draw_about(page, object, &overview)) }
        (draw_relations(page, object, &view))
        @if view.stored.is_ok() { (draw_limits(page, object, &overview).await) }
        (draw_workloads(page, object, &overview))
        (draw_spec(page, &view))
    };
    (title, body)
}

fn draw_status(
    page: &Page<'_>,
    stored: &StoredObject,
    view: &ObjectView,
    overview: &Overview,
) -> Markup {
    let known: Vec<ObjectRef> =
        view.neighbours.iter().filter_map(|(_, it)| it.clone().ok()).flatten().collect();
    let prose = |message: &str| {
        page.prose(message, overview.namespace.as_deref().unwrap_or_default(), &known)
    };
    html! {
        @if !stored.conditions.is_empty() {
            (table(["Condition", "Reason", "Message", "Since"].map(Column::text), &stored.conditions, |it| {
                [text(&it.kind), text(&it.reason), prose(&it.message), it.since.map(relative).unwrap_or_default()]
            }))
        }
        @for warning in &stored.warnings { .notice.stale { strong { "Warning. " } (prose(warning)) } }
    }
}

pub fn draw_relations(page: &Page<'_>, object: &ObjectRef, view: &ObjectView) -> Markup {
    let link = |other: &ObjectRef| page.object_as(&other.name, other);
    html! {
        h2 { "Related objects" }
        dl.card aria-label={"Related to " (object.name)} {
            @for (kind, related) in &view.neighbours {
                dt { (kind.title()) }
                dd { (page.or_unknown(related, |all| list(all.iter().map(link)))) }
            }
        }
    }
}

/// Draws the quota that a queue or a flavor has, or the caps that a policy sets.
async fn draw_limits(page: &Page<'_>, object: &ObjectRef, overview: &Overview) -> Markup {
    match object.kind {
        ObjectKind::ClusterQueue | ObjectKind::ResourceFlavor => {
            let quotas = capacity::quotas(overview, |it| {
                it.cluster_queue == *object || it.flavor == *object
            });
            html! { h2 { "GPU quota" } (quotas_table(page, &quotas)) }
        }
        ObjectKind::Policy => {
            let local = page.take(&page.session.reconciler().await);
            let caps = capacity::caps(overview, local.as_deref().map_err(Clone::clone), |it| {
                it.policy == object.name
            });
            html! { h2 { "Caps" } (caps_table(page, &caps)) }
        }
        _ => Markup::default(),
    }
}

fn draw_workloads(page: &Page<'_>, object: &ObjectRef, overview: &Overview) -> Markup {
    let filter = ViewFilter { uses: Some(object.clone()), ..ViewFilter::default() };
    let all = Address::new(Route::Workloads)
        .with(Parameter::Namespace, overview.namespace.as_deref().unwrap_or_default())
        .with(Parameter::Uses, &format!("{}/{}", object.kind.title(), object.name));
    let is_rule = matches!(object.kind, ObjectKind::Policy | ObjectKind::Exception);
    html! {
        h2 { "Workloads" @if is_rule { " in the namespaces that it applies to" } }
        (page.or_notice(&WorkloadsView::with_page_size(MAX_WORKLOADS, overview, &filter).workloads, |paged| html! {
            (workloads_table(page, &paged.items))
            p { a href=(all) { "List " (counted(paged.total, "Workload")) } }
        }))
    }
}

pub fn draw_spec(page: &Page<'_>, view: &ObjectView) -> Markup {
    html! {
        @if let Ok(stored) = &view.stored {
            h2 { "Spec" }
            pre.spec { code {
                @for line in &stored.spec {
                    (line.start)
                    @match &line.object {
                        Some(object) => (page.object(object)),
                        None => (line.value),
                    }
                    "\n"
                }
            } }
        }
    }
}
