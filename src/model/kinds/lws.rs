//! LeaderWorkerSet. Kueue makes one Workload for each of its groups.

use super::{WorkloadBuilder, required};
use crate::model::field::{Field, Read};

pub fn leader_worker_set(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    builder.workload.groups = spec.count("replicas")?.unwrap_or(1);
    let group = spec.at("leaderWorkerTemplate")?;
    let size = group.count("size")?.unwrap_or(1);
    let leader = group.at("leaderTemplate")?;
    let worker = required(&group, "workerTemplate")?;
    builder.read_pod_gating(&worker)?;
    builder.workload.queueing.has_fixed_size = true;
    if leader.is_present() {
        builder.add_pod_set("leader", 1, &leader)?;
        builder.add_pod_set("worker", size.saturating_sub(1), &worker)
    } else {
        builder.add_pod_set("main", size, &worker)
    }
}
