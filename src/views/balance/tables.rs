//! An allowance's parts as tables. The command and the console show the same ones.

use std::fmt;

use super::BalanceView;
use crate::allowance::status::{BudgetAmounts, BudgetBalance, Ceilings};
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::prose::joined;
use crate::policy::caps::OTHERS;
use crate::views::job_ref::JobRef;

/// What a cell with no value shows.
const NONE: &str = "-";

pub struct Table {
    pub title: &'static str,
    /// Each column's name, and whether it holds numbers.
    pub columns: Vec<(String, bool)>,
    pub rows: Vec<Vec<Cell>>,
    /// What to say if there are no rows.
    pub if_empty: &'static str,
}

/// Its parts are separated by commas.
pub struct Cell(pub Vec<Part>);

pub enum Part {
    Text(String),
    /// The text that stands for an object.
    Object(String, ObjectRef),
    Job(JobRef),
}

impl Cell {
    fn object(text: &str, object: ObjectRef) -> Self {
        Self(vec![Part::Object(text.to_owned(), object)])
    }

    fn named(kind: ObjectKind, names: &[String]) -> Self {
        let parts = names.iter().map(|name| Part::Object(name.clone(), kind.named(name)));
        if names.is_empty() { NONE.to_owned().into() } else { Self(parts.collect()) }
    }

    fn names(&self, wanted: &ObjectRef) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Object(_, object) if object == wanted))
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self(vec![Part::Text(text)])
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |part: &Part| match part {
            Part::Text(text) | Part::Object(text, _) => text.clone(),
            Part::Job(job) => format!("{}/{}", job.kind, job.name),
        };
        f.write_str(&self.0.iter().map(text).collect::<Vec<_>>().join(", "))
    }
}

/// Returns a row of `first` and then some cells of plain text.
fn row(first: impl IntoIterator<Item = Cell>, rest: impl IntoIterator<Item = String>) -> Vec<Cell> {
    first.into_iter().chain(rest.into_iter().map(Cell::from)).collect()
}

impl BalanceView {
    /// Returns the rows that name the object, in the tables that have any.
    pub fn tables_about(&self, object: &ObjectRef) -> Vec<Table> {
        let mut tables = Vec::from(self.tables());
        for table in &mut tables {
            table.rows.retain(|row| row.iter().any(|cell| cell.names(object)));
        }
        tables.retain(|table| !table.rows.is_empty());
        tables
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
                let name = Cell::object(&budget.name, ObjectKind::Budget.named(&budget.name));
                row(
                    [name, unit.to_owned().into()],
                    figures.map(or_none).into_iter().chain([describe(budget)]),
                )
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
            let object =
                ObjectKind::Cap.named(&format!("{}/{}/{}", cap.policy, cap.scope, cap.name));
            let mut cells =
                row([Cell::object(&whose, object)], [cap.limit.clone(), in_use, remaining]);
            cells.push(Cell::object(&cap.policy, ObjectKind::Policy.named(&cap.policy)));
            cells
        });
        let columns = ["Cap", "#GPUs", "#In use", "#Remaining", "Policy"];
        Table::new("Caps", &columns, rows, "No cap covers this namespace.")
    }

    fn spending(&self) -> Table {
        let months = [&self.allowance.this_month, &self.allowance.last_month].into_iter();
        let rows =
            months.map(|it| row([], [it.month.clone(), it.gpu_hours.clone(), it.cost.clone()]));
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
            let job = Cell(vec![Part::Job(JobRef::parse(&format!(
                "{}/{}",
                self.namespace, run.workload
            )))]);
            let flavors = Cell::named(ObjectKind::ResourceFlavor, &run.flavors);
            row([job, flavors], [run.start.to_string(), length, hours, cost, note])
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
            let name = Cell::object(&flavor.name, ObjectKind::ResourceFlavor.named(&flavor.name));
            row([name], [model, price, list(&flavor.resources), list(&selector)])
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
            let name =
                Cell::object(&queue.name, ObjectRef::local_queue(&self.namespace, &queue.name));
            let flavors = Cell::named(ObjectKind::ResourceFlavor, &queue.flavors);
            row([name, flavors], [notes.collect::<Vec<_>>().join("; ")])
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
            row(
                [],
                [class.name.clone(), class.kind.clone(), or_none(class.price_factor.clone()), note],
            )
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
            rules.into_iter().filter_map(|(rule, value)| Some(row([], [rule.to_owned(), value?])));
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
        rows: impl Iterator<Item = Vec<Cell>>,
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
