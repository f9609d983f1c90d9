//! One namespace's GPUAllowance, with its parts as tables for people.

use serde::{Deserialize, Serialize};

use super::listing::{Unavailable, distinct};
use crate::allowance::NAME;
use crate::allowance::status::{Allowance, BudgetAmounts, BudgetBalance, Ceilings};
use crate::api::ALLOWANCES;
use crate::cluster::client::Client;
use crate::model::facts::FactKind;
use crate::model::prose::{joined, quoted};
use crate::model::time::Time;
use crate::policy::caps::OTHERS;

/// What a cell with no value shows.
const NONE: &str = "-";

/// The JSON form is the output of `balance -o json`, and must stay stable.
#[derive(Serialize)]
pub struct BalanceView {
    pub namespace: String,
    #[serde(flatten)]
    pub allowance: Allowance,
}

/// One part of the view. The command and the console show the same ones.
pub struct Table {
    pub title: &'static str,
    /// Each column's name, and whether it holds numbers.
    pub columns: Vec<(String, bool)>,
    pub rows: Vec<Vec<String>>,
    /// What to say if there are no rows.
    pub if_empty: &'static str,
}

impl BalanceView {
    pub async fn read(client: &Client, namespace: &str) -> Result<Self, Unavailable> {
        let name = quoted(namespace);
        let stored = match client.get(ALLOWANCES, &format!("{namespace}/{NAME}")).await {
            Err(error) if error.has_code(403) => {
                return Err(Unavailable::Forbidden(format!(
                    "the GPUAllowance of namespace {name}"
                )));
            }
            stored => stored.map_err(|error| Unavailable::Unreachable(error.to_string()))?,
        };
        match stored.and_then(|stored| Allowance::deserialize(stored.get("status")?).ok()) {
            Some(allowance) => Ok(Self { namespace: namespace.to_owned(), allowance }),
            None => Err(Unavailable::Empty(format!(
                "Namespace {name} has no GPUAllowance. gpugate writes one in each namespace that has a LocalQueue."
            ))),
        }
    }

    /// Returns the namespaces that have an allowance, if the caller may list them all.
    pub async fn namespaces(client: &Client) -> Vec<String> {
        let queues =
            client.list(FactKind::LocalQueue.into(), None, |_| true).await.unwrap_or_default();
        distinct(queues.iter().filter_map(|queue| queue.pointer("/metadata/namespace")?.as_str()))
    }

    /// A sentence that says how old the figures are.
    pub fn freshness(&self, now: Time) -> String {
        let as_of = self.allowance.as_of.unwrap_or(now);
        format!(
            "As of {as_of}, {} ago. gpugate rewrites this when a figure changes, at most once a minute.",
            now.since(as_of).as_age()
        )
    }

    pub fn tables(&self) -> [Table; 8] {
        [
            self.budgets(),
            self.caps(),
            self.spending(),
            self.runs(),
            self.flavors(),
            self.queues(),
            self.classes(),
            self.rules(),
        ]
    }

    fn budgets(&self) -> Table {
        let rows = self.allowance.budgets.iter().flat_map(|budget| {
            let measures =
                [(&budget.cost, &*self.allowance.currency), (&budget.gpu_hours, "GPU-hours")];
            let mut limited: Vec<_> = measures.into_iter().filter(|(it, _)| it.is_some()).collect();
            if limited.is_empty() {
                limited.push((&None, NONE));
            }
            limited.into_iter().map(move |(amounts, unit)| {
                let BudgetAmounts { limit, spent, reserved, remaining } =
                    amounts.clone().unwrap_or_default();
                let figures = [Some(limit).filter(|it| !it.is_empty()), spent, reserved, remaining];
                let cells = [budget.name.clone(), unit.to_owned()].into_iter();
                cells.chain(figures.map(or_none)).chain([describe(budget)]).collect()
            })
        });
        let columns = ["Budget", "Unit", "#Limit", "#Spent", "#Reserved", "#Remaining", "Period"];
        Table::new("Budgets", &columns, rows, "No budget covers this namespace.")
    }

    fn caps(&self) -> Table {
        let rows = self.allowance.caps.iter().map(|cap| {
            let whose = match (&*cap.scope, &*cap.name) {
                ("user", OTHERS) => "each user".to_owned(),
                (scope, OTHERS) => format!("all other {scope}s together"),
                (scope, name) => format!("{scope} {name}"),
            };
            let (in_use, remaining) = (or_none(cap.in_use.clone()), or_none(cap.remaining.clone()));
            vec![whose, cap.limit.clone(), in_use, remaining, cap.policy.clone()]
        });
        let columns = ["Cap", "#GPUs", "#In use", "#Remaining", "Policy"];
        Table::new("Caps", &columns, rows, "No cap covers this namespace.")
    }

    fn spending(&self) -> Table {
        let months = [&self.allowance.this_month, &self.allowance.last_month].into_iter();
        let rows = months.map(|it| vec![it.month.clone(), it.gpu_hours.clone(), it.cost.clone()]);
        Table::new(
            "Spending of this namespace",
            &["Month (UTC)", "#GPU-hours", &self.money("Cost")],
            rows,
            "",
        )
    }

    fn runs(&self) -> Table {
        let rows = self.allowance.runs.iter().map(|run| {
            let length =
                run.end.map_or("running".to_owned(), |end| end.since(run.start).to_string());
            let note = if run.adjusted { "adjusted" } else { "" }.to_owned();
            let (hours, cost) = (run.gpu_hours.clone(), run.cost.clone());
            vec![
                run.workload.clone(),
                list(&run.flavors),
                run.start.to_string(),
                length,
                hours,
                cost,
                note,
            ]
        });
        let columns =
            ["Job", "Flavor", "Started", "Ran for", "#GPU-hours", &self.money("Cost"), "Note"];
        Table::new("Latest runs", &columns, rows, "Nothing has run in this month or the last.")
    }

    fn flavors(&self) -> Table {
        let rows = self.allowance.terms.flavors.iter().map(|flavor| {
            let selector: Vec<String> =
                flavor.node_labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let (model, price) = (or_none(flavor.model.clone()), or_none(flavor.price.clone()));
            vec![flavor.name.clone(), model, price, list(&flavor.resources), list(&selector)]
        });
        let columns = ["Flavor", "Model", &self.money("Per GPU-hour"), "Resource", "Node selector"];
        Table::new("Prices", &columns, rows, "No queue here has a GPU flavor that is allowed.")
    }

    fn queues(&self) -> Table {
        let rows = self.allowance.terms.queues.iter().map(|queue| {
            let notes = queue
                .default
                .then(|| "the default".to_owned())
                .into_iter()
                .chain(queue.min_gpus.map(|gpus| format!("for jobs of {gpus} GPUs or more")))
                .chain(queue.problem.clone());
            vec![queue.name.clone(), list(&queue.flavors), notes.collect::<Vec<_>>().join("; ")]
        });
        Table::new(
            "Queues",
            &["Queue", "Flavors", "Note"],
            rows,
            "This namespace has no LocalQueue.",
        )
    }

    fn classes(&self) -> Table {
        let rows = self.allowance.terms.priority_classes.iter().map(|class| {
            let note = if class.best_effort { "best-effort" } else { "" }.to_owned();
            vec![class.name.clone(), class.kind.clone(), or_none(class.price_factor.clone()), note]
        });
        let columns = ["Class", "Kind", "#Price factor", "Note"];
        Table::new("Priority classes", &columns, rows, "There is no class that a job may name.")
    }

    fn rules(&self) -> Table {
        let (terms, currency) = (&self.allowance.terms, &self.allowance.currency);
        let Ceilings { gpus, gpu_hours, cost, run_time } = terms.ceilings.clone();
        let required = terms.required_labels.iter().map(|key| match terms.labels.get(key) {
            Some(value) => format!("{key} (set to {value} for you)"),
            None => key.clone(),
        });
        let required: Vec<String> = required.collect();
        let rules = [
            ("Required labels", (!required.is_empty()).then(|| list(&required))),
            ("Registries", terms.registries.as_deref().map(list)),
            ("GPUs per job", gpus.map(|gpus| format!("at most {gpus}"))),
            ("GPU-hours per job", gpu_hours.map(|hours| format!("at most {hours}"))),
            ("Cost per job", cost.map(|cost| format!("at most {cost} {currency}"))),
            ("Run time", run_time.map(|time| format!("at most {time}"))),
            ("Default run time", terms.default_run_time.clone()),
        ];
        let rows =
            rules.into_iter().filter_map(|(rule, value)| Some(vec![rule.to_owned(), value?]));
        Table::new(
            "Rules for every job",
            &["Rule", "Value"],
            rows,
            "There are none of the common kinds.",
        )
    }

    fn money(&self, column: &str) -> String {
        format!("#{column} ({})", self.allowance.currency)
    }
}

impl Table {
    /// The name of a column of numbers starts with `#`.
    fn new(
        title: &'static str,
        columns: &[&str],
        rows: impl Iterator<Item = Vec<String>>,
        if_empty: &'static str,
    ) -> Self {
        let column = |name: &&str| (name.trim_start_matches('#').to_owned(), name.starts_with('#'));
        Self {
            title,
            columns: columns.iter().map(column).collect(),
            rows: rows.collect(),
            if_empty,
        }
    }
}

/// Says when the budget resets or ends, and what else is special about it.
fn describe(budget: &BudgetBalance) -> String {
    let parts = [
        Some(format!("{:?}", budget.period)),
        budget.resets_at.map(|time| format!("resets {time}")),
        budget.ends_at.map(|time| format!("ends {time}")),
        (!budget.flavors.is_empty())
            .then(|| format!("only for {}", joined(&budget.flavors, "and"))),
        budget.personal.then(|| "personal, so its use is not shown".to_owned()),
        budget.malformed.then(|| "malformed".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn or_none(value: Option<String>) -> String {
    value.unwrap_or(NONE.to_owned())
}

fn list(values: &[String]) -> String {
    if values.is_empty() { NONE.to_owned() } else { values.join(", ") }
}
