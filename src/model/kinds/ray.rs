//! KubeRay's kinds.

use super::{WorkloadBuilder, batch, required};
use crate::model::field::{Field, Read};
use crate::model::keys;
use crate::model::pod::ImageUse;

pub fn job(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    draft.suspended_by(spec)?;
    batch::deadline(spec, draft)?;
    let (own, selector) = (spec.at("rayClusterSpec")?, spec.at("clusterSelector")?);
    if own.is_present() {
        groups(&own, draft)?;
    }
    let submits_by_job = matches!(spec.at("submissionMode")?.text()?, None | Some("K8sJobMode"));
    draft.pod_set("submitter", submits_by_job.into(), &spec.at("submitterPodTemplate")?)?;

    if selector.members()?.next().is_some() {
        draft.workload.queueing.is_queued_by_another = !draft.workload.is_accelerated();
        draft.obstacle(
            &selector,
            "names an existing cluster. Kueue would suspend the job and never start it.",
            "Queue the RayCluster instead, and take the queue label and any GPUs off this job.",
        );
    } else if !spec.flag("shutdownAfterJobFinishes")? {
        draft.obstacle(
            &spec.at("shutdownAfterJobFinishes")?,
            "is not true, and Kueue takes no RayJob whose cluster would outlive it.",
            "Set it to true.",
        );
    }
    Ok(())
}

pub fn job_template(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    job(&required(spec, "jobTemplate")?, draft)
}

pub fn service(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    cluster(&required(spec, "rayClusterConfig")?, draft)
}

pub fn cluster(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    draft.workload.is_service = true;
    draft.suspended_by(spec)?;
    groups(spec, draft)
}

fn groups(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    draft.pod_set("head", 1, &required(spec, "headGroupSpec.template")?)?;
    for group in spec.at("workerGroupSpecs")?.items()? {
        worker_group(&group, draft)?;
    }
    for image in ["autoscalerOptions.image", "historyServerOptions.collectorOptions.image"] {
        draft.workload.other_images.extend(ImageUse::read(&spec.at(image)?)?);
    }
    if spec.flag("enableInTreeAutoscaling")? && !draft.workload.is_elastic() {
        draft.obstacle(
            &spec.at("enableInTreeAutoscaling")?,
            "is true, and Kueue lets only elastic jobs autoscale.",
            format!("Turn it off, or add the annotation {}: \"true\".", keys::ELASTIC),
        );
    }
    Ok(())
}

fn worker_group(group: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    let name = group.string("groupName")?;
    if name == "head" {
        let problem = "is \"head\", which Kueue keeps for the head group.";
        draft.obstacle(&group.at("groupName")?, problem, "Rename the group.");
    }
    // The CRD defaults both fields to 0. KubeRay starts the larger number, while Kueue counts
    // `replicas`.
    let replicas = group.count("replicas")?.unwrap_or(0);
    let least = group.count("minReplicas")?.unwrap_or(0);
    if least > replicas {
        draft.obstacle(
            &group.at("minReplicas")?,
            format!("is {least} but replicas is {replicas}, so Kueue would count too few pods."),
            format!("Set replicas to {least} or more."),
        );
    }
    let hosts = group.count("numOfHosts")?.unwrap_or(1).max(1);
    let count = replicas.max(least).saturating_mul(hosts);
    draft.pod_set(&name.to_lowercase(), count, &required(group, "template")?)
}
