//! The record of GPU use: which runs are open, and what the ended ones used.
//!
//! [`meter`] turns what a Workload shows into [`event`]s, and [`state`] applies them. The journal
//! stores the same events, so a new leader arrives at the same state. [`report`] adds up the usage.
//! [`pod_use`] is the part for GPUs that pods hold beyond their runs.
//! [`adjustments`] are finance's corrections, and [`adjusting`] decides on new ones.
//! The ledger knows nothing of limits or decisions, and does no I/O.

pub mod adjusting;
pub mod adjustments;
pub mod event;
pub mod grants;
mod group_by;
pub mod meter;
pub mod pod_use;
pub mod report;
pub mod run;
pub mod services;
pub mod state;
#[cfg(test)]
pub mod tests;
pub mod unknown;
