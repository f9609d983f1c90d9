//! The reconciler against a cluster in memory, whose clock the tests move.

mod adjustment_properties;
mod adjustments;
mod allowances;
mod answers;
mod backfill;
mod backfill_benchmarks;
mod budgets;
mod capacity;
mod caps;
mod config_changes;
pub mod fake_cluster;
pub mod fake_pods;
mod house_rules;
mod pod_simulation;
mod pods;
mod priority;
mod services;
mod simulation;
mod slow_planner;
