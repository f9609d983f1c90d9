//! The desk against a cluster in memory, where time is ours to move.

mod answers;
mod budgets;
mod simulation;
pub mod world;
