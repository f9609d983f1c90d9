//! KubeRay's kinds.

use super::{WorkloadBuilder, deadlines, required};
use crate::model::field::{Field, Read};
use crate::model::pod::{ImageUse, PodSet};
use crate::model::workload::Obstacle;
use crate::model::{keys, shutdown};

/// The problem with a deletion policy under which GPU pods run on for ever.
pub(super) const KEEPS_GPUS: &str =
    "keeps GPU pods running after the job has ended, when Kueue no longer counts them.";

pub fn job(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    builder.read_suspend(spec)?;
    builder.workload.stated_run_time = deadlines::own(spec)?;
    let cluster_spec = spec.at("rayClusterSpec")?;
    let selector = spec.at("clusterSelector")?;
    if cluster_spec.is_present() {
        read_groups(&cluster_spec, builder)?;
        read_cleanup(spec, builder)?;
    }
    let submits_by_job = matches!(spec.at("submissionMode")?.text()?, None | Some("K8sJobMode"));
    builder.add_pod_set("submitter", submits_by_job.into(), &spec.at("submitterPodTemplate")?)?;

    if selector.members()?.next().is_some() {
        builder.workload.queueing.is_queued_by_another = !builder.workload.is_accelerated();
        builder.add_obstacle(
            &selector,
            "names an existing cluster. Kueue would suspend the job and never start it.",
            "Queue the RayCluster instead, and take the queue label and any GPUs off this job.",
        );
    } else if !spec.flag("shutdownAfterJobFinishes")? {
        builder.add_obstacle(
            &spec.at("shutdownAfterJobFinishes")?,
            "is not true, and Kueue takes no RayJob whose cluster would outlive it.",
            "Set it to true.",
        );
    }
    Ok(())
}

/// Reads how long KubeRay keeps the job's cluster once the job has finished. A `deletionStrategy`
/// takes precedence over `shutdownAfterJobFinishes`, which is all that Kueue looks at.
fn read_cleanup(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    let rule_ttls = ["deletionStrategy", "deletionRules", "*", "condition", "ttlSeconds"];
    for steps in [&["ttlSecondsAfterFinished"][..], &rule_ttls] {
        spec.each(steps, &mut |ttl| {
            builder.raise_cluster_ttl(ttl.path(), shutdown::read_seconds(ttl)?);
            Ok(())
        })?;
    }
    for outcome in ["deletionStrategy.onSuccess.policy", "deletionStrategy.onFailure.policy"] {
        let policy = spec.at(outcome)?;
        let keeps_gpus = match policy.text()? {
            Some("DeleteNone") => builder.workload.is_accelerated(),
            Some("DeleteWorkers") => {
                builder.workload.pod_set("head").is_some_and(PodSet::is_accelerated)
            }
            _ => false,
        };
        if keeps_gpus {
            let fix = "Use DeleteCluster, with ttlSecondsAfterFinished to keep it for a while.";
            builder.add_obstacle(&policy, KEEPS_GPUS, fix);
        }
    }
    Ok(())
}

pub fn cron_job(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    job(&required(spec, "jobTemplate")?, builder)
}

pub fn service(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    cluster(&required(spec, "rayClusterConfig")?, builder)
}

pub fn cluster(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    builder.workload.is_service = true;
    builder.read_suspend(spec)?;
    read_groups(spec, builder)
}

fn read_groups(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    add_group("head", 1, &spec.at("headGroupSpec")?, builder)?;
    for group in spec.at("workerGroupSpecs")?.items()? {
        read_worker_group(&group, builder)?;
    }
    for image in ["autoscalerOptions.image", "historyServerOptions.collectorOptions.image"] {
        builder.workload.other_images.extend(ImageUse::read(&spec.at(image)?)?);
    }
    if spec.flag("enableInTreeAutoscaling")? && !builder.workload.is_elastic() {
        builder.add_obstacle(
            &spec.at("enableInTreeAutoscaling")?,
            "is true, and Kueue lets only elastic jobs autoscale.",
            format!("Turn it off, or add the annotation {}: \"true\".", keys::ELASTIC),
        );
    }
    Ok(())
}

fn read_worker_group(group: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    let name = group.string("groupName")?;
    if name == "head" {
        let problem = "is \"head\", which Kueue keeps for the head group.";
        builder.add_obstacle(&group.at("groupName")?, problem, "Rename the group.");
    }
    // The CRD defaults both fields to 0. KubeRay starts the larger number, while Kueue counts
    // `replicas`.
    let replicas = group.count("replicas")?.unwrap_or(0);
    let is_suspended = group.flag("suspend")?;
    let min_replicas = if is_suspended { 0 } else { group.count("minReplicas")?.unwrap_or(0) };
    if min_replicas > replicas {
        builder.add_obstacle(
            &group.at("minReplicas")?,
            format!(
                "is {min_replicas} but replicas is {replicas}, so Kueue would count too few pods."
            ),
            format!("Set replicas to {min_replicas} or more."),
        );
    }
    let hosts = group.count("numOfHosts")?.unwrap_or(1).max(1);
    let count = replicas.max(min_replicas).saturating_mul(hosts);
    add_group(&name.to_lowercase(), count, group, builder)?;
    if is_suspended
        && count > 0
        && builder.workload.pod_sets.last().is_some_and(PodSet::is_accelerated)
    {
        builder.workload.queueing.idle_reservations.push(Obstacle {
            field: group.path().at("suspend"),
            problem: "is true, so the group has no pods. Kueue still reserves its GPUs, and they are counted and charged.".to_owned(),
            fix: "Set replicas to 0 as well.".to_owned(),
        });
    }
    Ok(())
}

/// KubeRay gives the pods a group's own `labels` too, and those win over the template's.
fn add_group(
    name: &str,
    count: u64,
    group: &Field<'_>,
    builder: &mut WorkloadBuilder<'_>,
) -> Read<()> {
    builder.add_pod_set(name, count, &required(group, "template")?)?;
    if let Some(set) = builder.workload.pod_sets.last_mut() {
        set.add_outside_labels(group.at("labels")?.members()?)?;
    }
    Ok(())
}
