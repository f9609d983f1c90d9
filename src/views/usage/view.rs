//! A usage report, and its forms as JSON, as CSV and as a table for people.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::spreadsheet;
use crate::archive::{Archive, ArchivedJournal};
use crate::cluster::client::NamespacedClient;
use crate::journal::JournalError;
use crate::journal::reader::Journal;
use crate::journal::store::BlobStore;
use crate::ledger::report::{GroupBy, Totals, UsageReport};
use crate::ledger::run::Source;
use crate::model::account::{Account, Consumer};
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

/// One adjustment, with what it adds to this report.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReportedAdjustment {
    pub name: String,
    /// `refund`, `reprice` or `charge`.
    pub change: &'static str,
    pub author: String,
    pub reason: String,
    pub applied_at: Time,
    gpu_hours: String,
    cost: String,
    #[serde(skip)]
    pub with_units: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct UsageJson<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    adjustments: Vec<ReportedAdjustment>,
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

impl UsageQuery<'_> {
    async fn report(
        &self,
        journal: &Journal,
        store: &impl BlobStore,
        now: Time,
    ) -> Result<UsageReport, JournalError> {
        let is_counted = |account: &Account, _: &str, source: Source| {
            let Consumer { namespace, team, .. } = &account.consumer;
            self.budget
                .is_none_or(|(it, settings)| it.covers(account) && source.fills_limits(settings))
                && self.filter.includes_owner(namespace, team.as_deref())
        };
        let mut report = UsageReport::new(self.by.to_vec(), self.window, self.zone.clone());
        report.budget = self.budget.map(|(budget, _)| Arc::clone(budget));
        journal.report(store, &mut report, is_counted, now).await?;
        Ok(report)
    }
}

impl UsageView {
    pub async fn read(
        cluster: &NamespacedClient,
        query: &UsageQuery<'_>,
        now: Time,
    ) -> anyhow::Result<Self> {
        installation::read_journal(cluster, async |journal| {
            let report = query.report(journal, cluster, now).await?;
            Ok(Self::new(report, journal, &Coverage::read(cluster, journal, now).await?, now))
        })
        .await
    }

    /// Work that was running at the archive's last run counts up to then.
    pub async fn from_archive(
        archive: Archive,
        query: &UsageQuery<'_>,
        now: Time,
    ) -> anyhow::Result<Self> {
        let archived = archive.into_journal().await?;
        let ArchivedJournal { journal, parts, metered_until } = &archived;
        let report = query.report(journal, parts, *metered_until).await?;
        Ok(Self::new(report, journal, &Coverage::of_archive(&archived), now))
    }

    fn new(report: UsageReport, journal: &Journal, coverage: &Coverage, now: Time) -> Self {
        Self {
            currency: journal.head.currency.clone(),
            pods_metered_since: coverage.since,
            unseen: coverage.unseen(report.window, now),
            report,
        }
    }

    /// The adjustments that are in the report, oldest first.
    pub fn adjustments(&self) -> Vec<ReportedAdjustment> {
        let mut all: Vec<_> = self.report.adjustments.values().collect();
        all.sort_by_key(|(adjustment, _)| adjustment.applied_at);
        let reported = all.into_iter().map(|(adjustment, amount)| ReportedAdjustment {
            name: adjustment.name.clone(),
            change: adjustment.change.name(),
            author: adjustment.author.clone(),
            reason: adjustment.reason.clone(),
            applied_at: adjustment.applied_at,
            gpu_hours: amount.precise(Measure::Hours),
            cost: amount.precise(Measure::Cost),
            with_units: amount.with_units(&self.currency),
        });
        reported.collect()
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
        let unpriced = if self.report.adjustments.is_empty() {
            "have no price, and add no cost"
        } else {
            "were metered with no price, and add no cost unless they have been repriced"
        };
        let parts = [
            (total.running, "belong to runs that have not ended"),
            (total.unpriced, unpriced),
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
            adjustments: self.adjustments(),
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
        gpu_hours: totals.net().show(Measure::Hours),
        cost: totals.net().show(Measure::Cost),
        runs: totals.runs,
    }
}

/// The figures with enough decimals that a reader can add them up again.
fn exact_figures(totals: &Totals) -> [String; 5] {
    let hours = |amount| Measure::Hours.precise(amount);
    [
        totals.net().precise(Measure::Hours),
        totals.net().precise(Measure::Cost),
        hours(totals.unpriced),
        hours(totals.estimated),
        hours(totals.running),
    ]
}
