//! The AdmissionCheck's controller. Every replica runs it, and the one that holds the lease decides.

mod adjustments;
mod allowances;
mod budgets;
mod calls;
mod conditions;
mod decision_log;
mod event;
mod events;
pub mod gates;
pub mod job_reads;
mod leader;
mod lease;
mod pod_lookups;
mod pods;
pub mod release;
mod retention;
mod session;
mod status;
mod workloads;
pub mod writes;

pub use leader::run;
