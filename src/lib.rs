//! gpugate guards a Kubernetes cluster's GPUs.
//!
//! Its interface is the `gpugate` command, its webhooks and its custom resources. The library
//! exists for that binary, and exports nothing else. `docs/architecture.md` maps the modules.

mod allowance;
mod api;
mod archive;
mod cli;
mod cluster;
mod console;
mod controller;
mod evidence;
mod expression;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod journal;
mod ledger;
mod limits;
mod manifest;
mod metering;
mod model;
mod policy;
mod reconcile;
mod telemetry;
#[cfg(test)]
mod testing;
mod tls;
mod views;
mod webhook;

pub use cli::run;
