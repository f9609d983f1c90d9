//! What a caller can narrow a view to.

use crate::model::duration::Seconds;
use crate::model::object_ref::ObjectRef;
use crate::model::time::Time;

/// A field that is None filters nothing. Each view uses the fields that make sense for it.
#[derive(Clone, Debug, Default)]
pub struct ViewFilter {
    pub namespace: Option<String>,
    pub team: Option<String>,
    pub queue: Option<String>,
    /// The key of a [`super::workloads::Category`].
    pub category: Option<String>,
    /// How far back from now to look.
    pub range: Option<Seconds>,
    /// Part of a job's name, or the start of a decision's id.
    pub search: Option<String>,
    /// An object that the work uses, or comes under.
    pub uses: Option<ObjectRef>,
    pub page: usize,
}

/// One of the fields of a [`ViewFilter`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    Namespace,
    Team,
    Queue,
    Category,
    Range,
    Search,
    Uses,
}

/// How many more results there would be without one filter.
#[derive(Debug, PartialEq)]
pub struct HiddenBy {
    pub filter: Filter,
    pub count: usize,
}

impl ViewFilter {
    /// The start of the time range.
    pub fn since(&self, now: Time) -> Option<Time> {
        self.range.map(|range| now.minus(range))
    }

    pub fn includes_time(&self, time: Time, now: Time) -> bool {
        self.since(now).is_none_or(|since| since <= time)
    }

    pub fn includes_owner(&self, namespace: &str, team: Option<&str>) -> bool {
        self.namespace.as_deref().is_none_or(|wanted| wanted == namespace)
            && self.team.as_deref().is_none_or(|wanted| Some(wanted) == team)
    }

    /// Returns whether the search is a part of one of a job's names: `name`, `namespace/name` or
    /// `namespace/Kind/name`.
    pub fn includes_name(&self, namespace: &str, kind: &str, name: &str) -> bool {
        self.search.as_ref().is_none_or(|search| {
            let (search, kind) = (search.to_lowercase(), kind.to_lowercase());
            if !search.contains('/') {
                return name.contains(&search);
            }
            let names = [
                format!("{namespace}/{name}"),
                format!("{kind}/{name}"),
                format!("{namespace}/{kind}/{name}"),
            ];
            names.iter().any(|it| it.starts_with(&search))
        })
    }

    /// Returns this filter without one of its fields, or None if that is not set.
    fn without(&self, field: Filter) -> Option<Self> {
        let mut wider = self.clone();
        let was_set = match field {
            Filter::Namespace => wider.namespace.take().is_some(),
            Filter::Team => wider.team.take().is_some(),
            Filter::Queue => wider.queue.take().is_some(),
            Filter::Category => wider.category.take().is_some(),
            Filter::Range => wider.range.take().is_some(),
            Filter::Search => wider.search.take().is_some(),
            Filter::Uses => wider.uses.take().is_some(),
        };
        was_set.then_some(wider)
    }

    /// Returns the filters that hide results, when there are none or the caller has searched for some.
    /// `count` gives the number of results under a filter.
    pub fn hidden_by(&self, count: impl Fn(&Self) -> usize) -> Vec<HiddenBy> {
        use Filter::{Category, Namespace, Queue, Range, Search, Team, Uses};
        let shown = count(self);
        if shown > 0 && self.search.is_none() {
            return Vec::new();
        }
        let fields = [Namespace, Team, Queue, Category, Range, Uses]
            .into_iter()
            .chain((shown == 0).then_some(Search));
        let hidden = |filter| {
            Some(HiddenBy { filter, count: count(&self.without(filter)?).checked_sub(shown)? })
        };
        fields.filter_map(hidden).filter(|it| it.count > 0).collect()
    }
}

/// The values that a view suggests for its filters.
#[derive(Default)]
pub struct Suggestions {
    pub namespaces: Vec<String>,
    pub teams: Vec<String>,
    pub queues: Vec<String>,
}
