//! The jobs of Kubeflow's training operator, and MPIJob.

use super::{WorkloadBuilder, batch, required};
use crate::model::field::{Field, Read};

pub fn job(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    let run_policy = spec.at("runPolicy")?;
    builder.read_suspend(&run_policy)?;
    batch::read_deadline(&run_policy, builder)?;
    // Each kind has its own name for the field: pytorchReplicaSpecs, tfReplicaSpecs and so on.
    let Some((_, roles)) = spec.members()?.find(|(key, _)| key.ends_with("ReplicaSpecs")) else {
        return Err(spec.malformed("has no replica specs"));
    };
    for (role, replica_spec) in roles.members()? {
        let count = replica_spec.count("replicas")?.unwrap_or(1);
        builder.add_pod_set(&role.to_lowercase(), count, &required(&replica_spec, "template")?)?;
    }
    Ok(())
}
