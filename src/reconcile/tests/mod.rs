//! The reconciler against a cluster in memory, whose clock the tests move.

mod answers;
mod budgets;
pub mod fake_cluster;
mod simulation;
