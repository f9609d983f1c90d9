//! The reconciler against a cluster in memory, whose clock the tests move.

mod answers;
mod budgets;
mod caps;
pub mod fake_cluster;
pub mod fake_pods;
mod pod_simulation;
mod pods;
mod services;
mod simulation;
