//! The AdmissionCheck's controller. Every replica runs it, and the one that holds the lease decides.

mod budgets;
mod conditions;
mod decision_log;
mod events;
pub mod gates;
mod job_reads;
mod leader;
mod lease;
pub mod release;
mod session;
mod status;
pub mod writes;

pub use leader::run;
