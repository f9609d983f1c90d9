//! Job, and the kinds made of Job templates.

use super::{WorkloadBuilder, required};
use crate::model::duration::Seconds;
use crate::model::field::{Field, Read};
use crate::model::keys;

pub fn job(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    builder.read_suspend(spec)?;
    read_job_spec(spec, builder)
}

pub fn cron_job(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    read_job_spec(&spec.at("jobTemplate.spec")?, builder)
}

pub fn job_set(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    builder.read_suspend(spec)?;
    let jobs = spec.at("replicatedJobs")?;
    let mut is_sequential = spec.string("startupPolicy.startupPolicyOrder")? == "InOrder";
    let mut deadlines = Vec::new();
    for entry in jobs.items()? {
        let job = entry.at("template.spec")?;
        let count = pods_at_once(&job)?.saturating_mul(entry.count("replicas")?.unwrap_or(1));
        builder.add_pod_set(&entry.string("name")?, count, &required(&job, "template")?)?;
        is_sequential |= entry.at("dependsOn")?.is_present();
        deadlines.push(job.count("activeDeadlineSeconds")?);
    }
    // One Job without a deadline leaves the whole set without one.
    let combine = if is_sequential { u64::saturating_add } else { u64::max };
    let deadline = deadlines.into_iter().reduce(|a, b| Some(combine(a?, b?))).flatten();
    builder.workload.deadline = deadline.map(|seconds| (jobs.path(), Seconds(seconds)));
    Ok(())
}

fn read_job_spec(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    read_deadline(spec, builder)?;
    builder.add_pod_set("main", pods_at_once(spec)?, &required(spec, "template")?)?;
    let workload = &mut builder.workload;
    if let Some(set) = workload.pod_sets.last_mut() {
        set.min_count =
            workload.annotations.get(keys::MIN_PARALLELISM).and_then(|it| it.parse().ok());
    }
    Ok(())
}

pub fn read_deadline(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    if let Some(seconds) = spec.count("activeDeadlineSeconds")? {
        builder.workload.deadline =
            Some((spec.path().at("activeDeadlineSeconds"), Seconds(seconds)));
    }
    Ok(())
}

fn pods_at_once(job: &Field<'_>) -> Read<u64> {
    let parallelism = job.count("parallelism")?.unwrap_or(1);
    Ok(job.count("completions")?.map_or(parallelism, |completions| completions.min(parallelism)))
}
