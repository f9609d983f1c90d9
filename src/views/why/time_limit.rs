//! Where a job's time limit comes from.

use super::context::JobContext;
use crate::api::{Resource, job_status};
use crate::cluster::reader::ClusterReader;
use crate::model::duration::Seconds;
use crate::model::json::Json;
use crate::model::keys;
use crate::model::path::FieldPath;
use crate::model::workload::Workload;
use crate::policy::additions::Additions;
use crate::policy::assess::assess;
use crate::policy::run_time::{RunTime, default_limit_notice};
use crate::policy::snapshot::Snapshot;

/// Returns the job as the rules see it, if the caller could read it.
pub fn read_job(context: &JobContext, resource: Resource, snapshot: &Snapshot) -> Option<Workload> {
    let kind = snapshot.settings.catalogue.kind(resource.group(), resource.kind)?;
    kind.read(&Json::of(&context.job.as_ref()?.json), snapshot.context(&context.namespace)).ok()
}

/// Returns the field in which the owner has set the limit. Returns None for the policy's default.
pub fn binding_field(job: &Workload) -> Option<FieldPath> {
    let is_derived = Additions::recorded_on(job).labels.contains_key(keys::MAX_EXEC_TIME);
    if job.time_limit().is_some() && !is_derived {
        return Some(job.label_path(keys::MAX_EXEC_TIME));
    }
    RunTime::without_label(job, None).ok()??.field
}

/// Says that the job is stopped at the policy's default, if that is so. Kueue has no limit for a pod group,
/// so that one takes the right to read the policies.
pub async fn default_notice(
    context: &JobContext,
    job: &Workload,
    reader: &mut ClusterReader,
) -> Option<String> {
    context.job.as_ref().filter(|job| !job_status::has_ended(&job.json))?;
    let limit = match job.time_limit() {
        Some(label) => Seconds(label.parse().ok()?),
        None if job.queueing.is_group_member => {
            reader.read_rules(Some(&context.namespace)).await.ok()?;
            let (_, demand) = assess(&reader.snapshot, job, &[]);
            demand.run_time.filter(|_| demand.is_run_time_enforced)?
        }
        None => return None,
    };
    default_limit_notice(job, limit)
}
