//! One page while it is drawn: its address, the links that lead from it, and how fresh its data is.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use maud::{Markup, html};

use super::address::{Address, Parameter, Route};
use super::widgets::command;
use crate::cluster::now;
use crate::model::object_ref::{ObjectRef, mentions};
use crate::model::time::Time;
use crate::views::cache::{Reading, Staleness};
use crate::views::filter::ViewFilter;
use crate::views::job_ref::JobRef;
use crate::views::listing::Unavailable;
use crate::views::overview::Overview;
use crate::views::session::Session;

pub struct Page<'a> {
    pub session: &'a Session,
    pub address: Address,
    pub filter: ViewFilter,
    /// What the page's data says of itself. The frame shows it.
    pub(super) freshness: RefCell<Freshness>,
    /// Whether the filters in force have been drawn. If not, the frame draws them.
    pub(super) shows_filters: Cell<bool>,
    status: Cell<Status>,
}

pub struct Freshness {
    /// When the oldest of the page's data was read.
    pub read_at: Time,
    pub staleness: Option<Staleness>,
    /// Since when gpugate has been down, if the viewer can tell.
    pub down_since: Option<Time>,
}

/// What keeps a page from being complete. A later variant takes the place of an earlier one.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Status {
    #[default]
    Complete,
    Loading,
    Unreachable,
}

impl<'a> Page<'a> {
    pub fn new(session: &'a Session, address: Address, filter: ViewFilter) -> Self {
        let freshness = Freshness { read_at: now(), staleness: None, down_since: None }.into();
        Self {
            session,
            address,
            filter,
            freshness,
            shows_filters: Cell::default(),
            status: Cell::default(),
        }
    }

    pub fn status(&self) -> Status {
        self.status.get()
    }

    fn note(&self, status: Status) {
        if status > self.status.get() {
            self.status.set(status);
        }
    }

    /// Returns a cached value, and notes its age for the frame.
    pub fn take<T>(&self, reading: &Reading<T>) -> Result<Arc<T>, Unavailable> {
        let mut freshness = self.freshness.borrow_mut();
        freshness.read_at = freshness.read_at.min(reading.read_at().unwrap_or(Time::NEVER));
        match reading.staleness() {
            Some(Staleness::Refreshing) if freshness.staleness.is_some() => {}
            Some(staleness) => {
                self.note(if matches!(staleness, Staleness::Refreshing) {
                    Status::Loading
                } else {
                    Status::Unreachable
                });
                freshness.staleness = Some(staleness);
            }
            None => {}
        }
        reading.get()
    }

    /// Returns the overview of the filter's namespace, or of the whole cluster.
    pub async fn overview(&self) -> Result<Arc<Overview>, Unavailable> {
        self.overview_of(self.filter.namespace.clone()).await
    }

    pub async fn overview_of(
        &self,
        namespace: Option<String>,
    ) -> Result<Arc<Overview>, Unavailable> {
        let overview = self.take(&self.session.overview(namespace).await)?;
        self.freshness.borrow_mut().down_since = overview.leader.absent_since();
        Ok(overview)
    }

    /// Returns the namespace that the page's subject is in, if it is about one job or one LocalQueue.
    pub fn namespace_of_subject(&self) -> Option<&str> {
        let has_no_filter = self.address.route.filters().is_empty();
        let subject = self.address.get(Parameter::Job).or(self.address.get(Parameter::Name));
        Some(subject.filter(|_| has_no_filter)?.split_once('/')?.0)
    }

    /// Adds the namespace that the viewer is looking at to an address. Someone who may not see all
    /// namespaces stays in that of the page's subject.
    pub fn link(&self, to: Address) -> Address {
        let of_subject = self.namespace_of_subject().filter(|_| self.session.viewer.home.is_some());
        to.with(
            Parameter::Namespace,
            self.filter.namespace.as_deref().or(of_subject).unwrap_or_default(),
        )
    }

    /// Returns the address of a list, for the same namespace and team.
    pub fn link_to_list(&self, route: Route) -> Address {
        self.link(Address::new(route)).carrying(&[Parameter::Team], &self.address)
    }

    pub fn link_to(&self, object: &ObjectRef) -> Address {
        self.link(Address::of_object(object))
    }

    pub fn object(&self, object: &ObjectRef) -> Markup {
        self.object_as(object.short_name(), object)
    }

    pub fn object_as(&self, text: &str, object: &ObjectRef) -> Markup {
        html! { a href=(self.link_to(object)) { (text) } }
    }

    /// Draws links to the objects, or a dash if there are none.
    pub fn objects<'o>(&self, objects: impl IntoIterator<Item = &'o ObjectRef>) -> Markup {
        super::widgets::list(objects.into_iter().map(|object| self.object(object)))
    }

    /// Draws the job's name as a link to its page, above its kind and namespace.
    pub fn job(&self, job: &JobRef) -> Markup {
        html! { a href=(Address::of_job(job)) { (job.name) } small { (job.kind) " in " (job.namespace) } }
    }

    /// Draws a message, with a link for each object that it names. A name that is not in quotes counts only
    /// if it is one of the `known` objects.
    pub fn prose(&self, message: &str, namespace: &str, known: &[ObjectRef]) -> Markup {
        let (mut parts, mut drawn) = (Vec::new(), 0);
        for mention in mentions(message, namespace) {
            if (mention.is_certain || known.contains(&mention.object))
                && drawn <= mention.range.start
            {
                let (before, name) =
                    (message.get(drawn..mention.range.start), message.get(mention.range.clone()));
                parts.push(html! { (before.unwrap_or_default()) (self.object_as(name.unwrap_or_default(), &mention.object)) });
                drawn = mention.range.end;
            }
        }
        html! { @for part in parts { (part) } (message.get(drawn..).unwrap_or_default()) }
    }

    /// Draws why something cannot be shown.
    pub fn notice(&self, reason: &Unavailable) -> Markup {
        let (class, heading) = match reason {
            Unavailable::Forbidden(_) => ("forbidden", "Unknown. "),
            Unavailable::Unreachable(_) => ("unreachable", "Unreachable. "),
            Unavailable::Damaged(_) => ("damaged", "Not intact. "),
            Unavailable::Loading(_) => ("loading", "Loading. "),
            Unavailable::Missing(_) => ("missing", "Not found. "),
            Unavailable::Empty(_) => ("empty", ""),
        };
        self.note_if_passing(reason);
        let is_alert = matches!(reason, Unavailable::Unreachable(_) | Unavailable::Damaged(_));
        html! {
            div class={"notice " (class)} role=[is_alert.then_some("alert")] {
                strong { (heading) } (reason.sentence())
                @match reason {
                    Unavailable::Damaged(_) => (command("gpugate evidence verify")),
                    Unavailable::Unreachable(_) | Unavailable::Loading(_) => " This page loads again by itself.",
                    _ => {},
                }
            }
        }
    }

    /// Draws a value, or the reason that it is missing.
    pub fn or_notice<T>(
        &self,
        value: &Result<T, Unavailable>,
        draw: impl FnOnce(&T) -> Markup,
    ) -> Markup {
        value.as_ref().map_or_else(|reason| self.notice(reason), draw)
    }

    /// As [`Self::or_notice`], in the room of a table's cell.
    pub fn or_unknown<T>(
        &self,
        value: &Result<T, Unavailable>,
        draw: impl FnOnce(&T) -> Markup,
    ) -> Markup {
        match value {
            Ok(value) => draw(value),
            Err(Unavailable::Empty(_)) => html! { span.quiet { "none" } },
            Err(reason) => {
                self.note_if_passing(reason);
                html! { span.state.unknown { "Unknown" } small { (reason.sentence()) } }
            }
        }
    }

    fn note_if_passing(&self, reason: &Unavailable) {
        match reason {
            Unavailable::Unreachable(_) => self.note(Status::Unreachable),
            Unavailable::Loading(_) => self.note(Status::Loading),
            _ => {}
        }
    }
}
