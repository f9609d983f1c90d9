//! The Prometheus metrics. No label takes a value that a tenant can choose, so a tenant cannot create
//! series.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::model::balance::Balance;
use crate::model::gpus::Gpus;
use crate::model::time::Time;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type Gauges = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

type Counters = Family<Vec<(&'static str, String)>, Counter>;

/// One webhook's series. They are looked up once, because a lookup takes a lock.
pub struct ReviewMetrics {
    allowed: Counter,
    refused: Counter,
    /// Reviews that were refused because gpugate could not decide.
    failed: Counter,
    duration: Histogram,
}

impl ReviewMetrics {
    /// Counts one review. `refusal` is the response's status code, or None if it was allowed.
    pub fn count(&self, refusal: Option<u16>, took: Duration) {
        let outcome = match refusal {
            None => &self.allowed,
            Some(403) => &self.refused,
            Some(_) => &self.failed,
        };
        outcome.inc();
        self.duration.observe(took.as_secs_f64());
    }
}

/// Every metric of the process. `Metrics::new` has the name and the meaning of each.
pub struct Metrics {
    registry: Registry,
    pub mutations: ReviewMetrics,
    pub validations: ReviewMetrics,
    pub findings: Counters,
    pub decisions: Counters,
    pub watch_failures: Counters,
    pub journal_failures: Counter,
    pub unreadable_pods: Counter,
    pub leader: Gauge,
    pub deciding: Gauge,
    pub metering_pods: Gauge,
    pub held: Gauge,
    pub longest_unanswered: Gauge,
    pub journal_bytes: Gauge,
    pub journal_overdue_bytes: Gauge,
    pub malformed: Gauge,
    pub unreadable_prices: Gauge,
    pub certificate_expiry: Gauge,
    pub certificate_failing: Gauge,
    gpus_in_use: Gauges,
    last_archived: Gauges,
    budget_info: Gauges,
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
        let counts: Counters = add(r, "reviews", "Admission reviews, by webhook and outcome");
        let durations =
            Family::<[(&str, &str); 1], Histogram, fn() -> Histogram>::new_with_constructor(|| {
                Histogram::new([0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0])
            });
        r.register("review_duration_seconds", "How long reviews took", durations.clone());
        let reviews = |webhook: &'static str| {
            let [allowed, refused, failed] = ["allowed", "refused", "failed"].map(|outcome| {
                counts.get_or_create_owned(&vec![
                    ("webhook", webhook.into()),
                    ("outcome", outcome.into()),
                ])
            });
            let duration = durations.get_or_create_owned(&[("webhook", webhook)]);
            ReviewMetrics { allowed, refused, failed, duration }
        };
        Self {
            mutations: reviews("mutate"),
            validations: reviews("validate"),
            findings: add(
                r,
                "findings",
                "What the validating webhook found, by policy, code, action and house rule",
            ),
            decisions: add(
                r,
                "decisions",
                "The AdmissionCheck's decisions, by outcome, code and house rule",
            ),
            watch_failures: add(r, "watch_failures", "Failed lists and watches, by resource"),
            journal_failures: add(
                r,
                "journal_failures",
                "Times that the journal could not be read or written",
            ),
            unreadable_pods: add(
                r,
                "unreadable_pods",
                "Versions of pods that could not be read, and so were not metered",
            ),
            leader: add(r, "leader", "1 on the replica that holds the lease"),
            deciding: add(
                r,
                "deciding",
                "1 on the leader once it has read the journal, the Workloads and the pods",
            ),
            metering_pods: add(
                r,
                "metering_pods",
                "1 on the leader while it follows the cluster's pods",
            ),
            longest_unanswered: add(
                r,
                "longest_unanswered_seconds",
                "How long the Workload that has waited longest for gpugate's answer has waited",
            ),
            gpus_in_use: add(
                r,
                "gpus_in_use",
                "GPUs in use, by source: queued, lingering or unqueued",
            ),
            held: add(r, "held_workloads", "Workloads that gpugate holds"),
            journal_bytes: add(r, "journal_bytes", "The journal's size in ConfigMaps"),
            journal_overdue_bytes: add(
                r,
                "journal_overdue_bytes",
                "Evidence that is past its retention, and is kept until it has been archived",
            ),
            last_archived: add(
                r,
                "archive_last_run_timestamp_seconds",
                "When gpugate archive last finished, or 0. Absent if there is no archive",
            ),
            malformed: add(r, "malformed_objects", "Policies and budgets that cannot be applied"),
            unreadable_prices: add(
                r,
                "unreadable_prices",
                "Flavors and priority classes whose price or factor cannot be read",
            ),
            certificate_expiry: add(
                r,
                "certificate_expiry_timestamp_seconds",
                "When the served certificate or its CA expires",
            ),
            certificate_failing: add(
                r,
                "certificate_renewal_failing",
                "1 while a new certificate cannot be read, issued or made trusted",
            ),
            budget_info: add(r, "budget_info", "1 for each budget, with its team if it has one"),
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

    /// All metrics in the OpenMetrics text format.
    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }

    pub fn set_gpus_in_use(&self, by_source: impl IntoIterator<Item = (&'static str, Gpus)>) {
        for (source, gpus) in by_source {
            let labels = vec![("source", source.to_owned())];
            self.gpus_in_use.get_or_create(&labels).set(gpus.approximately());
        }
    }

    /// `time` is None if there is no archive.
    pub fn set_last_archived(&self, time: Option<Time>) {
        match time {
            Some(time) => {
                self.last_archived.get_or_create(&Vec::new()).set(time.0 as f64);
            }
            None => self.last_archived.clear(),
        }
    }

    /// Replaces all budget series, so that a deleted budget disappears from the metrics. Each
    /// budget is given by its name and its team.
    pub fn set_budgets<'a>(
        &self,
        balances: impl Iterator<Item = (&'a str, Option<&'a str>, &'a Balance)>,
    ) {
        self.clear_budgets();
        for (name, team, balance) in balances {
            let labels = vec![("budget", name.to_owned())];
            let team = team.map(|team| ("team", team.to_owned()));
            self.budget_info.get_or_create(&labels.iter().cloned().chain(team).collect()).set(1.0);
            self.budget_held.get_or_create(&labels).set(balance.held.into());
            self.budget_threshold
                .get_or_create(&labels)
                .set(balance.threshold_reached.unwrap_or(0).into());
            if let Some(time) = balance.projected_exhaustion {
                self.budget_runs_out.get_or_create(&labels).set(time.0 as f64);
            }
            for measure in &balance.measures {
                let labels =
                    [labels.clone(), vec![("unit", measure.unit(&balance.currency).to_owned())]]
                        .concat();
                for (gauges, amount) in [
                    (&self.budget_limit, balance.limit),
                    (&self.budget_spent, balance.spent),
                    (&self.budget_reserved, balance.reserved),
                ] {
                    gauges.get_or_create(&labels).set(measure.approximately(amount));
                }
            }
        }
    }

    /// Resets the metrics that only the leader reports, so that a sum over replicas counts them once.
    pub fn step_down(&self) {
        for gauge in [
            &self.leader,
            &self.deciding,
            &self.metering_pods,
            &self.held,
            &self.longest_unanswered,
            &self.journal_bytes,
            &self.journal_overdue_bytes,
            &self.malformed,
            &self.unreadable_prices,
        ] {
            gauge.set(0);
        }
        self.gpus_in_use.clear();
        self.last_archived.clear();
        self.clear_budgets();
    }

    fn clear_budgets(&self) {
        for family in [
            &self.budget_info,
            &self.budget_limit,
            &self.budget_spent,
            &self.budget_reserved,
            &self.budget_held,
            &self.budget_threshold,
            &self.budget_runs_out,
        ] {
            family.clear();
        }
    }
}
