//! The page of Kueue's objects and the policies, and how they relate.

use maud::{Markup, html};

use super::form::{FormField, form};
use super::map;
use super::page::Page;
use super::query::PageQuery;
use super::widgets::{Column, dash, or_dash, table_or_notice, text};
use crate::model::prose::joined;
use crate::views::cache::ViewCache;
use crate::views::listing::Listing;
use crate::views::queues::{
    ActiveState, CheckSummary, ClusterQueueSummary, CohortSummary, FlavorSummary,
    LocalQueueSummary, PolicySummary, QueuesView,
};

pub async fn page(cache: &ViewCache, query: &PageQuery) -> Page {
    let filter = query.filter();
    let cached = cache.overview(filter.namespace.clone()).await;
    Page::from_overview("Queues", &cached, async |overview| {
        draw(&QueuesView::of(overview, &filter), query)
    })
    .await
}

/// Each heading's id is the kind that it lists, so that the job page can link to it.
fn draw(view: &QueuesView, query: &PageQuery) -> Markup {
    html! {
        (form("queues", query, &[FormField::namespace(&view.suggestions)]))
        @if let Some(queue_map) = &view.map { (map::draw(queue_map)) }
        h2 id="LocalQueue" { "LocalQueues" }
        (local_queues(&view.local_queues, query))
        h2 id="ClusterQueue" { "ClusterQueues" }
        (cluster_queues(&view.cluster_queues))
        h2 id="Cohort" { "Cohorts" }
        (cohorts(&view.cohorts))
        h2 id="ResourceFlavor" { "Flavors" }
        (flavors(&view.flavors))
        h2 id="AdmissionCheck" { "AdmissionChecks" }
        (checks(&view.checks))
        h2 id="Policy" { "Policies" }
        (policies(&view.policies))
    }
}

fn local_queues(queues: &Listing<LocalQueueSummary>, query: &PageQuery) -> Markup {
    let columns = ["Name", "ClusterQueue", "Policies (inferred)", "State"].map(Column::text);
    table_or_notice(columns, queues, |queue| {
        let in_queue =
            PageQuery { ns: queue.namespace.clone(), queue: queue.name.clone(), ..query.clone() };
        let link = in_queue.link_to_start("workloads");
        [
            html! { a href=(link) { (queue.name) } small { "in " (queue.namespace) } },
            or_dash(queue.cluster_queue.as_ref()),
            names(&queue.policies),
            active_badge(&queue.state),
        ]
    })
}

fn cluster_queues(queues: &Listing<ClusterQueueSummary>) -> Markup {
    let columns = ["Name", "Cohort", "Flavors", "Checks", "State"].map(Column::text);
    table_or_notice(columns, queues, |queue| {
        [
            text(&queue.name),
            or_dash(queue.cohort.as_ref()),
            names(&queue.flavors),
            names(&queue.checks),
            active_badge(&queue.state),
        ]
    })
}

fn cohorts(cohorts: &Listing<CohortSummary>) -> Markup {
    table_or_notice(["Name", "Parent", "ClusterQueues"].map(Column::text), cohorts, |cohort| {
        [text(&cohort.name), or_dash(cohort.parent.as_ref()), names(&cohort.cluster_queues)]
    })
}

fn flavors(flavors: &Listing<FlavorSummary>) -> Markup {
    let columns = ["Name", "Node labels", "Price for a GPU-hour"].map(Column::text);
    table_or_notice(columns, flavors, |flavor| {
        let labels: Vec<String> =
            flavor.node_labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        [text(&flavor.name), text(labels.join(", ")), or_dash(flavor.price.as_ref())]
    })
}

fn checks(checks: &Listing<CheckSummary>) -> Markup {
    let columns = ["Name", "Controller", "Parameters", "State"].map(Column::text);
    table_or_notice(columns, checks, |check| {
        [
            text(&check.name),
            or_dash(check.controller.as_ref()),
            or_dash(check.parameters.as_ref()),
            active_badge(&check.state),
        ]
    })
}

fn policies(policies: &Listing<PolicySummary>) -> Markup {
    table_or_notice(["Name", "Mode", "Version", "Priority"].map(Column::text), policies, |policy| {
        let mode = match &policy.error {
            Some(error) => html! { span.state.bad { "Malformed" } small { (error) } },
            None => text(format!("{:?}", policy.mode)),
        };
        [text(&policy.name), mode, text(&policy.version), text(policy.priority)]
    })
}

fn names(names: &[String]) -> Markup {
    if names.is_empty() { dash() } else { text(joined(names, "and")) }
}

fn active_badge(state: &ActiveState) -> Markup {
    html! {
        @match state {
            ActiveState::Active => span.state.good { "Active" },
            ActiveState::Inactive(cause) => { span.state.bad { "Not active" } small { (cause) } },
            ActiveState::NoStatus => span.state.idle { "No status" },
        }
    }
}
