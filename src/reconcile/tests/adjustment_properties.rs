//! Any order of runs, adjustments and restarts gives the totals of a plain recomputation.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};
use xtask::samples;

use super::adjustments::refund;
use super::fake_cluster::{FakeCluster, Job};
use crate::ledger::adjusting::ClosedTimes;
use crate::limits::budget::all::Refresh;
use crate::model::calendar::Window;
use crate::model::money::Money;
use crate::model::signed_amount::SignedAmount;
use crate::model::time::Time;

/// Time moves in slots of this many seconds. April begins with slot [`APRIL`].
const SLOT: i64 = 600;
const APRIL: i64 = 6;
const START: &str = "2027-03-31T23:00:00Z";
const FLAVORS: [(&str, i128); 2] = [("a100", 2_500_000), ("l4", 700_000)];

#[derive(Clone, Debug)]
enum Step {
    Start {
        flavor: usize,
        gpus: u64,
    },
    Finish(usize),
    Wait(i64),
    Restart,
    /// These are tried in one batch.
    Adjust(Vec<Edit>),
    /// An earlier adjustment is created again.
    Repeat(usize),
}

/// A span is given by how many slots ago it starts and ends.
#[derive(Clone, Debug)]
enum Edit {
    Refund { job: usize, hundredths: i128, from: Option<i64>, to: Option<i64> },
    Reprice { flavor: usize, micros: i128, from: i64, to: Option<i64> },
    Charge { hours: i128, micros: i128, ago: i64 },
}

/// One job's GPUs in one slot.
struct Cell {
    job: usize,
    slot: i64,
    flavor: usize,
    gpus: i128,
    price: i128,
    hundredths_kept: i128,
}

impl Cell {
    fn amount(&self) -> SignedAmount {
        let time = self.gpus * 840 * i128::from(SLOT) * self.hundredths_kept / 10_000;
        SignedAmount { time, cost: time * self.price }
    }
}

/// The books as a clerk would keep them: every cell is edited in place.
#[derive(Default)]
struct Books {
    slot: i64,
    jobs: usize,
    /// The flavor, GPUs and price of each running job.
    running: BTreeMap<usize, (usize, i128, i128)>,
    cells: Vec<Cell>,
    charges: Vec<(i64, SignedAmount)>,
    /// What March's and April's reports show.
    reported: [SignedAmount; 2],
}

fn month_of(slot: i64) -> usize {
    usize::from(slot >= APRIL)
}

fn time_of(slot: i64) -> Time {
    Time(Time::parse(START).unwrap().0 + slot * SLOT)
}

impl Books {
    fn wait(&mut self, slots: i64) {
        for slot in self.slot..self.slot + slots {
            for (&job, &(flavor, gpus, price)) in &self.running {
                let cell = Cell { job, slot, flavor, gpus, price, hundredths_kept: 10_000 };
                self.reported[month_of(slot)] += cell.amount();
                self.cells.push(cell);
            }
        }
        self.slot += slots;
    }

    /// Returns the spec, and the amount unless the adjustment has to fail.
    fn apply(&mut self, edit: &Edit) -> (Value, Option<SignedAmount>) {
        let now = self.slot;
        let time = |ago: Option<i64>| ago.map(|ago| time_of(now - ago));
        let is_within = |slot, from: Option<i64>, to: Option<i64>| {
            from.is_none_or(|ago| slot >= now - ago) && to.is_none_or(|ago| slot < now - ago)
        };
        match *edit {
            Edit::Refund { job, hundredths, from, to } => {
                let job = job % self.jobs.max(1);
                let amount = self.edit_cells(
                    |cell| cell.job == job && is_within(cell.slot, from, to),
                    |cell| cell.hundredths_kept = (cell.hundredths_kept - hundredths).max(0),
                );
                let more = json!({"percent": hundredths as f64 / 100.0, "from": time(from), "to": time(to)});
                (refund(&format!("job-{job}"), more), amount.filter(|it| *it != SignedAmount::ZERO))
            }
            Edit::Reprice { flavor, micros, from, to } => {
                let mut amount = self.edit_cells(
                    |cell| cell.flavor == flavor && is_within(cell.slot, Some(from), to),
                    |cell| cell.price = micros,
                );
                for (_, _, price) in
                    self.running.values_mut().filter(|it| it.0 == flavor && to.is_none())
                {
                    *price = micros;
                    amount.get_or_insert_default();
                }
                let (flavor, price) = (FLAVORS[flavor].0, Money(micros as u64).to_string());
                (
                    json!({"reprice": {"flavor": flavor, "price": price, "from": time(Some(from)), "to": time(to)}}),
                    amount,
                )
            }
            Edit::Charge { hours, micros, ago } => {
                let amount = SignedAmount { time: hours * 840 * 3600, cost: micros * 840 * 3600 };
                self.charges.push((now - ago, amount));
                self.reported[month_of(now - ago)] += amount;
                let cost = format!(
                    "{}{}",
                    if micros < 0 { "-" } else { "" },
                    Money(micros.unsigned_abs() as u64)
                );
                (
                    json!({"charge": {"team": "vision", "gpuHours": hours as i64, "cost": cost, "at": time(Some(ago))}}),
                    Some(amount),
                )
            }
        }
    }

    /// Returns by how much the edit changes the cells, or None if there are none.
    fn edit_cells(
        &mut self,
        is_meant: impl Fn(&Cell) -> bool,
        edit: impl Fn(&mut Cell),
    ) -> Option<SignedAmount> {
        let mut change = None;
        for cell in self.cells.iter_mut().filter(|cell| is_meant(cell)) {
            let before = cell.amount();
            edit(cell);
            *change.get_or_insert_default() += cell.amount() - before;
        }
        self.reported[month_of(self.slot)] += change.unwrap_or_default();
        change
    }

    /// Returns what the present month's budget has spent.
    fn spent(&self) -> SignedAmount {
        let cells = self.cells.iter().map(|cell| (cell.slot, cell.amount()));
        let all = cells.chain(self.charges.iter().copied());
        all.filter(|(slot, _)| month_of(*slot) == month_of(self.slot))
            .fold(SignedAmount::ZERO, |sum, it| sum + it.1)
    }
}

fn edit() -> impl Strategy<Value = Edit> {
    let (from, to) = (4..12_i64, || proptest::option::of(0..4_i64));
    let shares = proptest::sample::select(&[10_000_i128, 6000, 3335, 5][..]);
    prop_oneof![
        3 => (0..8_usize, shares, proptest::option::of(from.clone()), to())
            .prop_map(|(job, hundredths, from, to)| Edit::Refund { job, hundredths, from, to }),
        3 => (0..2_usize, 0..9_000_000_i128, from, to())
            .prop_map(|(flavor, micros, from, to)| Edit::Reprice { flavor, micros, from, to }),
        1 => (prop_oneof![-9..0_i128, 1..9_i128], -9_000_000..9_000_000_i128, 0..9_i64)
            .prop_map(|(hours, micros, ago)| Edit::Charge { hours, micros, ago }),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (0..2_usize, 1..9_u64).prop_map(|(flavor, gpus)| Step::Start { flavor, gpus }),
        2 => (0..8_usize).prop_map(Step::Finish),
        3 => (1..4_i64).prop_map(Step::Wait),
        1 => Just(Step::Restart),
        3 => proptest::collection::vec(edit(), 1..4).prop_map(Step::Adjust),
        1 => (0..8_usize).prop_map(Step::Repeat),
    ]
}

fn play(steps: &[Step]) {
    let budget = samples::budget("b", &json!({"gpuHours": 1e6, "cost": "1000000"}));
    let (mut cluster, mut books) = (FakeCluster::new(START, &[budget]), Books::default());
    let mut applied: Vec<(String, Value, SignedAmount)> = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        match step {
            Step::Start { flavor, gpus } => {
                let (name, (flavor_name, price)) =
                    (format!("job-{}", books.jobs), FLAVORS[*flavor]);
                assert_eq!(
                    cluster.ask(&Job { name: &name, flavor: flavor_name, gpus: *gpus, ..Job::ANY }),
                    "ALLOW"
                );
                books.running.insert(books.jobs, (*flavor, (*gpus).into(), price));
                books.jobs += 1;
            }
            Step::Finish(job) => {
                if books.running.remove(job).is_some() {
                    cluster.finish(&format!("job-{job}"), cluster.now);
                }
            }
            Step::Wait(slots) => {
                books.wait(*slots);
                cluster.now = time_of(books.slot);
            }
            Step::Restart => cluster.restart(),
            Step::Adjust(edits) => {
                let names: Vec<String> =
                    (0..edits.len()).map(|it| format!("a-{index}-{it}")).collect();
                let (specs, amounts): (Vec<_>, Vec<_>) =
                    edits.iter().map(|it| books.apply(it)).unzip();
                let all: Vec<(&str, Value)> = names.iter().map(|it| &**it).zip(specs).collect();
                let mut outcomes = Vec::new();
                while outcomes.len() < all.len() {
                    outcomes.extend(
                        cluster.adjust_all(&all[outcomes.len()..], &ClosedTimes::default()),
                    );
                }
                let got: Vec<_> =
                    outcomes.iter().map(|it| Some(it.as_ref().ok()?.amount)).collect();
                assert_eq!(got, amounts, "{outcomes:?}");
                let with_amounts = all.into_iter().zip(amounts);
                applied.extend(
                    with_amounts
                        .filter_map(|((name, spec), it)| Some((name.to_owned(), spec, it?))),
                );
            }
            Step::Repeat(which) => {
                if let Some((name, spec, amount)) = applied.get(*which) {
                    assert_eq!(cluster.adjust(name, spec.clone()), amount.with_units("USD"));
                }
            }
        }
        cluster.settle();
        let months = [(Time(0), time_of(APRIL)), (time_of(APRIL), Time::NEVER)];
        let reported =
            months.map(|(start, end)| cluster.report_on(&[], Window { start, end }).total.net());
        assert_eq!(reported, books.reported);
        let (budget, balance) =
            cluster.reconciler.take_balances(Refresh::All, cluster.now).remove(0);
        // A credit that is larger than the use shows in the limit.
        assert_eq!(
            SignedAmount::from(balance.spent) - (balance.limit - budget.base).into(),
            books.spent()
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, ..crate::testing::seeded() })]

    #[test]
    fn any_order_of_runs_adjustments_and_restarts_gives_the_plain_totals(
        steps in proptest::collection::vec(step(), 1..30),
    ) {
        play(&steps);
    }
}
