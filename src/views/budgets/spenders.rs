//! Who has used GPUs: the top few for a page, and all of them for its download.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::cluster::client::NamespacedClient;
use crate::ledger::report::GroupBy;
use crate::model::amount::Measure;
use crate::model::calendar::{Period, Window, Zone};
use crate::model::time::Time;
use crate::policy::budget::Budget;
use crate::policy::settings::Settings;
use crate::views::coverage::UnseenSpan;
use crate::views::filter::ViewFilter;
use crate::views::job_ref::JobRef;
use crate::views::listing::{Listing, Unavailable, non_empty, percent};
use crate::views::usage::{ReportedAdjustment, UsageQuery, UsageView};

const TOP_SPENDERS: usize = 10;

/// Which use is meant. A page and its download are made from the same scope.
pub struct UsageScope<'a> {
    /// If there is one, only what it is charged under these settings.
    pub budget: Option<(&'a Arc<Budget>, &'a Settings)>,
    pub filter: &'a ViewFilter,
    /// The time at which the page was made. No later use counts.
    pub until: Time,
}

pub struct Spenders {
    /// The scope, in words.
    pub description: String,
    pub until: Time,
    /// The GPU-hours and the cost of all of it.
    pub total: String,
    pub top: Listing<Spender>,
    /// The refunds, reprices and charges that are in those figures.
    pub adjustments: Vec<ReportedAdjustment>,
    /// The times for which use may be missing.
    pub unseen: Vec<UnseenSpan>,
}

pub struct Spender {
    pub job: JobRef,
    pub team: Option<String>,
    pub gpu_hours: String,
    /// Its percentage of all the GPU-hours in the scope.
    pub gpu_hours_percent: Option<u128>,
    pub cost: String,
}

impl UsageScope<'_> {
    /// Returns the filter's time range, or else the present period, with the zone of its days.
    fn window(&self) -> (Window, Zone) {
        let (zone, period) = match self.budget {
            Some((budget, _)) => (budget.zone.clone(), budget.period(self.until)),
            None => (Zone::UTC, Zone::UTC.window(Period::Monthly, self.until)),
        };
        (
            Window {
                start: self.filter.since(self.until).unwrap_or(period.start),
                end: self.until,
            },
            zone,
        )
    }

    pub(super) async fn read(
        &self,
        cluster: &NamespacedClient,
        by: &[GroupBy],
    ) -> Result<UsageView, Unavailable> {
        let (window, zone) = self.window();
        let query = UsageQuery { by, window, zone, filter: self.filter, budget: self.budget };
        UsageView::read(cluster, &query, self.until).await.map_err(Unavailable::from_error)
    }

    /// Returns the use of every job, by day.
    pub async fn in_detail(&self, cluster: &NamespacedClient) -> Result<UsageView, Unavailable> {
        use GroupBy::{Day, Flavor, Namespace, Team, User, Workload};
        self.read(cluster, &[Day, Team, Namespace, Workload, User, Flavor]).await
    }

    fn describe(&self) -> String {
        let (Window { start, end }, _) = self.window();
        let parts = [
            self.budget.map(|(budget, _)| format!("that budget {} is charged ", budget.name)),
            self.filter.namespace.as_ref().map(|name| format!("in namespace {name} ")),
            self.filter.team.as_ref().map(|team| format!("by team {team} ")),
        ];
        format!("use {}from {start} to {end}", parts.into_iter().flatten().collect::<String>())
    }

    pub async fn spenders(&self, cluster: &NamespacedClient) -> Result<Spenders, Unavailable> {
        let usage = self.read(cluster, &[GroupBy::Team, GroupBy::Workload]).await?;
        let (report, description) = (&usage.report, self.describe());
        let mut groups: Vec<_> = report.lines.iter().collect();
        groups.sort_by_key(|(_, totals)| Reverse((totals.net().cost, totals.net().time)));
        let spenders = groups.into_iter().filter_map(|(key, totals)| {
            let [team, Some(job)] = key.as_slice() else { return None };
            Some(Spender {
                job: JobRef::parse(job),
                team: team.clone(),
                gpu_hours: totals.net().show(Measure::Hours),
                gpu_hours_percent: percent(
                    totals.net().positive().time,
                    report.total.net().positive().time,
                ),
                cost: format!("{} {}", totals.net().show(Measure::Cost), usage.currency),
            })
        });
        Ok(Spenders {
            top: non_empty(
                spenders.take(TOP_SPENDERS).collect(),
                &format!("No job has any {description}."),
            ),
            total: report.total.net().with_units(&usage.currency),
            adjustments: usage.adjustments(),
            unseen: usage.unseen.clone(),
            until: self.until,
            description,
        })
    }
}
