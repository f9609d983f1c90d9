//! Applies the policies to a workload: policies and facts go in, findings and a patch come out.
//!
//! Nothing here does I/O. A fact that the snapshot lacks is returned as a [`MissingFact`]. The
//! webhook then reads the fact from the cluster, and `gpugate check` reports the rule as skipped.
//!
//! Where to start:
//!
//! - [`spec`], [`budget`] and [`exception`] define the custom resources. [`compile`] turns a
//!   policy's spec into a validated [`compile::Policy`].
//! - [`snapshot`] holds the compiled resources together with the cluster's facts.
//! - [`engine`] has the entry points for the webhook and the commands, and [`assess`] has those for
//!   the AdmissionCheck. Both return a [`finding::Verdict`].
//! - [`house_rules`] compiles and runs the rules that a policy states in CEL.
//! - `rules/mod.rs` lists the rules, and explains how to add one.
//!
//! [`MissingFact`]: crate::model::facts::MissingFact

pub mod additions;
pub mod adjustment;
mod affordability;
pub mod assess;
pub mod budget;
pub mod caps;
pub mod children;
pub mod compile;
pub mod context;
pub mod cost_estimate;
pub mod deletion;
pub mod demand;
pub mod engine;
pub mod exception;
pub mod finding;
pub mod flavors;
mod grouping;
pub mod house_rules;
mod index;
pub mod pod_group;
pub mod pricing;
pub mod priority;
pub mod queue_size;
pub mod route;
mod rules;
pub mod run_time;
pub mod settings;
pub mod snapshot;
pub mod spec;
mod steering;
#[cfg(test)]
pub mod tests;
pub mod unqueued;
pub mod validation;
pub mod warnings;
