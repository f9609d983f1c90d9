//! LeaderWorkerSet. Kueue makes one Workload for each of its groups.

use super::{WorkloadBuilder, required};
use crate::model::field::{Field, Read};

pub fn set(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    draft.workload.groups = spec.count("replicas")?.unwrap_or(1);
    let group = spec.at("leaderWorkerTemplate")?;
    let size = group.count("size")?.unwrap_or(1);
    let (leader, worker) = (group.at("leaderTemplate")?, required(&group, "workerTemplate")?);
    draft.gated_through(&worker)?;
    draft.workload.queueing.has_fixed_size = true;
    if leader.is_present() {
        draft.pod_set("leader", 1, &leader)?;
        draft.pod_set("worker", size.saturating_sub(1), &worker)
    } else {
        draft.pod_set("main", size, &worker)
    }
}
