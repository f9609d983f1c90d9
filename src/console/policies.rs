//! The page that lists the policies and the exceptions.

use maud::{Markup, html};

use super::address::Route;
use super::form::form_for;
use super::page::Page;
use super::widgets::{Column, relative, state, table, text};
use crate::model::prose::joined;
use crate::views::policies::{ExceptionSummary, PoliciesView, PolicySummary};
use crate::views::progress::Severity;

pub async fn draw(page: &Page<'_>) -> Markup {
    let overview = page.overview().await;
    html! {
        (form_for(page, &overview))
        (page.or_notice(&overview.map(|overview| PoliciesView::of(&overview)), |view| html! {
            (page.or_notice(&view.policies, |policies| policies_table(page, policies)))
            @if view.policies.is_err() {
                p { a href=(page.link_to_list(Route::Balance)) { "Balance" } " has the rules for a namespace of yours." }
            }
            h2 { "Exceptions" }
            (page.or_notice(&view.exceptions, |exceptions| exceptions_table(page, exceptions)))
        }))
    }
}

fn malformed(error: &str) -> Markup {
    html! { (state("Malformed", Severity::Bad)) small { (error) } }
}

fn policies_table(page: &Page<'_>, policies: &[PolicySummary]) -> Markup {
    table(["Policy", "Mode", "Version", "Priority"].map(Column::text), policies, |policy| {
        let name = html! {
            (page.object(&policy.policy))
            @if policy.may_not_apply { small { "Whether it applies is unknown, since you may not see the Namespace." } }
        };
        let mode =
            policy.error.as_deref().map_or_else(|| text(format!("{:?}", policy.mode)), malformed);
        [name, mode, text(&policy.version), text(policy.priority)]
    })
}

fn exceptions_table(page: &Page<'_>, exceptions: &[ExceptionSummary]) -> Markup {
    table(["Exception", "Namespaces", "Waives", "State"].map(Column::text), exceptions, |it| {
        let standing = match (&it.error, it.has_expired) {
            (Some(error), _) => malformed(error),
            (None, true) => {
                html! { (state("Expired", Severity::Idle)) small { (relative(it.expires)) } }
            }
            (None, false) => {
                html! { (state("In force", Severity::Good)) small { "expires " (relative(it.expires)) } }
            }
        };
        [
            page.object(&it.exception),
            text(joined(&it.namespaces, "and")),
            text(joined(&it.codes, "and")),
            standing,
        ]
    })
}
