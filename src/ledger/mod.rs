//! Who is using what, and who may start next.
//!
//! Pure: Workloads, policies and the time come in, and journal entries and writes to make go out.

pub mod book;
pub mod budget;
pub mod decision;
pub mod desk;
mod meter;
pub mod note;
pub mod report;
pub mod run;
#[cfg(test)]
pub mod tests;
