//! One job: `gpugate why`, with its decisions.

use maud::{Markup, html};

use super::evidence;
use super::filters::Filters;
use super::page::{self, Head, Page, ago, badge, or_dash, text};
use super::sources::{Lack, Sources};
use crate::cluster::now;
use crate::model::prose::joined;
use crate::views::diagnosis::{Diagnosis, Link, diagnose};
use crate::views::gather::{self, Found};

pub async fn show(sources: &Sources, filters: &Filters) -> Page {
    let catalogue = &sources.settings.accelerators;
    let (namespace, job) = filters.job.split_once('/').unwrap_or_default();
    let (kind, name) = job.split_once('/').unwrap_or_default();
    let title = format!("{kind} {name}");
    let Some(resource) = gather::resource(catalogue, kind) else {
        return Page::lacking(&title, &Lack::Empty("gpugate does not know this kind.".to_owned()));
    };
    let found = match gather::gather(&mut sources.survey(), resource, namespace, name).await {
        Ok(Found::Job(dossier)) => Some(diagnose(&dossier, catalogue, now())),
        Ok(Found::Nothing) => None,
        Err(error) => return Page::lacking(&title, &Lack::Unreachable(error.to_string())),
    };
    let history = sources.chain().await.map(|chain| {
        let own = chain.lines.iter().rev().filter(|line| {
            line.namespace == namespace && (line.owner == job || line.workload == name)
        });
        evidence::decisions(
            &own.take(page::PAGE).collect::<Vec<_>>(),
            filters,
            "The journal has no decision on it.",
        )
    });
    let body = html! {
        p.back { a href=(Filters { job: String::new(), ..filters.clone() }.link("workloads")) { "← Workloads" } " · namespace " (namespace) }
        @match &found {
            Some(diagnosis) => (explain(diagnosis, sources, filters)),
            None => (page::notice(&Lack::Empty(format!("Namespace {namespace} has no {kind} named {name}. It was deleted, or refused at apply.")))),
        }
        h2 { "Decisions" }
        (history.unwrap_or_else(|lack| page::notice(&lack)))
        @if let Some(diagnosis) = found.filter(|diagnosis| !diagnosis.events.is_empty()) {
            h2 { "Events" }
            @let rows = diagnosis.events.iter().rev().map(|event| vec![event.since.map(ago).unwrap_or_default(), html! { (event.reason) small { (event.kind) } }, text(&event.message)]);
            (page::table(&["When", "Reason", "Message"].map(Head::Text), rows.collect()))
        }
    };
    Page::fresh(&title, body)
}

fn explain(diagnosis: &Diagnosis, sources: &Sources, filters: &Filters) -> Markup {
    let Diagnosis { stage, stages, .. } = diagnosis;
    let request = |row: &crate::views::diagnosis::Allowance| {
        vec![
            text(&row.part),
            text(&row.resource),
            text(&row.asked),
            or_dash(row.used.as_ref()),
            or_dash(row.limit.as_ref()),
            or_dash(row.limited_by.as_ref()),
        ]
    };
    let heads = [
        Head::Text("Part"),
        Head::Text("Resource"),
        Head::Number("Asks"),
        Head::Figure("In use", "reserved"),
        Head::Figure("Limit", "configured"),
        Head::Text("Of"),
    ];
    let target = |link: &Link| match gather::resource(&sources.settings.accelerators, &link.kind) {
        _ if link.kind == "Workloads" => None,
        Some(_) => Some(filters.to_job(&diagnosis.namespace, &link.kind, &link.name)),
        None => (link.note != "owns it").then(|| format!("{}#{}", filters.to("queues"), link.kind)),
    };
    html! {
        ol.stages { @for (name, stage) in [("Admission", &stages.admission), ("Placement", &stages.placement), ("Application", &stages.application)] {
            li { b { (name) } (badge(stage)) }
        } }
        section class={"verdict " (page::tone(stage))} {
            h2 { (diagnosis.summary) }
            dl {
                dt { "Layer" } dd #layer { (stage.layer.title()) }
                @if let Some(condition) = &stage.condition {
                    dt { "Condition" }
                    dd { (condition.kind) ": " b { (condition.reason) } @if let Some(since) = condition.since { ", " (ago(since)) } p { (condition.message) } }
                }
                @if let Some((pod, _)) = &stage.pod { dt { "Pod" } dd { (pod) } }
                @if let Some(place) = &diagnosis.place { dt { "Place" } dd { (place.in_local_queue) " in its LocalQueue, " (place.in_cluster_queue) " in the ClusterQueue" } }
                dt { "May change" } dd { (diagnosis.changes) }
                dt { "Next" } dd { (page::command(&diagnosis.next)) }
            }
        }
        @if !diagnosis.not_allowed.is_empty() { (page::notice(&Lack::Forbidden(joined(&diagnosis.not_allowed, "or")))) }
        @for source in &diagnosis.unreachable { (page::notice(&Lack::Unreachable(source.clone()))) }
        @if !diagnosis.requests.is_empty() {
            h2 { "Request and allowance" }
            (page::table(&heads, diagnosis.requests.iter().map(request).collect()))
        }
        @if !diagnosis.path.is_empty() {
            h2 { "Related objects" }
            ul.related { @for link in &diagnosis.path { li {
                small { (link.kind) }
                @match target(link) { Some(target) => a href=(target) { (link.name) }, None => (link.name) }
                small { (link.note) }
            } } }
        }
    }
}
