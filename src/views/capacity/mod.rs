//! How many GPUs each team can start now, and the quota, caps and hardware behind that.

mod report;
mod supply;

pub use self::report::{CapacityQuery, CapacityReport, CapacityRow, SCOPE_NOTE, Source};
pub use self::supply::{CapUse, HardwareCapacity, QuotaUse, SupplyView, cap, caps, quotas};
