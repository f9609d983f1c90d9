//! The budgets, how fast the selected one is spent, and who spends it.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;

use super::burn_down::BurnDown;
use super::coverage::UnseenSpan;
use super::filter::{Suggestions, ViewFilter};
use super::job_ref::JobRef;
use super::listing::{self, Listing, Unavailable, percent};
use super::overview::Overview;
use super::usage::{ReportedAdjustment, UsageQuery, UsageView};
use crate::api::BUDGETS;
use crate::cluster::client::NamespacedClient;
use crate::cluster::now;
use crate::ledger::report::{GroupBy, UsageReport};
use crate::model::amount::Measure;
use crate::model::balance::Balance;
use crate::model::calendar::{Period, Window, Zone};
use crate::model::prose::shell_word;
use crate::model::time::Time;
use crate::policy::budget::Budget;
use crate::policy::budget::status::{PrintedAmounts, PrintedBalance};
use crate::policy::settings::Settings;

const TOP_SPENDERS: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetsView {
    pub suggestions: Suggestions,
    pub currency: String,
    pub budgets: Listing<BudgetSummary>,
    pub selected: Option<SelectedBudget>,
    /// Who spends the selected budget or, if there is none, who uses the cluster.
    pub top_spenders: Result<TopSpenders, Unavailable>,
    /// The refunds, reprices and charges that are in those figures.
    pub adjustments: Vec<ReportedAdjustment>,
    /// The times for which the top spenders may lack use.
    pub unseen: Vec<UnseenSpan>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetSummary {
    pub name: String,
    pub is_selected: bool,
    pub period: Period,
    /// The figures with their units. They are None until the leader has written the status.
    pub figures: Option<PrintedAmounts>,
    pub state: BudgetState,
    pub resets_on: Option<String>,
}

/// Whether a budget has room for more work.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum BudgetState {
    Malformed,
    /// This many Workloads wait for it.
    Holding(u32),
    /// All of its limit is spent or reserved.
    NothingLeft,
    /// At this period's average pace it is spent on this date, before it resets.
    RunsOut(String),
    HasRoom,
}

impl BudgetState {
    pub fn of(budget: &Budget, balance: Option<&Balance>) -> Self {
        match balance {
            _ if !budget.errors.is_empty() => Self::Malformed,
            Some(balance) if balance.held > 0 => Self::Holding(balance.held),
            Some(balance) if balance.is_exhausted() => Self::NothingLeft,
            Some(Balance { projected_exhaustion: Some(time), .. }) => {
                Self::RunsOut(budget.zone.date(*time).to_string())
            }
            _ => Self::HasRoom,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SelectedBudget {
    pub name: String,
    /// The command that adds a grant, if work waits for the budget.
    pub grant_command: Option<String>,
    /// One series for each measure that the budget limits. It is None if the journal cannot be read.
    pub burn_downs: Option<Vec<BurnDown>>,
}

#[derive(Serialize)]
pub struct TopSpenders {
    pub since: Time,
    pub jobs: Vec<Spender>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spender {
    pub job: JobRef,
    pub team: Option<String>,
    pub gpu_hours: String,
    /// Its percentage of all the GPU-hours that pass the filter.
    pub gpu_hours_percent: Option<u128>,
    pub cost: String,
}

impl BudgetsView {
    pub async fn read(
        cluster: &NamespacedClient,
        overview: &Overview,
        filter: &ViewFilter,
    ) -> Self {
        let snapshot = &overview.snapshot;
        let currency = &snapshot.settings.currency;
        let selected = select(overview, filter);
        // The burn-down covers the whole budget, whatever the filter says.
        let unfiltered = ViewFilter::default();
        let budget = selected.map(|budget| (budget, &*snapshot.settings));
        let (daily, by_job) = tokio::join!(
            read_usage(cluster, budget, &unfiltered, &[GroupBy::Day]),
            read_usage(cluster, budget, filter, &[GroupBy::Team, GroupBy::Workload])
        );

        let balance_of =
            |budget: &Budget| snapshot.balances.get(&budget.name).map(|balance| &**balance);
        let budgets = snapshot.budgets().iter().map(|budget| {
            let balance = balance_of(budget);
            BudgetSummary {
                name: budget.name.clone(),
                is_selected: selected.is_some_and(|selected| selected.name == budget.name),
                period: budget.spec.period,
                figures: balance.and_then(|balance| PrintedBalance::of(balance).summary),
                state: BudgetState::of(budget, balance),
                resets_on: balance
                    .and_then(Balance::resets_at)
                    .map(|end| budget.zone.date(end).to_string()),
            }
        });
        Self {
            suggestions: overview.suggestions(),
            currency: currency.clone(),
            budgets: overview.listing(BUDGETS, budgets.collect(), "There are no budgets."),
            selected: selected.map(|budget| SelectedBudget {
                name: budget.name.clone(),
                grant_command: balance_of(budget)
                    .is_some_and(|balance| balance.held > 0)
                    .then(|| format!("kubectl edit gpubudget {}", shell_word(&budget.name))),
                burn_downs: daily.ok().map(|daily| {
                    balance_of(budget).map_or_else(Vec::new, |balance| {
                        BurnDown::all_of(budget, balance, &daily.report)
                    })
                }),
            }),
            adjustments: by_job.as_ref().map(UsageView::adjustments).unwrap_or_default(),
            unseen: by_job.as_ref().map(|usage| usage.unseen.clone()).unwrap_or_default(),
            top_spenders: by_job.and_then(|usage| top_spenders(&usage.report)),
        }
    }
}

/// The usage behind the top spenders, for every job and day. Without an overview, no budget is
/// selected.
pub async fn read_detailed_usage(
    cluster: &NamespacedClient,
    overview: Option<&Overview>,
    filter: &ViewFilter,
) -> Result<UsageView, Unavailable> {
    let budget = overview.and_then(|it| Some((select(it, filter)?, &*it.snapshot.settings)));
    let by = [
        GroupBy::Day,
        GroupBy::Team,
        GroupBy::Namespace,
        GroupBy::Workload,
        GroupBy::User,
        GroupBy::Flavor,
    ];
    read_usage(cluster, budget, filter, &by).await
}

/// Selects the budget that the filter names, or else its team's, or else the first valid one.
fn select<'a>(overview: &'a Overview, filter: &ViewFilter) -> Option<&'a Arc<Budget>> {
    let valid = || overview.snapshot.budgets().iter().filter(|budget| budget.errors.is_empty());
    let named = valid().find(|budget| filter.budget.as_ref() == Some(&budget.name));
    let of_team =
        valid().find(|budget| filter.team.is_some() && budget.spec.scope.team == filter.team);
    named.or(of_team).or(valid().next())
}

/// Reads the budget's usage, or everyone's if there is no budget. It covers the filter's time
/// range, or else the current period.
async fn read_usage(
    cluster: &NamespacedClient,
    budget: Option<(&Arc<Budget>, &Settings)>,
    filter: &ViewFilter,
    by: &[GroupBy],
) -> Result<UsageView, Unavailable> {
    let now = now();
    let (zone, period) = match budget {
        Some((budget, _)) => (budget.zone.clone(), budget.period(now)),
        None => (Zone::UTC, Zone::UTC.window(Period::Monthly, now)),
    };
    let window = Window::through(filter.since(now).unwrap_or(period.start), now);
    let query = UsageQuery { by, window, zone, filter, budget };
    UsageView::read(cluster, &query, now).await.map_err(Unavailable::from_journal_error)
}

/// `by_job` is grouped by team and workload.
fn top_spenders(by_job: &UsageReport) -> Result<TopSpenders, Unavailable> {
    let is_of_job = |key: &[Option<String>]| key.last().is_some_and(Option::is_some);
    let mut groups: Vec<_> = by_job.lines.iter().filter(|(key, _)| is_of_job(key)).collect();
    groups.sort_by_key(|(_, totals)| Reverse((totals.net().cost, totals.net().time)));
    let spenders = groups.into_iter().take(TOP_SPENDERS).filter_map(|(key, totals)| {
        let [team, Some(job)] = key.as_slice() else { return None };
        Some(Spender {
            job: JobRef::parse(job),
            team: team.clone(),
            gpu_hours: totals.net().show(Measure::Hours),
            gpu_hours_percent: percent(
                totals.net().positive().time,
                by_job.total.net().positive().time,
            ),
            cost: totals.net().show(Measure::Cost),
        })
    });
    let since = by_job.window.start;
    let jobs =
        listing::non_empty(spenders.collect(), &format!("No GPU use was recorded since {since}."))?;
    Ok(TopSpenders { since, jobs })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_budget_with_nothing_left_has_no_room_as_its_status_says() {
        let state = |remaining| {
            let hours =
                json!({"limit": "10", "spent": "0", "reserved": "10", "remaining": remaining});
            let status =
                json!({"status": {"periodStart": "2027-03-01T00:00:00Z", "gpuHours": hours}});
            BudgetState::of(
                &Budget::compile("b", &json!({"gpuHours": 10})),
                PrintedBalance::read(&status).as_ref(),
            )
        };
        assert_eq!([state("0"), state("0.001")], [BudgetState::NothingLeft, BudgetState::HasRoom]);
    }
}
