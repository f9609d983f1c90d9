//! The engine: policies and facts in, findings and a patch out.
//!
//! Pure. A fact that it lacks is not fetched here but returned as a [`Need`], which the webhook
//! reads live and `check` reports as skipped.
//!
//! [`Need`]: crate::model::facts::Need

mod added;
pub mod advice;
pub mod assess;
pub mod budget;
pub mod caps;
mod case;
pub mod compile;
pub mod engine;
pub mod exception;
pub mod finding;
pub mod mistakes;
mod mutate;
mod patch;
pub mod pod_group;
pub mod route;
mod rules;
mod run_time;
pub mod settings;
mod shortlist;
pub mod snapshot;
pub mod snapshot_builder;
pub mod spec;
mod steering;
#[cfg(test)]
pub mod tests;
