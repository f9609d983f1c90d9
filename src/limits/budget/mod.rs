//! Budgets: what each has spent and reserved, and whether more fits.

pub mod all;
pub mod fit;
pub mod spans;
pub(super) mod usage;
