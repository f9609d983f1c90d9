//! The budgets, how each is being spent, and who spends it.

mod chart;
mod spenders;
mod status;

use std::sync::Arc;

use self::chart::ChartInputs;
pub use self::chart::{BudgetChart, ChartPoint, GrantInForce};
pub use self::spenders::{Spenders, UsageScope};
pub use self::status::{BudgetState, BudgetStatus};
use super::filter::ViewFilter;
use super::installation;
use super::listing::{Listing, Unavailable};
use super::overview::Overview;
use super::why::Command;
use crate::api::BUDGETS;
use crate::cluster::client::NamespacedClient;
use crate::ledger::report::GroupBy;
use crate::model::calendar::Period;
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::prose::quoted;
use crate::model::time::Time;
use crate::policy::budget::Budget;
use crate::policy::budget::status::{PrintedAmounts, PrintedBalance};

pub struct BudgetSummary {
    pub budget: ObjectRef,
    pub period: Period,
    /// The figures with their units. They are None until the leader has written the status.
    pub figures: Option<PrintedAmounts>,
    pub state: BudgetState,
    pub written_at: Option<Time>,
    pub resets_at: Option<Time>,
}

/// One budget in full.
pub struct BudgetView {
    pub summary: BudgetSummary,
    pub charts: Vec<BudgetChart>,
    /// Why the charts have no history, if they have none.
    pub hidden_history: Option<Unavailable>,
    /// Each grant in force, with its amount in words.
    pub grants: Vec<(GrantInForce, String)>,
    /// The command that adds a grant, if work waits for the budget and the viewer may run it.
    pub grant_command: Option<String>,
}

/// Returns whether the budget could be charged for work in this namespace, of this team.
pub(super) fn could_charge(
    budget: &Budget,
    namespace: Option<&str>,
    team: Option<&str>,
    overview: &Overview,
) -> bool {
    let scope = &budget.spec.scope;
    let team = team.or(namespace.and_then(|name| overview.team_of(name)));
    let suits_namespace = |name: &str| {
        let labels =
            overview.snapshot.facts.namespaces.get(name).ok().flatten().map(|it| &it.labels);
        let contradicts =
            |(key, value)| labels.and_then(|it| it.get(key)).is_some_and(|own| own != value);
        let is_named = scope.namespaces.iter().any(|it| it == name);
        // In a namespace with no team, a team's budget matters once the team has work there.
        let has_work_of =
            |team: &str| overview.teams_at_work.contains(&(name.to_owned(), team.to_owned()));
        (is_named || scope.namespaces.is_empty())
            && !scope.labels.iter().any(contradicts)
            && (is_named || team.is_some() || scope.team.as_deref().is_none_or(has_work_of))
    };
    namespace.is_none_or(suits_namespace)
        && team.zip(overview.snapshot.team_of(budget)).is_none_or(|(wanted, own)| wanted == own)
}

/// Lists the budgets that could be charged for the filter's namespace and team.
pub fn list(overview: &Overview, filter: &ViewFilter) -> Listing<BudgetSummary> {
    let (namespace, team) = (filter.namespace.as_deref(), filter.team.as_deref());
    let wanted =
        overview.snapshot.budgets().iter().filter(|it| could_charge(it, namespace, team, overview));
    let summaries = wanted
        .filter_map(|it| Some(summarise(it, overview.budget_statuses.get(&it.name)?, overview)));
    let if_empty = match (namespace, team) {
        (Some(namespace), Some(team)) => {
            format!("No budget covers team {team} in namespace {namespace}.")
        }
        (Some(namespace), None) => format!("No budget covers namespace {namespace}."),
        (None, Some(team)) => format!("No budget covers team {team}."),
        (None, None) => "There are no budgets.".to_owned(),
    };
    overview.listing(BUDGETS, summaries.collect(), &if_empty)
}

fn summarise(budget: &Budget, status: &BudgetStatus, overview: &Overview) -> BudgetSummary {
    let balance = status.balance.as_ref();
    BudgetSummary {
        budget: ObjectKind::Budget.named(&budget.name),
        period: budget.spec.period,
        figures: balance.and_then(|balance| PrintedBalance::of(balance).summary),
        state: status.state(budget, &overview.leader, overview.read_at),
        written_at: status.written_at,
        resets_at: balance.and_then(|balance| balance.resets_at()),
    }
}

fn find<'a>(name: &str, overview: &'a Overview) -> Result<&'a Arc<Budget>, Unavailable> {
    let found = overview.snapshot.budgets().iter().find(|budget| budget.name == name);
    let missing = || Unavailable::Missing(format!("There is no GPUBudget named {}.", quoted(name)));
    overview.if_visible(BUDGETS, found)?.ok_or_else(missing)
}

impl<'a> UsageScope<'a> {
    /// Returns the scope of one budget's use. It is an error if there is no such budget.
    pub fn of_budget(
        name: &str,
        overview: &'a Overview,
        filter: &'a ViewFilter,
        until: Time,
    ) -> Result<Self, Unavailable> {
        let budget = find(name, overview)?;
        match budget.errors.first() {
            Some(_) => Err(Unavailable::Empty(
                "The budget is malformed, so what it is charged is unknown.".to_owned(),
            )),
            None => Ok(Self { budget: Some((budget, &overview.snapshot.settings)), filter, until }),
        }
    }
}

impl BudgetView {
    pub async fn read(
        cluster: &NamespacedClient,
        name: &str,
        overview: &Overview,
    ) -> Result<Self, Unavailable> {
        let budget = find(name, overview)?;
        let status =
            overview.budget_statuses.get(name).ok_or(Unavailable::Loading("the budget"))?;
        let summary = summarise(budget, status, overview);
        let Some(balance) = status.balance.as_ref().filter(|_| budget.errors.is_empty()) else {
            return Ok(Self {
                summary,
                charts: Vec::new(),
                hidden_history: None,
                grants: Vec::new(),
                grant_command: None,
            });
        };
        // The chart is of the whole budget whatever the page's filters, and of the time that the status stands for.
        let now = status.written_at.filter(|_| summary.state.is_stale).unwrap_or(overview.read_at);
        let scope = UsageScope {
            budget: Some((budget, &overview.snapshot.settings)),
            filter: &ViewFilter::default(),
            until: now,
        };
        let recorded =
            installation::read_journal(cluster, async |it| Ok(it.ledger.grants.get(name).cloned()));
        let (daily, recorded) = tokio::join!(scope.read(cluster, &[GroupBy::Day]), recorded);
        let recorded = recorded.ok().flatten().map(|history| history.grants).unwrap_or_default();
        let grants =
            budget.grants.iter().filter(|grant| now < grant.end()).map(|grant| GrantInForce {
                name: grant.name.clone(),
                amount: grant.amount(),
                since: recorded.iter().find(|it| it.grant == *grant).map(|it| it.first_seen),
                expires: grant.expires,
            });
        let grants: Vec<GrantInForce> = grants.collect();
        let report = daily.as_ref().ok().map(|usage| &usage.report);
        let charts = ChartInputs { budget, balance, grants: &grants, daily: report, now }.charts();
        let grant_command = match Command::edit(&summary.budget).filter(|_| balance.held > 0) {
            Some(command) => command.if_allowed(&cluster.client).await?,
            None => None,
        };
        let with_amount = |grant: GrantInForce| {
            let amount = balance.with_units(grant.amount);
            (grant, amount)
        };
        let grants = grants.into_iter().map(with_amount).collect();
        Ok(Self { summary, charts, hidden_history: daily.err(), grants, grant_command })
    }
}
