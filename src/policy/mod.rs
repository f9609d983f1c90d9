//! The engine: policies and facts in, findings and a patch out.
//!
//! Pure. A fact that it lacks is not fetched here but returned as a [`MissingFact`], which the webhook
//! reads live and `check` reports as skipped.
//!
//! [`MissingFact`]: crate::model::facts::MissingFact

mod added;
pub mod assess;
pub mod budget;
pub mod caps;
pub mod compile;
mod context;
pub mod demand;
pub mod engine;
pub mod exception;
pub mod finding;
pub mod flavors;
mod grouping;
mod index;
mod mutate;
mod patch;
pub mod pod_group;
pub mod pricing;
pub mod route;
mod rules;
mod run_time;
pub mod settings;
pub mod snapshot;
pub mod spec;
mod steering;
#[cfg(test)]
pub mod tests;
pub mod validation;
pub mod warnings;
