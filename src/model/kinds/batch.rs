//! Job, and the kinds made of Job templates.

use super::{WorkloadBuilder, required};
use crate::model::duration::Seconds;
use crate::model::field::{Field, Read};

pub fn job(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    draft.suspended_by(spec)?;
    job_spec(spec, draft)
}

pub fn job_template(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    job_spec(&spec.at("jobTemplate.spec")?, draft)
}

pub fn job_set(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    draft.suspended_by(spec)?;
    let jobs = spec.at("replicatedJobs")?;
    let mut in_turn = spec.string("startupPolicy.startupPolicyOrder")? == "InOrder";
    let mut deadlines = Vec::new();
    for entry in jobs.items()? {
        let job = entry.at("template.spec")?;
        let count = pods_at_once(&job)?.saturating_mul(entry.count("replicas")?.unwrap_or(1));
        draft.pod_set(&entry.string("name")?, count, &required(&job, "template")?)?;
        in_turn |= entry.at("dependsOn")?.is_present();
        deadlines.push(job.count("activeDeadlineSeconds")?);
    }
    // One Job without a deadline leaves the whole set without one.
    let join = if in_turn { u64::saturating_add } else { u64::max };
    let deadline = deadlines.into_iter().reduce(|a, b| Some(join(a?, b?))).flatten();
    draft.workload.deadline = deadline.map(|seconds| (jobs.path(), Seconds(seconds)));
    Ok(())
}

fn job_spec(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    deadline(spec, draft)?;
    draft.pod_set("main", pods_at_once(spec)?, &required(spec, "template")?)
}

pub fn deadline(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    if let Some(seconds) = spec.count("activeDeadlineSeconds")? {
        draft.workload.deadline = Some((spec.path().at("activeDeadlineSeconds"), Seconds(seconds)));
    }
    Ok(())
}

fn pods_at_once(job: &Field<'_>) -> Read<u64> {
    let parallelism = job.count("parallelism")?.unwrap_or(1);
    Ok(job.count("completions")?.map_or(parallelism, |completions| completions.min(parallelism)))
}
