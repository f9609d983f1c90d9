//! Budgets as a fold over runs: what each has spent and reserved, and whether more fits.

pub mod pressure;
mod purse;
pub mod purses;
pub mod terms;
