//! What is available to whom, for what, and when.

use maud::{Markup, html};
use serde_json::Value;

use super::filters::Filters;
use super::page::{self, Control, Head, Page, distinct, or_dash, share, text};
use super::sources::{Lack, Sources};
use crate::api::loose::Loose;
use crate::views::capacity::{self, Room};
use crate::views::overview::Overview;
use crate::views::quota::Quota;

use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::prose::joined;
use crate::policy::caps::{Holder, OTHERS, Scope};

pub async fn show(sources: &Sources, filters: &Filters) -> Page {
    let in_use = crate::views::installation::read_journal(&sources.cluster, async |journal| {
        Ok(journal
            .book
            .in_use()
            .into_iter()
            .map(|(holder, gpus)| (holder.clone(), gpus))
            .collect::<Vec<_>>())
    });
    let (reading, in_use) = tokio::join!(sources.overview(&filters.ns), in_use);
    let in_use = in_use.map_err(|error| Lack::of_journal(&error));
    Page::of("Capacity", &reading, |overview| {
        let controls = [Control::namespaces(overview), Control::teams(overview)];
        html! {
            (page::form("capacity", filters, &controls))
            p.legend {
                "A job starts when all three have room. "
                span.source.configured { "configured" } " is what someone wrote, "
                span.source.reserved { "reserved" } " is promised to admitted work, and "
                span.source.measured { "measured" } " is what nodes and pods report."
            }
            h2 { "Queue quota" }
            (quotas(overview, filters))
            h2 { "Policy caps" }
            (caps(overview, in_use.as_deref().ok(), filters))
            @if let Err(lack) = &in_use { (page::notice(lack)) }
            h2 { "Hardware on nodes" }
            (hardware(overview))
        }
    })
}

fn quotas(overview: &Overview, filters: &Filters) -> Markup {
    let mut rows = Vec::new();
    for queue in &overview.cluster_queues {
        let feeding = overview
            .local_queues
            .iter()
            .filter(|local| local.text("/spec/clusterQueue") == queue.name());
        let namespaces = distinct(feeding.map(Value::namespace));
        let is_accelerator = |quota: &Quota| {
            let catalogue = &overview.snapshot.settings.accelerators;
            catalogue.weight(&quota.resource).is_some()
                || catalogue.queued_as.values().any(|name| *name == quota.resource)
        };
        for quota in Quota::all_of(queue)
            .into_iter()
            .filter(is_accelerator)
            .filter(|_| filters.ns.is_empty() || !namespaces.is_empty())
        {
            let flavor = overview.flavors.iter().find(|flavor| flavor.name() == quota.flavor);
            let is_barred = |namespace: &&str| {
                let mut policies = overview
                    .snapshot
                    .matching(namespace, true)
                    .filter(|(policy, _)| policy.enforces());
                policies.any(|(policy, _)| {
                    !policy.flavors().is_empty() && !policy.flavors().contains(&quota.flavor)
                })
            };
            let barred: Vec<&str> = namespaces.iter().copied().filter(is_barred).collect();
            let price = flavor.and_then(|flavor| flavor.mark(keys::GPU_HOUR_PRICE));
            rows.push(vec![
                html! { (queue.name()) small { @if namespaces.is_empty() { "no namespace" } @else { (joined(&namespaces, "and")) } } },
                html! { (quota.flavor) small { (quota.resource) @if let Some(price) = price { ", " (price) " " (overview.snapshot.settings.currency) "/h" } } },
                text(quota.show(quota.nominal)),
                or_dash(quota.borrowing()),
                html! {
                    (quota.show(quota.reserved)) (share(quota.reserved.into(), quota.nominal.into(), "nominal quota"))
                    @if quota.borrowed > 0 { small { (quota.show(quota.borrowed)) " borrowed" } }
                },
                html! {
                    @if barred.is_empty() || barred != namespaces { (when(overview, queue, &quota)) } @else { span.state.held { "Not allowed" } }
                    @if !barred.is_empty() { small { "a policy bars " (joined(&barred, "and")) } }
                },
            ]);
        }
    }
    let heads = [
        Head::Text("For whom"),
        Head::Text("For what"),
        Head::Figure("Nominal quota", "configured"),
        Head::Figure("May borrow", "configured"),
        Head::Figure("In use", "reserved"),
        Head::Text("When"),
    ];
    page::listing(
        overview,
        "clusterqueues",
        "No ClusterQueue here has quota for an accelerator.",
        &heads,
        rows,
    )
}

fn when(overview: &Overview, queue: &Value, quota: &Quota) -> Markup {
    let holders = overview.rows.iter().filter_map(|row| row.holds.as_ref());
    let ends = holders
        .filter(|(name, flavors, _)| name == queue.name() && flavors.contains(&quota.flavor))
        .filter_map(|(.., end)| *end);
    html! {
        @match (queue.condition("Active").text("/status"), quota.free(), ends.min()) {
            ("False", ..) => span.state.bad { "Not active" },
            (_, 0, Some(end)) => { span.state.waiting { "Full" } small { "some frees within " (end.since(overview.read_at).roughly()) } },
            (_, 0, None) => { span.state.waiting { "Full" } small { "no end is known" } },
            (_, free, _) => { span.state.good { (quota.show(free)) " now" } small { "nominal less reserved" } },
        }
    }
}

fn caps(overview: &Overview, in_use: Option<&[(Holder, Gpus)]>, filters: &Filters) -> Markup {
    let snapshot = &overview.snapshot;
    let is_wanted = |room: &Room| {
        let named = [(Scope::Namespace, &filters.ns), (Scope::Team, &filters.team)];
        named.iter().all(|(scope, name)| {
            room.id.scope != *scope
                || name.is_empty()
                || [name.as_str(), OTHERS].contains(&&*room.id.name)
        }) && (filters.ns.is_empty()
            || snapshot
                .matching(&filters.ns, true)
                .any(|(policy, _)| policy.name == room.id.policy))
    };
    let cells = |Room { id, limit, binds, used }: Room| {
        let free = used.map(|used| limit - used);
        vec![
            html! { @if id.name == OTHERS { "each other " (id.scope) } @else { (id.scope) " " (id.name) } },
            html! { (id.policy) @if !binds { small { "not enforced" } } },
            text(limit),
            html! { (or_dash(used)) @if let Some(used) = used { (share(used.units().into(), limit.units().into(), "the cap")) } },
            html! { @match free {
                Some(Gpus::ZERO) => span.state.waiting { "Full" },
                Some(free) => { span.state.good { (free) " now" } small { "cap less reserved" } },
                None => span.quiet { "–" },
            } },
        ]
    };
    let heads = [
        Head::Text("For whom"),
        Head::Text("Policy"),
        Head::Figure("Cap in GPUs", "configured"),
        Head::Figure("In use", "reserved"),
        Head::Text("When"),
    ];
    let rows = capacity::caps(snapshot, in_use).into_iter().filter(is_wanted).map(cells).collect();
    page::listing(overview, "gpuadmissionpolicies", "No policy caps GPUs here.", &heads, rows)
}

fn hardware(overview: &Overview) -> Markup {
    let rows = capacity::by_model(&overview.nodes).into_iter().map(|(model, found)| {
        let requested = match found.requested {
            Some(gpus) => html! { (gpus) (share(gpus.units().into(), found.usable.units().into(), "usable GPUs")) },
            None => html! { span.quiet { "–" } small { "needs the pods of all namespaces" } },
        };
        vec![text(model), text(found.nodes), text(found.installed), html! { (found.usable) small { "ready, not cordoned" } }, requested]
    });
    let heads: Vec<Head> = [Head::Text("Model")]
        .into_iter()
        .chain(
            ["Nodes", "GPUs", "Usable GPUs", "Held by pods"]
                .map(|name| Head::Figure(name, "measured")),
        )
        .collect();
    page::listing(
        overview,
        "nodes",
        "No node advertises an accelerator. Devices that only DRA offers are not counted here.",
        &heads,
        rows.collect(),
    )
}
