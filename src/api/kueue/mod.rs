//! Typed views of Kueue's objects (`v1beta2`). [`super::meta::decode`] reads them, and `to_model`
//! translates them for the decision core.

mod queues;
mod to_model;
mod workload;

pub use self::queues::*;
pub use self::workload::*;
