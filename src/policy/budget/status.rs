//! A budget's balance as a GPUBudget's status prints it. The comments on fields are what
//! `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::amount::{Amount, Measure};
use crate::model::balance::Balance;
use crate::model::calendar::Window;
use crate::model::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PrintedBalance {
    /// This period's GPU-hours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_hours: Option<PrintedAmounts>,
    /// This period's money.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<PrintedAmounts>,
    /// The figures with their units, for `kubectl get`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<PrintedAmounts>,
    /// When this period began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub period_start: Option<Time>,
    /// When the budget resets. Absent for period Once, and in the last period before its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub period_end: Option<Time>,
    /// When the budget ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub ends_at: Option<Time>,
    /// When the limit would be spent at this period's average rate, if that is before the budget
    /// resets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub projected_exhaustion: Option<Time>,
    /// How many Workloads wait for this budget.
    pub held: u32,
    /// The highest value of warnAtPercent that the spent and reserved amounts together have
    /// reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold_reached: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PrintedAmounts {
    /// The base limit, with what was carried over and granted.
    pub limit: String,
    /// What has been used so far.
    pub spent: String,
    /// What admitted work may still use in this period.
    pub reserved: String,
    /// What is left for new work.
    pub remaining: String,
}

impl PrintedBalance {
    pub fn of(balance: &Balance) -> Self {
        let in_measure = |measure: Measure| {
            let is_limited = balance.measures.contains(&measure);
            is_limited.then(|| PrintedAmounts::of(balance, |amount| measure.show(amount)))
        };
        Self {
            gpu_hours: in_measure(Measure::Hours),
            cost: in_measure(Measure::Cost),
            summary: Some(PrintedAmounts::of(balance, |amount| balance.with_units(amount))),
            period_start: Some(balance.period.start),
            period_end: balance.resets_at(),
            ends_at: balance.ends_at,
            projected_exhaustion: balance.projected_exhaustion,
            held: balance.held,
            threshold_reached: balance.threshold_reached,
        }
    }

    /// Returns the balance in a GPUBudget's status, or None before the leader has written one. The
    /// amounts are exact to the printed decimals.
    pub fn read(budget: &serde_json::Value) -> Option<Balance> {
        let printed = Self::deserialize(budget.get("status")?).ok()?;
        // The summary of a budget that limits cost ends with the currency.
        let currency = printed.summary.as_ref().and_then(|summary| summary.limit.rsplit_once(' '));
        let start = printed.period_start?;
        let end = printed.period_end.or(printed.ends_at.filter(|end| start < *end));
        let mut balance = Balance {
            measures: Vec::new(),
            currency: currency.map_or("", |(_, currency)| currency).to_owned(),
            period: Window { start, end: end.unwrap_or(Time::NEVER) },
            ends_at: printed.ends_at,
            limit: Amount::ZERO,
            spent: Amount::ZERO,
            reserved: Amount::ZERO,
            remaining: Amount::ZERO,
            projected_exhaustion: printed.projected_exhaustion,
            held: printed.held,
            threshold_reached: printed.threshold_reached,
        };
        for (measure, amounts) in
            [(Measure::Hours, printed.gpu_hours), (Measure::Cost, printed.cost)]
        {
            let Some(amounts) = amounts else { continue };
            balance.measures.push(measure);
            balance.limit += measure.parse(&amounts.limit)?;
            balance.spent += measure.parse(&amounts.spent)?;
            balance.reserved += measure.parse(&amounts.reserved)?;
            balance.remaining += measure.parse(&amounts.remaining)?;
        }
        Some(balance)
    }
}

impl PrintedAmounts {
    fn of(balance: &Balance, print: impl Fn(Amount) -> String) -> Self {
        Self {
            limit: print(balance.limit),
            spent: print(balance.spent),
            reserved: print(balance.reserved),
            remaining: print(balance.remaining),
        }
    }
}
