//! The capacity page: what each team can start now, and the quota, caps and hardware behind that.

use maud::{Markup, html};

use super::address::Parameter;
use super::form::form_for;
use super::held_by_pods;
use super::page::Page;
use super::widgets::{
    Column, dash, or_dash, origin_tag, page_links, percent_of, state, table, text,
};
use crate::cluster::now;
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::views::capacity::{
    CapUse, CapacityQuery, CapacityReport, CapacityRow, HardwareCapacity, QuotaUse, SCOPE_NOTE,
    Source, SupplyView,
};
use crate::views::listing::{Listing, Paged, Unavailable};
use crate::views::local_reconciler::LocalReconciler;
use crate::views::progress::Severity;

const NAMESPACES_PER_PAGE: usize = 20;
const ROW_COLUMNS: [Column; 4] = [
    Column::text("Team"),
    Column::text("Flavor"),
    Column::number("GPUs"),
    Column::text("Bound by"),
];
const QUOTA_COLUMNS: [Column; 6] = [
    Column::text("ClusterQueue"),
    Column::text("Flavor"),
    Column::configured("Nominal quota"),
    Column::configured("May borrow"),
    Column::configured("May lend"),
    Column::reserved("In use"),
];
const CAP_COLUMNS: [Column; 4] = [
    Column::text("Cap"),
    Column::text("Policy"),
    Column::configured("GPUs"),
    Column::reserved("In use"),
];
const HARDWARE_COLUMNS: [Column; 5] = [
    Column::text("Model"),
    Column::measured("Nodes"),
    Column::measured("GPUs"),
    Column::measured("Usable GPUs"),
    Column::measured("Held by pods"),
];

pub async fn draw(page: &Page<'_>) -> Markup {
    let (overview, local) = tokio::join!(page.overview(), page.session.reconciler());
    let local = page.take(&local);
    let local = local.as_deref().map_err(Clone::clone);
    let rows = draw_rows(page, local.clone()).await;
    html! {
        (form_for(page, &overview))
        h2 { "What can start now" }
        (rows.unwrap_or_else(|reason| html! { p.quiet { (SCOPE_NOTE) } (page.notice(&reason)) }))
        (page.or_notice(&overview, |overview| draw_supply(page, &SupplyView::of(overview, local, &page.filter))))
    }
}

async fn draw_rows(
    page: &Page<'_>,
    local: Result<&LocalReconciler, Unavailable>,
) -> Result<Markup, Unavailable> {
    let (address, session) = (&page.address, page.session);
    let query = CapacityQuery {
        namespace: page.filter.namespace.clone(),
        team: page.filter.team.clone(),
        submitter: address
            .get(Parameter::Submitter)
            .map(str::to_owned)
            .or(session.viewer.name.clone()),
        run_time: address.duration(Parameter::RunTime).map_err(Unavailable::Empty)?,
    };
    let all =
        local.as_ref().map(|local| CapacityReport::namespaces(local, &query)).unwrap_or_default();
    let paged =
        Paged::of_size(NAMESPACES_PER_PAGE, &all.iter().collect::<Vec<_>>(), page.filter.page);
    let report =
        CapacityReport::read(&session.cluster.client, local.clone(), &query, Some(&paged.items))
            .await?;
    // Green says "now", which a figure from an allowance or an old reading does not.
    let is_current =
        report.source == Source::Cluster && page.freshness.borrow().staleness.is_none();
    Ok(html! {
        p.quiet { (report.assumptions(now()).join(" ")) }
        @if report.rows.is_empty() {
            (page.notice(&Unavailable::Empty(CapacityReport::if_empty(&query, local.ok()))))
        } @else {
            #rows { (table(ROW_COLUMNS, &report.rows, |row| row_cells(page, row, is_current))) }
        }
        (page_links(address, &paged, ["Previous", "Next"]))
    })
}

fn row_cells(page: &Page<'_>, row: &CapacityRow, is_current: bool) -> [Markup; 4] {
    let CapacityRow { namespace, team, capacity, .. } = row;
    let (flavor, bound) = (ObjectKind::ResourceFlavor.named(&capacity.flavor), &capacity.bound);
    let severity = match (capacity.is_known(), capacity.has_room()) {
        (true, true) if is_current => Severity::Good,
        (true, false) => Severity::Waiting,
        _ => Severity::Unknown,
    };
    let prose = |message: &str| page.prose(message, namespace, std::slice::from_ref(&flavor));
    [
        html! { (or_dash(team.as_ref())) small { "in " (namespace) } },
        html! {
            (page.object(&flavor))
            @if let Some(queue) = &capacity.queue { small { "through " (page.object(&ObjectRef::local_queue(namespace, queue))) } }
        },
        html! { (state(row.figure(), severity)) @if let Some(time) = &capacity.run_time { small { "for " (time) } } },
        html! {
            @match &bound.object {
                Some(object) => (page.object_as(&bound.bound_by, object)),
                None => (bound.bound_by),
            }
            small.prose { (prose(&bound.detail)) }
            @for note in &capacity.notes { small.prose { (prose(note)) } }
        },
    ]
}

fn draw_supply(page: &Page<'_>, view: &SupplyView) -> Markup {
    html! {
        h2 { "Queue quota" }
        p.legend {
            (origin_tag("configured")) " is what someone wrote, "
            (origin_tag("reserved")) " is promised to admitted work, and "
            (origin_tag("measured")) " is what nodes and pods report."
        }
        (quotas_table(page, &view.quotas))
        h2 { "Policy caps" }
        (caps_table(page, &view.caps))
        h2 { "Lingering and unqueued pods" }
        (page.or_notice(&view.held_by_pods, |held| held_by_pods::draw(page, held)))
        h2 { "Hardware on nodes" }
        (page.or_notice(&view.hardware, |models| table(HARDWARE_COLUMNS, models, hardware_cells)))
    }
}

pub fn quotas_table(page: &Page<'_>, quotas: &Listing<QuotaUse>) -> Markup {
    let cells = |quota: &QuotaUse| {
        let flavor = html! {
            (page.object(&quota.flavor))
            small {
                (quota.resource)
                @match &quota.price {
                    Ok(Some(price)) => { ", " (price) "/h" },
                    Ok(None) => {},
                    Err(_) => ", price unknown",
                }
            }
        };
        let in_use = html! {
            (quota.reserved) (percent_of(quota.reserved_percent, "nominal quota"))
            @if let Some(borrowed) = &quota.borrowed { small { (borrowed) " borrowed" } }
        };
        let (borrows, lends) =
            (or_dash(quota.borrowing_limit.as_ref()), or_dash(quota.lending_limit.as_ref()));
        [page.object(&quota.cluster_queue), flavor, text(&quota.nominal), borrows, lends, in_use]
    };
    page.or_notice(quotas, |quotas| table(QUOTA_COLUMNS, quotas, cells))
}

pub fn caps_table(page: &Page<'_>, caps: &Listing<CapUse>) -> Markup {
    let cells = |cap: &CapUse| {
        let policy = page.object(&ObjectKind::Policy.named(&cap.id.policy));
        [
            page.object_as(&CapUse::whose(&cap.id), &cap.id.object()),
            html! { (policy) @if !cap.is_enforced { small { "not enforced" } } },
            text(cap.limit),
            page.or_unknown(
                &cap.used,
                |used| html! { (or_dash(*used)) (percent_of(cap.used_percent(), "the cap")) },
            ),
        ]
    };
    page.or_notice(caps, |caps| table(CAP_COLUMNS, caps, cells))
}

fn hardware_cells(hardware: &HardwareCapacity) -> [Markup; 5] {
    let requested = match &hardware.requested {
        Some(gpus) => html! { (gpus) (percent_of(hardware.requested_percent, "usable GPUs")) },
        None => html! { (dash()) small { "known only when all namespaces are shown" } },
    };
    [
        text(&hardware.model),
        text(hardware.nodes),
        text(&hardware.installed),
        html! { (hardware.usable) small { "ready, not cordoned" } },
        requested,
    ]
}
