//! Typed views of Kueue's objects (`v1beta2`). [`super::meta::decode`] reads them.

mod queues;
mod workload;

pub use self::queues::*;
pub use self::workload::*;
