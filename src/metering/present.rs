//! What the limits are told about pods.

use std::collections::BTreeSet;

use crate::ledger::run::Run;
use crate::model::account::Consumer;
use crate::model::gpus::Gpus;

/// What one job's pods hold right now, beyond its runs.
#[derive(Clone, Debug, PartialEq)]
pub struct PresentUse {
    /// The GPUs that count against caps.
    pub gpus: Gpus,
    /// Whether the pods are being stopped, and so will release their GPUs by themselves.
    pub is_stopping: bool,
    /// The use that has not been charged yet, as a run, so that budgets can reserve for it as for any.
    pub run: Run,
}

/// A running job whose controller wants to replace pods that still hold their GPUs.
#[derive(Clone, Debug, PartialEq)]
pub struct Replacements {
    pub consumer: Consumer,
    /// The links by which a new pod would belong to the job.
    pub links: BTreeSet<String>,
    /// The GPUs that the controller's new pods would ask for.
    pub wanted: Gpus,
    /// The part of `wanted` that it may ask for in one batch. The webhook reviews a batch's pods side
    /// by side, so each would be given the same room.
    pub wanted_together: Gpus,
    /// The part of `wanted` that the job's runs still have room for.
    pub unused_admitted: Gpus,
    /// The part of the rest for which [`PresentUse::gpus`] keeps room.
    pub reserved: Gpus,
}
