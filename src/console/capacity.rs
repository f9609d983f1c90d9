//! The capacity page: what is available to whom, for what, and when.

use maud::{Markup, html};

use super::form::{FormField, form};
use super::held_by_pods;
use super::page::Page;
use super::query::PageQuery;
use super::widgets::{
    Column, dash, notice, or_dash, origin_tag, percent_of, table_or_notice, text,
};
use crate::model::prose::joined;
use crate::views::cache::ViewCache;
use crate::views::capacity::{
    self, Availability, CapCapacity, CapacityView, HardwareCapacity, QuotaCapacity,
};

const QUOTA_COLUMNS: [Column; 6] = [
    Column::text("For whom"),
    Column::text("For what"),
    Column::configured("Nominal quota"),
    Column::configured("May borrow"),
    Column::reserved("In use"),
    Column::text("When"),
];
const CAP_COLUMNS: [Column; 5] = [
    Column::text("For whom"),
    Column::text("Policy"),
    Column::configured("Cap in GPUs"),
    Column::reserved("In use"),
    Column::text("When"),
];
const HARDWARE_COLUMNS: [Column; 5] = [
    Column::text("Model"),
    Column::measured("Nodes"),
    Column::measured("GPUs"),
    Column::measured("Usable GPUs"),
    Column::measured("Held by pods"),
];

pub async fn page(cache: &ViewCache, query: &PageQuery) -> Page {
    let filter = query.filter();
    let (cached, in_use) = tokio::join!(
        cache.overview(filter.namespace.clone()),
        capacity::read_in_use(&cache.cluster, &cache.settings)
    );
    Page::from_overview("Capacity", &cached, async |overview| {
        draw(&CapacityView::of(overview, in_use, &filter), query)
    })
    .await
}

fn draw(view: &CapacityView, query: &PageQuery) -> Markup {
    let fields = [FormField::namespace(&view.suggestions), FormField::team(&view.suggestions)];
    html! {
        (form("capacity", query, &fields))
        p.legend {
            "A job needs room in all three, and in its budgets. "
            (origin_tag("configured")) " is what someone wrote, "
            (origin_tag("reserved")) " is promised to admitted work, and "
            (origin_tag("measured")) " is what nodes and pods report."
        }
        h2 { "Queue quota" }
        (table_or_notice(QUOTA_COLUMNS, &view.quotas, |quota| quota_cells(quota, &view.currency)))
        h2 { "Policy caps" }
        (table_or_notice(CAP_COLUMNS, &view.caps, cap_cells))
        @if let Some(reason) = &view.hidden_cap_usage { (notice(reason)) }
        @if let Some(held) = &view.held_by_pods {
            h2 { "Lingering and unqueued pods" }
            (table_or_notice(held_by_pods::COLUMNS, held, held_by_pods::cells))
        }
        h2 { "Hardware on nodes" }
        (table_or_notice(HARDWARE_COLUMNS, &view.hardware, hardware_cells))
    }
}

fn availability_badge(availability: &Availability) -> Markup {
    html! {
        @match availability {
            Availability::Free(amount) => span.state.good { (amount) " now" },
            Availability::Full(_) => span.state.waiting { "Full" },
            Availability::Inactive => span.state.bad { "Not active" },
            Availability::NotAllowed => span.state.held { "Not allowed" },
        }
    }
}

fn quota_cells(quota: &QuotaCapacity, currency: &str) -> [Markup; 6] {
    let for_whom = html! {
        (quota.cluster_queue)
        small {
            @if quota.namespaces.is_empty() { "no namespace" }
            @else { (joined(&quota.namespaces, "and")) }
        }
    };
    let for_what = html! {
        (quota.flavor)
        small {
            (quota.resource)
            @if let Some(price) = &quota.price { ", " (price) " " (currency) "/h" }
        }
    };
    let in_use = html! {
        (quota.reserved) (percent_of(quota.reserved_percent, "nominal quota"))
        @if let Some(borrowed) = &quota.borrowed { small { (borrowed) " borrowed" } }
    };
    let when = html! {
        (availability_badge(&quota.availability))
        @match quota.availability {
            Availability::Free(_) => small { "nominal less reserved" },
            Availability::Full(Some(wait)) => small { "some frees within " (wait.as_age()) },
            Availability::Full(None) => small { "no end is known" },
            Availability::Inactive | Availability::NotAllowed => {},
        }
        @if !quota.barred_namespaces.is_empty() {
            small { "a policy bars " (joined(&quota.barred_namespaces, "and")) }
        }
    };
    [
        for_whom,
        for_what,
        text(&quota.nominal),
        or_dash(quota.borrowing_limit.as_ref()),
        in_use,
        when,
    ]
}

fn cap_cells(cap: &CapCapacity) -> [Markup; 5] {
    let for_whom = match &cap.name {
        Some(name) => html! { (cap.scope) " " (name) },
        None => html! { "each other " (cap.scope) },
    };
    let when = cap.availability.as_ref().map_or_else(dash, |availability| {
        html! {
            (availability_badge(availability))
            @if let Availability::Free(_) = availability { small { "cap less reserved" } }
        }
    });
    [
        for_whom,
        html! { (cap.policy) @if !cap.is_enforced { small { "not enforced" } } },
        text(&cap.limit),
        html! { (or_dash(cap.used.as_ref())) (percent_of(cap.used_percent, "the cap")) },
        when,
    ]
}

fn hardware_cells(hardware: &HardwareCapacity) -> [Markup; 5] {
    let requested = match &hardware.requested {
        Some(gpus) => html! { (gpus) (percent_of(hardware.requested_percent, "usable GPUs")) },
        None => html! { (dash()) small { "needs the pods of all namespaces" } },
    };
    [
        text(&hardware.model),
        text(hardware.nodes),
        text(&hardware.installed),
        html! { (hardware.usable) small { "ready, not cordoned" } },
        requested,
    ]
}
