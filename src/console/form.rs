//! The form with which a page is filtered, and the filters that are in force.

use std::sync::Arc;

use maud::{Markup, html};

use super::address::{Address, Parameter, Route};
use super::page::Page;
use super::workloads;
use crate::model::object_ref::ObjectKind;
use crate::model::prose::counted;
use crate::views::filter::{HiddenBy, Suggestions};
use crate::views::listing::Unavailable;
use crate::views::overview::Overview;
use crate::views::workloads::Category;

const RANGES: [(&str, &str); 4] =
    [("1h", "Last hour"), ("24h", "Last 24 hours"), ("7d", "Last 7 days"), ("30d", "Last 30 days")];

fn label(parameter: Parameter, route: Route) -> &'static str {
    match parameter {
        Parameter::Search if route == Route::Evidence => "Job or decision id",
        Parameter::Search => "Job",
        Parameter::Namespace => "Namespace",
        Parameter::Team => "Team",
        Parameter::Queue => "Queue",
        Parameter::State => "State",
        Parameter::Range => "Time",
        Parameter::Uses => "Uses",
        Parameter::RunTime => "Run time",
        Parameter::Submitter => "Submitter",
        other => other.name(),
    }
}

/// Returns the value and the label of each choice, for a filter that has a list. The first filters nothing.
fn choices(parameter: Parameter, route: Route) -> Option<Vec<(&'static str, &'static str)>> {
    let is_of_period = matches!(route, Route::Budgets | Route::Object(ObjectKind::Budget));
    let (unset, choices) = match parameter {
        Parameter::State => {
            ("Any", Vec::from(Category::ALL.map(|it| (it.key(), workloads::label(it)))))
        }
        Parameter::Range => (if is_of_period { "This period" } else { "Any time" }, RANGES.into()),
        _ => return None,
    };
    Some([vec![("", unset)], choices].concat())
}

/// Draws the form with the overview's suggestions, if that could be read.
pub fn form_for(page: &Page<'_>, overview: &Result<Arc<Overview>, Unavailable>) -> Markup {
    form(page, &overview.as_ref().map(|it| it.suggestions()).unwrap_or_default())
}

pub fn form(page: &Page<'_>, suggestions: &Suggestions) -> Markup {
    let (address, route) = (&page.address, page.address.route);
    // A link sets `Uses`, and only its chip shows and removes it.
    let has_field = |it: &Parameter| route.filters().contains(it) && *it != Parameter::Uses;
    let carried = address.parameters().filter(|(it, _)| !has_field(it) && *it != Parameter::Page);
    html! {
        // Without autocomplete, Back does not put a choice that was never applied into the form.
        form action=(route.path()) role="search" autocomplete="off" {
            @for parameter in route.filters().iter().copied().filter(has_field) {
                label { (label(parameter, route)) (input(parameter, address, suggestions)) }
            }
            @for (parameter, value) in carried { input type="hidden" name=(parameter.name()) value=(value); }
            button { "Apply" }
        }
        (chips(page))
    }
}

fn input(parameter: Parameter, address: &Address, suggestions: &Suggestions) -> Markup {
    let (name, value) = (parameter.name(), address.get(parameter).unwrap_or_default());
    let (suggested, unset): (&[String], _) = match parameter {
        Parameter::Namespace => (&suggestions.namespaces, "All"),
        Parameter::Team => (&suggestions.teams, "All"),
        Parameter::Queue => (&suggestions.queues, "All"),
        Parameter::RunTime => (&[], "The policy's default"),
        Parameter::Submitter => (&[], "You"),
        _ => (&[], "All"),
    };
    html! {
        @if let Some(choices) = choices(parameter, address.route) {
            select name=(name) autocomplete="off" {
                @for (choice, label) in &choices { option value=(choice) selected[*choice == value] { (label) } }
                @if choices.iter().all(|(choice, _)| *choice != value) { option selected { (value) } }
            }
        } @else {
            @let list = format!("{name}-values");
            input name=(name) value=(value) list=(list) placeholder=(unset) autocomplete="off" spellcheck="false";
            datalist id=(list) { @for suggestion in suggested { option value=(suggestion) {} } }
        }
    }
}

/// Draws each filter in force, as a link that removes it. A viewer who may not see all namespaces keeps one.
pub fn chips(page: &Page<'_>) -> Markup {
    page.shows_filters.set(true);
    let address = &page.address;
    let in_force: Vec<_> =
        address.parameters().filter(|(it, _)| address.route.filters().contains(it)).collect();
    let needs_namespace = page.session.viewer.home.is_some() || address.route == Route::Balance;
    html! {
        @if !in_force.is_empty() {
            ul.chips aria-label="Filters in force" {
                @for (parameter, _) in in_force {
                    @let text = describe(parameter, address);
                    @if parameter == Parameter::Namespace && needs_namespace {
                        li { span { (text) } }
                    } @else {
                        li { a href=(address.refiltered(parameter, "")) aria-label={"Remove the filter " (text)} { (text) " ✕" } }
                    }
                }
            }
        }
    }
}

fn describe(parameter: Parameter, address: &Address) -> String {
    let value = address.get(parameter).unwrap_or_default();
    let choice = choices(parameter, address.route)
        .into_iter()
        .flatten()
        .find(|(choice, _)| *choice == value);
    format!("{}: {}", label(parameter, address.route), choice.map_or(value, |(_, label)| label))
}

/// Names each filter that hides results, with a link that removes it.
pub fn hidden_by(page: &Page<'_>, hidden: &[HiddenBy], noun: &str) -> Markup {
    html! {
        @for HiddenBy { filter, count } in hidden {
            @let parameter = Parameter::from(*filter);
            p.hidden {
                "The filter “" (describe(parameter, &page.address)) "” hides " (counted(*count, noun)) ". "
                a href=(page.address.refiltered(parameter, "")) { "Remove it" }
            }
        }
    }
}

/// Names the namespace filter. A page reads only that namespace, so it cannot count what the others have.
pub fn other_namespaces_are_hidden(page: &Page<'_>) -> Markup {
    html! {
        @if page.filter.namespace.is_some() && page.session.viewer.home.is_none() {
            p.hidden {
                "The filter “" (describe(Parameter::Namespace, &page.address)) "” hides all other namespaces. "
                a href=(page.address.refiltered(Parameter::Namespace, "")) { "Remove it" }
            }
        }
    }
}
