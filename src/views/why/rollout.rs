//! A Deployment whose rollout cannot go on by itself, because a limit holds its new pod.

use serde_json::Value;

use super::context::JobContext;
use crate::model::field::Field;
use crate::model::json::Json;
use crate::model::rollout;

/// A rollout that is under way.
pub struct StuckRollout {
    /// The number of pods that the Deployment wants.
    pub replicas: u64,
    /// The number of its pods that are admitted.
    pub running: u64,
    /// Whether it stops no old pod until a new one is ready.
    pub surges_first: bool,
}

impl StuckRollout {
    pub fn of(context: &JobContext) -> Option<Self> {
        let job = &context.job.as_ref().filter(|_| context.kind == "Deployment")?.json;
        let count = |path| job.pointer(path).and_then(Value::as_u64).unwrap_or(0);
        let replicas = count("/spec/replicas");
        let has_old_pods = count("/status/updatedReplicas") < count("/status/replicas");
        let surges_first = rollout::surges_first(&Field::root(&Json::of(job))).ok()?;
        let running = context.workloads.iter().flatten().filter(|it| it.model.is_running()).count();
        let running = u64::try_from(running).ok()?;
        (has_old_pods && running > 0).then_some(Self { replicas, running, surges_first })
    }
}
