//! The desk against a cluster in memory, where time is ours to move.

mod budgets;
mod simulation;
pub mod world;
