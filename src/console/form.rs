//! The form with which a page is filtered.

use maud::{Markup, html};

use super::query::PageQuery;
use crate::views::filter::Suggestions;

const RANGES: [(&str, &str); 4] =
    [("1h", "Last hour"), ("24h", "Last 24 hours"), ("7d", "Last 7 days"), ("30d", "Last 30 days")];

pub struct FormField<'a> {
    /// The query parameter that it sets.
    parameter: &'static str,
    label: &'static str,
    input: Input<'a>,
}

enum Input<'a> {
    /// Free text, with values to suggest.
    Text(&'a [String]),
    /// The value and the label of each option.
    Select(Vec<(&'a str, &'a str)>),
}

impl<'a> FormField<'a> {
    pub fn text(parameter: &'static str, label: &'static str, suggestions: &'a [String]) -> Self {
        Self { parameter, label, input: Input::Text(suggestions) }
    }

    /// `unset` labels the first option, which filters nothing.
    pub fn select(
        parameter: &'static str,
        label: &'static str,
        unset: &'a str,
        options: &[(&'a str, &'a str)],
    ) -> Self {
        Self { parameter, label, input: Input::Select([&[("", unset)], options].concat()) }
    }

    pub fn namespace(suggestions: &'a Suggestions) -> Self {
        Self::text("ns", "Namespace", &suggestions.namespaces)
    }

    pub fn team(suggestions: &'a Suggestions) -> Self {
        Self::text("team", "Team", &suggestions.teams)
    }

    pub fn time_range(unset: &'a str) -> Self {
        Self::select("range", "Time", unset, &RANGES)
    }

    fn draw(&self, value: &str) -> Markup {
        let list_id = format!("{}-values", self.parameter);
        html! {
            label {
                (self.label)
                @match &self.input {
                    Input::Text(suggestions) => {
                        input name=(self.parameter) value=(value) list=(list_id) placeholder="All"
                            autocomplete="off" spellcheck="false";
                        datalist id=(list_id) {
                            @for suggestion in *suggestions { option value=(suggestion) {} }
                        }
                    }
                    Input::Select(options) => select name=(self.parameter) {
                        @for (option, label) in options {
                            option value=(option) selected[*option == value] { (label) }
                        }
                    },
                }
            }
        }
    }
}

/// A parameter that has no field on this page is carried along in a hidden input.
pub fn form(route: &str, query: &PageQuery, fields: &[FormField<'_>]) -> Markup {
    let parameters = query.parameters();
    let value_of = |field: &FormField<'_>| {
        parameters.iter().find(|(name, _)| name == field.parameter).map_or("", |(_, value)| value)
    };
    let hidden = parameters
        .iter()
        .filter(|(name, _)| name != "page" && fields.iter().all(|field| field.parameter != name));
    html! {
        form action=(route) role="search" {
            @for field in fields { (field.draw(value_of(field))) }
            @for (name, value) in hidden { input type="hidden" name=(name) value=(value); }
            button { "Apply" }
        }
    }
}
