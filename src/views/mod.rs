//! What the commands and the console show.
//!
//! A view reads the cluster with the caller's own rights and works out every figure and verdict.
//! `cli` prints a view and `console` draws it; neither computes anything.

// The views.
pub mod audit;
pub mod balance;
pub mod budgets;
pub mod capacity;
pub mod check;
pub mod decisions;
pub mod doctor;
pub mod job;
pub mod object;
pub mod policies;
pub mod policy_test;
pub mod queue_map;
pub mod queues;
pub mod timeline;
pub mod usage;
pub mod why;
pub mod workloads;

// What they share.
pub mod cache;
pub mod coverage;
pub mod filter;
mod flavor_access;
pub mod installation;
pub mod job_ref;
pub mod leader;
pub mod listing;
pub mod local_reconciler;
mod objects;
pub mod overview;
pub mod pod_use;
mod pods;
pub mod progress;
mod quota;
mod refused_pods;
pub mod relations;
pub mod session;
pub mod workload_summary;
