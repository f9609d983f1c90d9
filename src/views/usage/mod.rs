//! Who used how much, from the journal.

pub mod focus;
mod sheet;

use serde_json::{Map, Value, json};

use crate::ledger::report::{By, Report, Totals};
use crate::model::amount::Measure;

/// No label's value can be this.
pub const NONE: &str = "(none)";

const FIGURES: [&str; 5] =
    ["gpuHours", "cost", "unpricedGPUHours", "estimatedGPUHours", "runningGPUHours"];

fn figures(totals: &Totals) -> [String; 5] {
    let hours = |amount| Measure::Hours.precise(amount);
    let Totals { amount, unpriced, estimated, running, .. } = *totals;
    [
        hours(amount),
        Measure::Cost.precise(amount),
        hours(unpriced),
        hours(estimated),
        hours(running),
    ]
}

pub fn to_json(report: &Report, currency: &str) -> Value {
    let line = |key: &[Option<String>], totals: &Totals| {
        let names = report.by.iter().map(By::to_string).zip(key.iter().map(|value| json!(value)));
        let figures = FIGURES.map(str::to_owned).into_iter().zip(figures(totals).map(Value::from));
        names.chain(figures).chain([("runs".to_owned(), totals.runs.into())]).collect::<Map<_, _>>()
    };
    json!({
        "from": report.window.start,
        "to": report.window.end,
        "currency": currency,
        "rows": report.lines.iter().map(|(key, totals)| line(key, totals)).collect::<Vec<_>>(),
        "total": line(&[], &report.total),
    })
}

pub fn to_csv(report: &Report, currency: &str) -> anyhow::Result<String> {
    let rest = FIGURES.into_iter().chain(["runs", "currency"]).map(str::to_owned);
    let lines = report.lines.iter().map(|(key, totals)| {
        let names = key.iter().map(|value| sheet::text(value.as_deref().unwrap_or(NONE)));
        names.chain(figures(totals)).chain([totals.runs.to_string(), currency.to_owned()]).collect()
    });
    sheet::to_csv(report.by.iter().map(By::to_string).chain(rest).collect(), lines)
}
