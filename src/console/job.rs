//! The page of one job or Workload: the answer of `gpugate why`, with its decisions.

use maud::{Markup, html};

use super::address::{Address, Parameter, Route};
use super::evidence::decisions_table;
use super::held_by_pods;
use super::page::Page;
use super::widgets::{Column, badge, command, or_dash, relative, severity_class, table, text};
use crate::model::object_ref::ObjectRef;
use crate::model::prose::joined;
use crate::views::decisions::JobDecisions;
use crate::views::job;
use crate::views::job_ref::{JobIdentity, JobRef};
use crate::views::progress::Observation;
use crate::views::why::{Diagnosis, Neighbour, RelatedObject, Relation, RequestedResource};

const REQUEST_COLUMNS: [Column; 6] = [
    Column::text("Part"),
    Column::text("Resource"),
    Column::number("Asks"),
    Column::reserved("In use"),
    Column::configured("Limit"),
    Column::text("Of"),
];

pub async fn draw(page: &Page<'_>) -> (String, Markup) {
    let job = JobRef::parse(page.address.get(Parameter::Job).unwrap_or_default());
    let uid = page.address.get(Parameter::Uid);
    let (diagnosis, log) =
        tokio::join!(job::explain(&page.session.cluster, &job, uid), page.session.decisions());
    let deleted = uid.map(|uid| JobIdentity { uid: Some(uid.to_owned()), workloads: Vec::new() });
    let identity = diagnosis.as_ref().ok().map(|it| &it.identity).or(deleted.as_ref());
    let decisions = page.take(&log).map(|log| log.of_job(&job, identity));
    let in_namespace = Address::new(Route::Workloads).with(Parameter::Namespace, &job.namespace);
    let body = html! {
        p.quiet { "In namespace " a href=(in_namespace) { (job.namespace) } }
        (page.or_notice(&diagnosis, |diagnosis| JobPage::new(page, diagnosis).draw()))
        @if uid.is_some() && diagnosis.is_err() {
            p { a href=(Address::of_job(&job)) { "Look for any " (job.kind) " with this name" } }
        }
        h2 { "Decisions" }
        (page.or_notice(&decisions, |decisions| draw_decisions(page, decisions)))
        @if let Ok(diagnosis) = &diagnosis { (JobPage::new(page, diagnosis).events()) }
    };
    (format!("{} {}", job.kind, job.name), body)
}

fn draw_decisions(page: &Page<'_>, JobDecisions { own, of_namesakes }: &JobDecisions) -> Markup {
    html! {
        (page.or_notice(own, |own| html! { #decisions { (decisions_table(page, own)) } }))
        @if !of_namesakes.is_empty() {
            h2 { "Decisions on other jobs that have had this name" }
            (decisions_table(page, of_namesakes))
        }
    }
}

struct JobPage<'a> {
    page: &'a Page<'a>,
    diagnosis: &'a Diagnosis,
    /// The job's queues, flavors and checks.
    known: Vec<ObjectRef>,
}

impl<'a> JobPage<'a> {
    fn new(page: &'a Page<'a>, diagnosis: &'a Diagnosis) -> Self {
        let of_queue = |it: &RelatedObject| match &it.relation {
            Relation::Queue(object) => Some(object.clone()),
            Relation::Job | Relation::Other => None,
        };
        Self { page, diagnosis, known: diagnosis.related.iter().filter_map(of_queue).collect() }
    }

    fn prose(&self, message: &str) -> Markup {
        self.page.prose(message, &self.diagnosis.namespace, &self.known)
    }

    fn draw(&self) -> Markup {
        let (page, diagnosis, stages) = (self.page, self.diagnosis, &self.diagnosis.stages);
        html! {
            ol.stages {
                li { b { "Admission" } (badge(&stages.admission)) }
                li { b { "Placement" } (badge(&stages.placement)) }
                li { b { "Application" } (badge(&stages.application)) }
            }
            (self.verdict())
            @if !diagnosis.not_allowed.is_empty() {
                .notice.forbidden { "Your account may not see " (self.prose(&joined(&diagnosis.not_allowed, "or"))) "." }
            }
            @for server in &diagnosis.unreachable { .notice.stale { "No answer from " (server) "." } }
            @if !diagnosis.requests.is_empty() {
                h2 { "Request and allowance" }
                (table(REQUEST_COLUMNS, &diagnosis.requests, |request| self.request_cells(request)))
            }
            @if !diagnosis.held_by_pods.is_empty() {
                h2 { "Lingering and unqueued pods" }
                (held_by_pods::draw(page, &diagnosis.held_by_pods))
            }
            @if !diagnosis.related.is_empty() {
                h2 { "Related objects" }
                ul.related { @for object in &diagnosis.related { li { (self.related_object(object)) } } }
            }
        }
    }

    fn verdict(&self) -> Markup {
        let Diagnosis {
            status, advice, position, planned_start, default_time_limit, behind, ..
        } = self.diagnosis;
        html! {
            section class={"verdict " (severity_class(status.severity()))} {
                h2 { (self.prose(&advice.summary)) }
                dl {
                    dt { "Layer" } dd #layer { (status.layer.title()) }
                    @if let Some(condition) = &status.condition {
                        dt { "Condition" }
                        dd {
                            (self.prose(&condition.kind)) ": " b { (condition.reason) }
                            @if let Some(since) = condition.since { ", " (relative(since)) }
                            p { (self.prose(&condition.message)) }
                        }
                    }
                    @if let Some(pod) = &status.pod { dt { "Pod" } dd { (pod) } }
                    @if let Some(position) = position { dt { "Place" } dd { (position) } }
                    @if let Some(plan) = planned_start {
                        dt { "Plan" }
                        dd #plan {
                            (self.prose(&plan.to_string()))
                            @if let Some(start) = plan.start { " That start is " (relative(start)) "." }
                            @if let Some(job) = &plan.after {
                                p { a href=(Address::of_job(&job.into())) { "Open " (job.name) } }
                            }
                        }
                    }
                    @if !behind.is_empty() { dt { "Behind" } dd { @for it in behind { p { (neighbour(it)) } } } }
                    dt { "May change" } dd { (self.prose(&advice.changes)) }
                    @if let Some(notice) = default_time_limit { dt { "Time limit" } dd { (notice) } }
                    dt { "Next" } dd { (command(&advice.next)) }
                }
            }
        }
    }

    fn request_cells(&self, request: &RequestedResource) -> [Markup; 6] {
        let limited_by = html! {
            @if request.objects.is_empty() { (or_dash(request.limited_by.as_ref())) }
            @for (index, object) in request.objects.iter().enumerate() {
                @if index > 0 { ", " }
                (object.kind.title()) " " (self.page.object(object))
            }
            @if let Some(note) = request.note { small { (note) } }
        };
        [
            text(&request.pod_set),
            text(&request.resource),
            text(&request.asked),
            or_dash(request.used.as_ref()),
            or_dash(request.limit.as_ref()),
            limited_by,
        ]
    }

    fn related_object(&self, object: &RelatedObject) -> Markup {
        let as_job =
            || Address::of_job(&JobRef::new(&self.diagnosis.namespace, &object.kind, &object.name));
        html! {
            small { (object.kind) }
            @match &object.relation {
                Relation::Job => a href=(as_job()) { (object.name) },
                Relation::Queue(reference) => (self.page.object(reference)),
                Relation::Other => (object.name),
            }
            small { (self.prose(&object.note)) }
        }
    }

    /// Draws the Events, newest first.
    fn events(&self) -> Markup {
        let cells = |event: &Observation| {
            [
                event.since.map(relative).unwrap_or_default(),
                html! { (event.reason) small { (event.kind) } },
                self.prose(&event.message),
            ]
        };
        html! {
            @if !self.diagnosis.events.is_empty() {
                h2 { "Events" }
                (table(["When", "Reason", "Message"].map(Column::text), self.diagnosis.events.iter().rev(), cells))
            }
        }
    }
}

fn neighbour(Neighbour { job, gpus, until, waits }: &Neighbour) -> Markup {
    html! {
        a href=(Address::of_job(job)) { (job.kind) "/" (job.name) }
        @match until {
            _ if *waits => { " waits for " (gpus) " GPUs." },
            Some(time) => { " has " (gpus) " of those GPUs, and is stopped " (relative(*time)) "." },
            None => { " has " (gpus) " of those GPUs, with no time limit." },
        }
    }
}
