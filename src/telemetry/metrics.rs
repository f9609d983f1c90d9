//! What `/metrics` serves. No label takes a value that a tenant can choose.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use crate::model::amount::Measure;
use crate::policy::budget::balance::Balance;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type Gauges = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

pub struct Metrics {
    registry: Registry,
    budget_limit: Gauges,
    budget_spent: Gauges,
    budget_reserved: Gauges,
    budget_held: Gauges,
    budget_threshold: Gauges,
    budget_runs_out: Gauges,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("gpugate");
        let r = &mut registry;
        Self {
            budget_limit: add(r, "budget_limit", "This period's limit, with carry-over and grants"),
            budget_spent: add(r, "budget_spent", "What has been used in this period"),
            budget_reserved: add(
                r,
                "budget_reserved",
                "What admitted work may still use in this period",
            ),
            budget_held: add(r, "budget_held_workloads", "Workloads that wait for the budget"),
            budget_threshold: add(
                r,
                "budget_threshold_reached_percent",
                "The highest warning threshold reached, or 0",
            ),
            budget_runs_out: add(
                r,
                "budget_projected_exhaustion_timestamp_seconds",
                "When it runs out at this pace, if before it resets",
            ),
            registry,
        }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }

    /// In place of those shown before.
    pub fn show_budgets<'a>(
        &self,
        balances: impl Iterator<Item = (&'a str, &'a Balance)>,
        currency: &str,
    ) {
        self.forget_budgets();
        for (name, balance) in balances {
            let labels = vec![("budget", name.to_owned())];
            self.budget_held.get_or_create(&labels).set(balance.held.into());
            self.budget_threshold
                .get_or_create(&labels)
                .set(balance.threshold_reached.unwrap_or(0).into());
            if let Some(time) = balance.projected_exhaustion {
                self.budget_runs_out.get_or_create(&labels).set(time.0 as f64);
            }
            for measure in [Measure::Hours, Measure::Cost] {
                let Some(figures) = balance.figures(measure) else { continue };
                let labels =
                    [labels.clone(), vec![("unit", measure.unit(currency).to_owned())]].concat();
                for (gauges, amount) in [
                    (&self.budget_limit, &figures.limit),
                    (&self.budget_spent, &figures.spent),
                    (&self.budget_reserved, &figures.reserved),
                ] {
                    gauges.get_or_create(&labels).set(amount.parse().unwrap_or(f64::NAN));
                }
            }
        }
    }

    /// Only the leader knows these, and two replicas' figures must not be added up.
    pub fn step_down(&self) {
        self.forget_budgets();
    }

    fn forget_budgets(&self) {
        let Self { budget_limit, budget_spent, budget_reserved, .. } = self;
        let others = [&self.budget_held, &self.budget_threshold, &self.budget_runs_out];
        [budget_limit, budget_spent, budget_reserved]
            .into_iter()
            .chain(others)
            .for_each(Family::clear);
    }
}
