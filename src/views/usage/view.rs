//! A usage report, and its forms as JSON, as CSV and as a table for people.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::spreadsheet;
use crate::cluster::client::NamespacedClient;
use crate::ledger::report::{GroupBy, Totals, UsageReport};
use crate::ledger::run::Source;
use crate::model::account::Account;
use crate::model::amount::{Amount, Measure};
use crate::model::calendar::{Window, Zone};
use crate::model::time::Time;
use crate::policy::budget::Budget;
use crate::policy::settings::Settings;
use crate::views::coverage::{Coverage, UnseenSpan};
use crate::views::filter::ViewFilter;
use crate::views::installation;

/// What is shown for a run with no team, user or label. It is not a valid label value.
pub const NO_VALUE: &str = "(none)";

/// The names of the figures in JSON and CSV, in the order of [`exact_figures`].
const FIGURE_NAMES: [&str; 5] =
    ["gpuHours", "cost", "unpricedGPUHours", "estimatedGPUHours", "runningGPUHours"];

/// Which usage to add up, and how to group it.
pub struct UsageQuery<'a> {
    pub by: &'a [GroupBy],
    pub window: Window,
    pub zone: Zone,
    /// Only its namespace and its team are used.
    pub filter: &'a ViewFilter,
    /// If this is set, only what is charged to the budget under these settings counts.
    pub budget: Option<(&'a Arc<Budget>, &'a Settings)>,
}

/// It serialises as the output of `usage -o json`, which must stay stable.
pub struct UsageView {
    pub(in crate::views) report: UsageReport,
    pub currency: String,
    /// When pods were first metered, if they have been.
    pods_metered_since: Option<Time>,
    /// The parts of the report's window for which use may be missing.
    pub unseen: Vec<UnseenSpan>,
}

/// The figures of one group, rounded for people.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RoundedUsage {
    /// The group's value for each thing that it is grouped by. The total has none.
    pub key: Vec<Option<String>>,
    pub gpu_hours: String,
    pub cost: String,
    pub runs: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct UsageJson<'a> {
    currency: &'a str,
    from: Time,
    pods_metered_since: Option<Time>,
    rows: Vec<GroupJson>,
    to: Time,
    total: GroupJson,
    unseen: &'a [UnseenSpan],
}

/// The member names depend on what the report is grouped by.
type GroupJson = BTreeMap<String, serde_json::Value>;

impl UsageView {
    pub async fn read(
        cluster: &NamespacedClient,
        query: &UsageQuery<'_>,
        now: Time,
    ) -> anyhow::Result<Self> {
        let is_counted = |account: &Account, source: Source| {
            query.budget.is_none_or(|(budget, settings)| {
                budget.covers(account) && source.fills_limits(settings)
            }) && query
                .filter
                .includes_owner(&account.consumer.namespace, account.consumer.team.as_deref())
        };
        installation::read_journal(cluster, async |journal| {
            let mut report = UsageReport::new(query.by.to_vec(), query.window, query.zone.clone());
            report.budget = query.budget.map(|(budget, _)| Arc::clone(budget));
            journal.report(cluster, &mut report, is_counted, now).await?;
            let coverage = Coverage::read(cluster, journal, now).await?;
            Ok(Self {
                report,
                currency: journal.head.currency.clone(),
                pods_metered_since: coverage.since,
                unseen: coverage.unseen(query.window, now),
            })
        })
        .await
    }

    pub fn groups(&self) -> Vec<RoundedUsage> {
        self.report.lines.iter().map(|(key, totals)| rounded(key.clone(), totals)).collect()
    }

    pub fn total(&self) -> RoundedUsage {
        rounded(Vec::new(), &self.report.total)
    }

    /// Sentences about the parts of the total that are provisional or have no price.
    pub fn caveats(&self) -> Vec<String> {
        let total = &self.report.total;
        let parts = [
            (total.running, "belong to runs that have not ended"),
            (total.unpriced, "have no price, and add no cost"),
            (total.estimated, "are estimated, because gpugate did not see their start or end"),
        ];
        let present = parts.into_iter().filter(|(amount, _)| *amount != Amount::ZERO);
        present
            .map(|(amount, what)| format!("{} GPU-hours {what}.", Measure::Hours.show(amount)))
            .collect()
    }

    /// Sentences that say when metering began, and for which times use may be missing.
    pub fn coverage(&self) -> Vec<String> {
        let began = match self.pods_metered_since {
            Some(time) => format!("Metering of pods began at {time}."),
            None => "Pods have not been metered yet; `gpugate doctor` says why.".to_owned(),
        };
        [began].into_iter().chain(self.unseen.iter().map(UnseenSpan::sentence)).collect()
    }

    /// The labels that it is grouped by although no run has them.
    pub fn unrecorded_labels(&self) -> Vec<&GroupBy> {
        let lines = &self.report.lines;
        let is_unrecorded = |(index, by): &(usize, &GroupBy)| {
            matches!(by, GroupBy::Label(_))
                && !lines.is_empty()
                && lines.keys().all(|key| key.get(*index) == Some(&None))
        };
        self.report.by.iter().enumerate().filter(is_unrecorded).map(|(_, by)| by).collect()
    }

    pub fn to_csv(&self) -> anyhow::Result<String> {
        let mut header: Vec<String> = self.report.by.iter().map(GroupBy::to_string).collect();
        header.extend(FIGURE_NAMES.into_iter().chain(["runs", "currency"]).map(str::to_owned));
        let records = self.report.lines.iter().map(|(key, totals)| {
            let names =
                key.iter().map(|value| spreadsheet::escape(value.as_deref().unwrap_or(NO_VALUE)));
            names
                .chain(exact_figures(totals))
                .chain([totals.runs.to_string(), self.currency.clone()])
                .collect()
        });
        spreadsheet::to_csv(header, records)
    }

    fn group_json(&self, key: &[Option<String>], totals: &Totals) -> GroupJson {
        let mut group = GroupJson::from([("runs".to_owned(), totals.runs.into())]);
        for (by, value) in self.report.by.iter().zip(key) {
            group.insert(by.to_string(), value.clone().into());
        }
        for (name, figure) in FIGURE_NAMES.into_iter().zip(exact_figures(totals)) {
            group.insert(name.to_owned(), figure.into());
        }
        group
    }
}

impl Serialize for UsageView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let report = &self.report;
        let json = UsageJson {
            currency: &self.currency,
            from: report.window.start,
            pods_metered_since: self.pods_metered_since,
            unseen: &self.unseen,
            rows: report.lines.iter().map(|(key, totals)| self.group_json(key, totals)).collect(),
            to: report.window.end,
            total: self.group_json(&[], &report.total),
        };
        json.serialize(serializer)
    }
}

fn rounded(key: Vec<Option<String>>, totals: &Totals) -> RoundedUsage {
    RoundedUsage {
        key,
        gpu_hours: Measure::Hours.show(totals.amount),
        cost: Measure::Cost.show(totals.amount),
        runs: totals.runs,
    }
}

/// The figures with enough decimals that a reader can add them up again.
fn exact_figures(totals: &Totals) -> [String; 5] {
    let hours = |amount| Measure::Hours.precise(amount);
    [
        hours(totals.amount),
        Measure::Cost.precise(totals.amount),
        hours(totals.unpriced),
        hours(totals.estimated),
        hours(totals.running),
    ]
}
