//! A page's address: its route, and the parameters that hold all of its state.
//!
//! An address keeps only the filters that its page shows, so no link can leave a hidden one behind.

use std::collections::BTreeMap;
use std::fmt;

use crate::model::duration::Seconds;
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::prose::quoted;
use crate::views::filter::{Filter, ViewFilter};
use crate::views::job_ref::JobRef;
use crate::views::workloads::Category;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Workloads,
    Job,
    Capacity,
    Budgets,
    Usage,
    Balance,
    Evidence,
    Queues,
    Policies,
    Object(ObjectKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parameter {
    Search,
    Namespace,
    Team,
    Queue,
    State,
    Range,
    /// An object as `Kind/name`, whose work is wanted.
    Uses,
    RunTime,
    Submitter,
    // The rest say what a page is about, and are no filters.
    Name,
    /// A job as `namespace/Kind/name`.
    Job,
    Uid,
    Budget,
    Until,
    Page,
}

impl Route {
    const FIXED: [Self; 9] = [
        Self::Workloads,
        Self::Job,
        Self::Capacity,
        Self::Budgets,
        Self::Usage,
        Self::Balance,
        Self::Evidence,
        Self::Queues,
        Self::Policies,
    ];

    pub fn parse(path: &str) -> Option<Self> {
        Self::FIXED
            .into_iter()
            .chain(ObjectKind::ALL.map(Self::Object))
            .find(|it| it.path() == path)
    }

    pub fn path(self) -> String {
        match self {
            Self::Usage => "usage.csv".to_owned(),
            Self::Object(kind) => kind.title().to_lowercase(),
            list => format!("{list:?}").to_lowercase(),
        }
    }

    /// Returns the filters that the page shows, in their order.
    pub fn filters(self) -> &'static [Parameter] {
        use Parameter::{Namespace, Queue, Range, RunTime, Search, State, Submitter, Team, Uses};
        match self {
            Self::Workloads => &[Search, Namespace, Team, Queue, State, Range, Uses],
            Self::Capacity => &[Namespace, Team, RunTime, Submitter],
            Self::Budgets | Self::Usage | Self::Object(ObjectKind::Budget) => {
                &[Namespace, Team, Range]
            }
            Self::Evidence => &[Search, Namespace, Team, Range],
            Self::Job | Self::Object(ObjectKind::LocalQueue) => &[],
            Self::Balance | Self::Queues | Self::Policies | Self::Object(_) => &[Namespace],
        }
    }

    fn takes(self, parameter: Parameter) -> bool {
        let subject: &[Parameter] = match self {
            Self::Job => &[Parameter::Job, Parameter::Uid],
            Self::Object(_) => &[Parameter::Name],
            Self::Usage => &[Parameter::Budget, Parameter::Until],
            Self::Workloads | Self::Capacity | Self::Evidence => &[Parameter::Page],
            Self::Budgets | Self::Balance | Self::Queues | Self::Policies => &[],
        };
        subject.contains(&parameter) || self.filters().contains(&parameter)
    }
}

impl Parameter {
    const NAMES: [(Self, &str); 15] = [
        (Self::Search, "q"),
        (Self::Namespace, "ns"),
        (Self::Team, "team"),
        (Self::Queue, "queue"),
        (Self::State, "state"),
        (Self::Range, "range"),
        (Self::Uses, "uses"),
        (Self::RunTime, "run-time"),
        (Self::Submitter, "as"),
        (Self::Name, "name"),
        (Self::Job, "job"),
        (Self::Uid, "uid"),
        (Self::Budget, "budget"),
        (Self::Until, "until"),
        (Self::Page, "page"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES
            .into_iter()
            .find(|(parameter, _)| *parameter == self)
            .map_or("", |(_, name)| name)
    }
}

impl From<Filter> for Parameter {
    fn from(filter: Filter) -> Self {
        match filter {
            Filter::Namespace => Self::Namespace,
            Filter::Team => Self::Team,
            Filter::Queue => Self::Queue,
            Filter::Category => Self::State,
            Filter::Range => Self::Range,
            Filter::Search => Self::Search,
            Filter::Uses => Self::Uses,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Address {
    pub route: Route,
    values: BTreeMap<Parameter, String>,
}

impl Address {
    pub fn new(route: Route) -> Self {
        Self { route, values: BTreeMap::new() }
    }

    pub fn parse(route: Route, query: &str) -> Self {
        let pairs: BTreeMap<String, String> = serde_urlencoded::from_str(query).unwrap_or_default();
        // Release 0.1.0 showed one budget under this address.
        let budget = pairs.get("budget").filter(|name| route == Route::Budgets && !name.is_empty());
        let start = budget
            .map_or(Self::new(route), |name| Self::of_object(&ObjectKind::Budget.named(name)));
        let given =
            Parameter::NAMES.into_iter().filter_map(|(it, name)| Some((it, pairs.get(name)?)));
        given.fold(start, |address, (parameter, value)| address.with(parameter, value))
    }

    pub fn of_object(object: &ObjectRef) -> Self {
        Self::new(Route::Object(object.kind)).with(Parameter::Name, &object.name)
    }

    pub fn of_job(job: &JobRef) -> Self {
        Self::new(Route::Job).with(Parameter::Job, &job.to_string())
    }

    /// Sets a parameter, if the page takes it. An empty value removes it.
    pub fn with(mut self, parameter: Parameter, value: &str) -> Self {
        self.values.remove(&parameter);
        if self.route.takes(parameter) && !value.trim().is_empty() {
            self.values.insert(parameter, value.trim().to_owned());
        }
        self
    }

    /// Returns the first page with one filter changed.
    pub fn refiltered(&self, parameter: Parameter, value: &str) -> Self {
        self.clone().with(parameter, value).with(Parameter::Page, "")
    }

    /// Takes these parameters from another address.
    pub fn carrying(self, parameters: &[Parameter], from: &Self) -> Self {
        parameters.iter().fold(self, |to, it| to.with(*it, from.get(*it).unwrap_or_default()))
    }

    pub fn get(&self, parameter: Parameter) -> Option<&str> {
        self.values.get(&parameter).map(String::as_str)
    }

    pub fn parameters(&self) -> impl Iterator<Item = (Parameter, &str)> {
        self.values.iter().map(|(parameter, value)| (*parameter, value.as_str()))
    }

    /// Returns the filter, or a sentence about a value that cannot be read.
    pub fn filter(&self) -> Result<ViewFilter, String> {
        let text = |parameter| self.get(parameter).map(str::to_owned);
        let object = |text: &str| {
            let (kind, name) = text.split_once('/')?;
            Some(ObjectKind::ALL.into_iter().find(|it| it.title() == kind)?.named(name))
        };
        let category =
            |key: &str| Category::ALL.iter().any(|it| it.key() == key).then(|| key.to_owned());
        self.duration(Parameter::RunTime)?;
        Ok(ViewFilter {
            namespace: text(Parameter::Namespace),
            team: text(Parameter::Team),
            queue: text(Parameter::Queue),
            category: self.parsed(Parameter::State, category, "one of the states in the list")?,
            range: self.duration(Parameter::Range)?,
            search: text(Parameter::Search),
            uses: self.parsed(Parameter::Uses, object, "an object such as Flavor/l4")?,
            page: self.get(Parameter::Page).and_then(|page| page.parse().ok()).unwrap_or(1),
        })
    }

    pub fn duration(&self, parameter: Parameter) -> Result<Option<Seconds>, String> {
        self.parsed(parameter, Seconds::parse, "a duration such as 90m, 8h or 2d")
    }

    pub fn parsed<T>(
        &self,
        parameter: Parameter,
        parse: impl Fn(&str) -> Option<T>,
        expected: &str,
    ) -> Result<Option<T>, String> {
        let parsed =
            |text| parse(text).ok_or_else(|| format!("{} is not {expected}.", quoted(text)));
        self.get(parameter).map(parsed).transpose()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<(&str, &str)> =
            self.parameters().map(|(it, value)| (it.name(), value)).collect();
        match serde_urlencoded::to_string(pairs) {
            Ok(query) if !query.is_empty() => write!(f, "{}?{query}", self.route.path()),
            _ => f.write_str(&self.route.path()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_only_what_its_page_shows_and_no_spaces() {
        let query = "ns=+ml+&team=&queue=gpu&state=policy&q=x&page=2&job=a/b/c";
        let on = |route| Address::parse(route, query).to_string();
        assert_eq!(on(Route::Workloads), "workloads?q=x&ns=ml&queue=gpu&state=policy&page=2");
        assert_eq!(on(Route::Queues), "queues?ns=ml");
        assert_eq!(on(Route::Job), "job?job=a%2Fb%2Fc");
    }

    #[test]
    fn the_first_releases_link_to_a_budget_leads_to_its_page() {
        assert_eq!(
            Address::parse(Route::Budgets, "budget=b&team=t").to_string(),
            "budget?team=t&name=b"
        );
    }
}
