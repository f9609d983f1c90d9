//! Kueue's objects and the policies, and how they relate.

use maud::{Markup, html};
use serde_json::Value;

use super::filters::Filters;
use super::map::{self, Edge};
use super::page::{self, Control, Head, Page, distinct, or_dash, text};
use super::sources::Sources;
use crate::api::loose::Loose;
use crate::cluster::client::key_of;
use crate::model::keys;
use crate::model::prose::joined;
use crate::views::overview::Overview;

pub async fn show(sources: &Sources, filters: &Filters) -> Page {
    Page::of("Queues", &sources.overview(&filters.ns).await, |overview| {
        let edges = edges(overview, filters);
        let namespaces = distinct(overview.snapshot.facts.namespaces.iter().map(|(name, _)| name));
        html! {
            (page::form("queues", filters, &[Control::Text("ns", "Namespace", namespaces)]))
            @if !edges.is_empty() { (map::draw(&edges)) }
            (tables(overview, filters))
        }
    })
}

fn flavors(queue: &Value) -> Vec<&str> {
    distinct(
        queue
            .items("/spec/resourceGroups")
            .iter()
            .flat_map(|group| group.items("/flavors"))
            .map(|flavor| flavor.text("/name")),
    )
}

fn checks(queue: &Value) -> Vec<&str> {
    queue
        .items("/spec/admissionChecksStrategy/admissionChecks")
        .iter()
        .map(|check| check.text("/name"))
        .collect()
}

fn cluster_queues<'a>(overview: &'a Overview, filters: &Filters) -> Vec<&'a Value> {
    let is_fed = |queue: &&Value| {
        overview.local_queues.iter().any(|local| local.text("/spec/clusterQueue") == queue.name())
    };
    overview.cluster_queues.iter().filter(|queue| filters.ns.is_empty() || is_fed(queue)).collect()
}

fn edges(overview: &Overview, filters: &Filters) -> Vec<Edge> {
    let mut edges = Vec::new();
    for local in &overview.local_queues {
        // No field names the other: a policy applies by a selector on the queue's Namespace.
        for (policy, _) in
            overview.snapshot.matching(local.namespace(), true).filter(|(_, need)| need.is_none())
        {
            edges.push(Edge::inferred(("Policy", &policy.name), ("LocalQueue", &key_of(local))));
        }
        edges.push(Edge::declared(
            ("LocalQueue", &key_of(local)),
            ("ClusterQueue", local.text("/spec/clusterQueue")),
        ));
    }
    for queue in cluster_queues(overview, filters) {
        let cohort =
            Some(("Cohort", queue.text("/spec/cohortName"))).filter(|(_, name)| !name.is_empty());
        let targets = flavors(queue)
            .into_iter()
            .map(|name| ("Flavor", name))
            .chain(checks(queue).into_iter().map(|name| ("Check", name)));
        edges.extend(
            targets
                .chain(cohort)
                .map(|target| Edge::declared(("ClusterQueue", queue.name()), target)),
        );
    }
    for check in overview
        .checks
        .iter()
        .filter(|check| check.text("/spec/parameters/apiGroup") == keys::GROUP)
    {
        edges.push(Edge::declared(
            ("Policy", check.text("/spec/parameters/name")),
            ("Check", check.name()),
        ));
    }
    edges
}

fn active(object: &Value) -> Markup {
    let condition = object.condition("Active");
    html! {
        @match condition.text("/status") {
            "True" => span.state.good { "Active" },
            "False" => { span.state.bad { "Not active" } small { (condition.text("/message")) } },
            _ => span.state.idle { "No status" },
        }
    }
}

fn tables(overview: &Overview, filters: &Filters) -> Markup {
    let snapshot = &overview.snapshot;
    let field = |object: &Value, pointer: &str| {
        or_dash(Some(object.text(pointer)).filter(|text| !text.is_empty()))
    };
    let names =
        |names: Vec<&str>| or_dash(Some(joined(&names, "and")).filter(|text| !text.is_empty()));
    let section = |kind: &str,
                   title: &str,
                   plural: &str,
                   heads: &[&'static str],
                   rows: Vec<Vec<Markup>>| {
        let heads: Vec<Head> = heads.iter().copied().map(Head::Text).collect();
        html! { h2 id=(kind) { (title) } (page::listing(overview, plural, "There are none.", &heads, rows)) }
    };
    let local = overview.local_queues.iter().map(|queue| {
        let link = Filters {
            ns: queue.namespace().to_owned(),
            queue: queue.name().to_owned(),
            ..filters.clone()
        }
        .to("workloads");
        let policies =
            snapshot.matching(queue.namespace(), true).map(|(policy, _)| &*policy.name).collect();
        vec![
            html! { a href=(link) { (queue.name()) } small { "in " (queue.namespace()) } },
            field(queue, "/spec/clusterQueue"),
            names(policies),
            active(queue),
        ]
    });
    let queues = cluster_queues(overview, filters);
    let cluster = queues.iter().map(|queue| {
        vec![
            text(queue.name()),
            field(queue, "/spec/cohortName"),
            names(flavors(queue)),
            names(checks(queue)),
            active(queue),
        ]
    });
    let cohorts = overview
        .cohorts
        .iter()
        .map(Value::name)
        .chain(queues.iter().map(|queue| queue.text("/spec/cohortName")));
    let cohorts = distinct(cohorts.filter(|name| !name.is_empty())).into_iter().map(|name| {
        let members = overview
            .cluster_queues
            .iter()
            .filter(|queue| queue.text("/spec/cohortName") == name)
            .map(Value::name);
        let object =
            overview.cohorts.iter().find(|cohort| cohort.name() == name).unwrap_or(&Value::Null);
        vec![text(name), field(object, "/spec/parentName"), names(members.collect())]
    });
    let flavors = overview.flavors.iter().map(|flavor| {
        let labels = flavor
            .members("/spec/nodeLabels")
            .map(|(key, value)| format!("{key}={}", value.text("")));
        vec![
            text(flavor.name()),
            text(labels.collect::<Vec<_>>().join(", ")),
            or_dash(flavor.mark(keys::GPU_HOUR_PRICE)),
        ]
    });
    let checks = overview.checks.iter().map(|check| {
        vec![
            text(check.name()),
            field(check, "/spec/controllerName"),
            field(check, "/spec/parameters/name"),
            active(check),
        ]
    });
    let policies = snapshot.policies().iter().map(|policy| {
        let mode = html! { @match policy.mistakes.first() {
            Some(mistake) => { span.state.bad { "Malformed" } small { (mistake) } },
            None => (format!("{:?}", policy.spec.mode)),
        } };
        vec![text(&policy.name), mode, text(&policy.spec.version), text(policy.spec.priority)]
    });
    html! {
        (section("LocalQueue", "LocalQueues", "localqueues", &["Name", "ClusterQueue", "Policies (inferred)", "State"], local.collect()))
        (section("ClusterQueue", "ClusterQueues", "clusterqueues", &["Name", "Cohort", "Flavors", "Checks", "State"], cluster.collect()))
        (section("Cohort", "Cohorts", "cohorts", &["Name", "Parent", "ClusterQueues"], cohorts.collect()))
        (section("ResourceFlavor", "Flavors", "resourceflavors", &["Name", "Node labels", "Price for a GPU-hour"], flavors.collect()))
        (section("AdmissionCheck", "AdmissionChecks", "admissionchecks", &["Name", "Controller", "Parameters", "State"], checks.collect()))
        (section("Policy", "Policies", "gpuadmissionpolicies", &["Name", "Mode", "Version", "Priority"], policies.collect()))
    }
}
