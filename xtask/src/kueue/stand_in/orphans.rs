//! What becomes of a Workload whose job is deleted.

use super::pod_groups::is_group_workload;
use super::state::finished;
use crate::ValueExt;
use crate::cache::Cache;

/// Finishes each such Workload at once, whatever its pods do. After an orphaning delete it has no
/// owner, and stays.
pub fn reconcile(cache: &mut Cache) {
    for workload in cache.all("Workload") {
        if is_group_workload(&workload) {
            continue;
        }
        let reference = workload.at("/metadata/ownerReferences/0");
        let namespace = workload.text("/metadata/namespace");
        let owner = cache.get(reference.text("/kind"), namespace, reference.text("/name"));
        let owner = owner.filter(|owner| owner.uid() == reference.text("/uid"));
        let is_orphan = if reference.is_null() {
            !workload.label("kueue.x-k8s.io/job-uid").is_empty()
        } else {
            reference.at("/controller") == true && owner.as_ref().is_none_or(|job| job.is_deleted())
        };
        if is_orphan && !workload.is("Finished") {
            cache.put_status(&finished(&workload, "OwnerNotFound"));
        } else if !reference.is_null() && owner.is_none() {
            // This is the garbage collector's work, which most test clusters do not run. The
            // precondition spares a Workload whose owner reference has just been removed.
            let version = workload.at("/metadata/resourceVersion");
            let options = serde_json::json!({"preconditions": {"resourceVersion": version}});
            cache.delete_with(&workload, &options);
        }
    }
}
