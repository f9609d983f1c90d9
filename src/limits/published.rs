//! What the leader publishes beside the journal's head, for the webhook on every replica.

use std::collections::BTreeSet;

use crate::model::account::Consumer;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::caps::CapId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Published {
    /// The GPUs in use by each consumer that a cap covers.
    pub in_use: Vec<(Consumer, Gpus)>,
    pub replacement_limits: ReplacementLimits,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplacementLimits {
    pub jobs: Vec<ReplacementLimit>,
    /// When the latest deletion of a Job's running pod that the leader has seen was asked for, by the
    /// API server's clock. A watch is in order, so `jobs` reflects that one and all before it.
    pub last_deletion: Time,
}

/// What a cap leaves for the new pods of a running job. It is published only if the job's controller
/// would pass the cap by replacing pods that still hold their GPUs.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplacementLimit {
    pub namespace: String,
    /// The links by which a new pod would belong to the job.
    pub links: BTreeSet<String>,
    /// The GPUs that new pods may still have.
    pub room: Gpus,
    pub cap: CapId,
    pub limit: Gpus,
}
