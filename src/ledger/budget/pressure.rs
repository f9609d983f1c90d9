//! How one budget stood for one Workload. The journal keeps this with the decision.

use serde::{Deserialize, Serialize};

use crate::ledger::note::Figures;
use crate::model::prose::quoted;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::finding::Code;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pressure {
    pub budget: String,
    pub on_exhausted: OnExhausted,
    pub fit: Fit,
    /// Of the period that is short, else of this one. `used` is what is spent and reserved.
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fit {
    Fits,
    Short,
    /// It would fit, but work ahead of it waits for the same budget.
    Behind,
    /// More than this period's whole limit. Only a carry-over could make room.
    Oversize,
    /// More than any period could have.
    Never,
    Unpriced,
    /// It is running, and the budget has nothing left.
    Spent,
}

impl Pressure {
    /// Whether it keeps later work off the budget. What may never fit must not stop the line.
    pub fn keeps_place(&self) -> bool {
        self.on_exhausted != OnExhausted::Warn && matches!(self.fit, Fit::Short | Fit::Behind)
    }

    /// None if it fits.
    pub fn complaint(&self) -> Option<(Code, String)> {
        let Figures { used, asked, limit, unit, resets_at } = &self.figures;
        let budget = format!("GPU budget {}", quoted(&self.budget));
        let resets = resets_at.map(|time| format!(" It resets at {time}.")).unwrap_or_default();
        let figures = format!("used {used}, asked {asked}, limit {limit} {unit}.{resets}");
        Some(match self.fit {
            Fit::Fits => return None,
            Fit::Short | Fit::Oversize => {
                (Code::BudgetExhausted, format!("{budget} has no room for this: {figures}"))
            }
            Fit::Behind => {
                (Code::BudgetExhausted, format!("work ahead of this waits for {budget}: {figures}"))
            }
            Fit::Spent => (
                Code::BudgetExhausted,
                format!(
                    "{budget} is spent, and stops running work: used {used}, limit {limit} {unit}.{resets}"
                ),
            ),
            Fit::Never => (
                Code::OverBudget,
                format!(
                    "this would use {asked} {unit} in one period, and all of {budget} is {limit}."
                ),
            ),
            Fit::Unpriced => (
                Code::Undecidable,
                format!("{budget} limits cost, and these GPUs have no valid price."),
            ),
        })
    }
}
