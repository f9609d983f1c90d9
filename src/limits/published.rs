//! What the leader publishes beside the journal's head, for the webhook on every replica.

use std::collections::BTreeSet;

use crate::model::account::Consumer;
use crate::model::gpus::Gpus;
use crate::policy::caps::CapId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Published {
    /// The GPUs in use by each consumer that a cap covers.
    pub in_use: Vec<(Consumer, Gpus)>,
    pub full_jobs: Vec<FullJob>,
}

/// A running job that would pass a cap if its controller replaced all the pods that it wants to,
/// because those still hold their GPUs.
#[derive(Clone, Debug, PartialEq)]
pub struct FullJob {
    pub namespace: String,
    /// The links by which a new pod would belong to the job.
    pub links: BTreeSet<String>,
    /// The GPUs that new pods may still have.
    pub room: Gpus,
    pub cap: CapId,
    pub limit: Gpus,
}
