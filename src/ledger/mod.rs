//! Who is using what, and who may start next.
//!
//! Pure: Workloads, policies and the time come in, and journal entries and writes to make go out.

pub mod book;
pub mod decision;
pub mod desk;
mod meter;
pub mod note;
pub mod run;
