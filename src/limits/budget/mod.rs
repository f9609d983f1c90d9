//! Budgets: what each has spent and reserved, and whether more fits.

mod account;
pub mod accounts;
pub mod fit;
pub mod slices;
