//! The jobs of Kubeflow's training operator, and MPIJob.

use super::{WorkloadBuilder, batch, required};
use crate::model::field::{Field, Read};

pub fn job(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    let run_policy = spec.at("runPolicy")?;
    draft.suspended_by(&run_policy)?;
    batch::deadline(&run_policy, draft)?;
    // Each kind has its own name for the field: pytorchReplicaSpecs, tfReplicaSpecs and so on.
    let Some((_, roles)) = spec.members()?.find(|(key, _)| key.ends_with("ReplicaSpecs")) else {
        return Err(spec.malformed("has no replica specs"));
    };
    roles.members()?.try_for_each(|(role, replicas)| {
        let count = replicas.count("replicas")?.unwrap_or(1);
        draft.pod_set(&role.to_lowercase(), count, &required(&replicas, "template")?)
    })
}
