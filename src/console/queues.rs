//! The page of Kueue's objects, and how they relate.

use maud::{Markup, html};

use super::form::form_for;
use super::map;
use super::page::Page;
use super::widgets::{Column, or_dash, state, table, text};
use crate::model::object_ref::ObjectRef;
use crate::views::progress::Severity;
use crate::views::queues::{
    ActiveState, CheckSummary, ClusterQueueSummary, CohortSummary, FlavorSummary,
    LocalQueueSummary, QueuesView,
};

pub async fn draw(page: &Page<'_>) -> Markup {
    let overview = page.overview().await;
    html! {
        (form_for(page, &overview))
        (page.or_notice(&overview, |overview| draw_view(page, &QueuesView::of(overview))))
    }
}

fn draw_view(page: &Page<'_>, view: &QueuesView) -> Markup {
    html! {
        @if let Some(queue_map) = &view.map { (map::draw(page, queue_map)) }
        h2 id="LocalQueue" { "LocalQueues" }
        (page.or_notice(&view.local_queues, |all| local_queues(page, all)))
        h2 id="ClusterQueue" { "ClusterQueues" }
        (page.or_notice(&view.cluster_queues, |all| cluster_queues(page, all)))
        h2 id="Cohort" { "Cohorts" }
        (page.or_notice(&view.cohorts, |all| cohorts(page, all)))
        h2 id="ResourceFlavor" { "Flavors" }
        (page.or_notice(&view.flavors, |all| flavors(page, all)))
        h2 id="AdmissionCheck" { "AdmissionChecks" }
        (page.or_notice(&view.checks, |all| checks(page, all)))
    }
}

fn local_queues(page: &Page<'_>, queues: &[LocalQueueSummary]) -> Markup {
    table(["Name", "ClusterQueue", "Policies", "State"].map(Column::text), queues, |it| {
        [
            html! { (page.object(&it.queue)) small { "in " (it.namespace) } },
            page.object(&it.cluster_queue),
            page.or_unknown(&it.policies, |policies| page.objects(policies)),
            active_badge(page, &it.state, std::slice::from_ref(&it.cluster_queue)),
        ]
    })
}

fn cluster_queues(page: &Page<'_>, queues: &[ClusterQueueSummary]) -> Markup {
    table(["Name", "Cohort", "Flavors", "Checks", "State"].map(Column::text), queues, |it| {
        [
            page.object(&it.queue),
            page.objects(&it.cohort),
            page.objects(&it.flavors),
            page.objects(&it.checks),
            active_badge(page, &it.state, &[&it.flavors[..], &it.checks].concat()),
        ]
    })
}

fn cohorts(page: &Page<'_>, cohorts: &[CohortSummary]) -> Markup {
    table(["Name", "Parent", "ClusterQueues"].map(Column::text), cohorts, |it| {
        let members = page.or_unknown(&it.cluster_queues, |queues| page.objects(queues));
        [page.object(&it.cohort), page.objects(&it.parent), members]
    })
}

fn flavors(page: &Page<'_>, flavors: &[FlavorSummary]) -> Markup {
    table(["Name", "Node labels", "Price for a GPU-hour"].map(Column::text), flavors, |it| {
        let labels: Vec<String> =
            it.node_labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        [
            page.object(&it.flavor),
            text(labels.join(", ")),
            page.or_unknown(&it.price, |it| or_dash(it.as_ref())),
        ]
    })
}

fn checks(page: &Page<'_>, checks: &[CheckSummary]) -> Markup {
    table(["Name", "Controller", "Policy", "State"].map(Column::text), checks, |it| {
        [
            page.object(&it.check),
            text(&it.controller),
            page.objects(&it.policy),
            active_badge(page, &it.state, &[]),
        ]
    })
}

fn active_badge(page: &Page<'_>, active: &ActiveState, known: &[ObjectRef]) -> Markup {
    html! {
        @match active {
            ActiveState::Active => (state("Active", Severity::Good)),
            ActiveState::Inactive(cause) => { (state("Not active", Severity::Bad)) small { (page.prose(cause, "", known)) } },
            ActiveState::NoStatus => (state("No status", Severity::Idle)),
        }
    }
}
