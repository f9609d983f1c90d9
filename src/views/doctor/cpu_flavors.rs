//! Finds ClusterQueues in which work without GPUs needlessly waits for the check.

use serde_json::json;

use super::diagnostic::Diagnostic;
use crate::api::kueue::{ClusterQueue, FlavorQuotas};
use crate::model::catalogue::is_standard_resource;
use crate::model::prose::joined;
use crate::model::queues;

/// Warns if the check named `check` covers a flavor of the queue that offers no accelerator.
pub fn diagnose(queue: &ClusterQueue, check: &str) -> Option<Diagnostic> {
    let model = queue.to_model();
    let (index, attached) = model.checks.iter().enumerate().find(|(_, it)| it.name == check)?;
    let covered = queue.flavors().filter(|flavor| attached.is_on(&flavor.name));
    let (with_gpus, without): (Vec<_>, Vec<_>) = covered.partition(|it| may_offer_gpus(&model, it));
    let [with_gpus, without] =
        [with_gpus, without].map(|all| all.into_iter().map(|it| &it.name).collect::<Vec<_>>());
    if with_gpus.is_empty() || without.is_empty() {
        return None;
    }
    let name = &queue.metadata.name;
    let path = format!("/spec/admissionChecksStrategy/admissionChecks/{index}/onFlavors");
    let patch = json!([{"op": "add", "path": path, "value": with_gpus}]);
    Some(Diagnostic::warning(
        format!(
            "In ClusterQueue {name} the check is on {} too, so jobs without GPUs wait while gpugate \
             is down.",
            joined(without, "and")
        ),
        format!(
            "Attach it to the GPU flavors only: \
             `kubectl patch clusterqueue {name} --type=json -p '{patch}'`."
        ),
    ))
}

fn may_offer_gpus(queue: &queues::ClusterQueue, flavor: &FlavorQuotas) -> bool {
    let mut resources = flavor.resources.iter().map(|quota| &quota.name);
    resources.any(|name| !is_standard_resource(name) && queue.may_offer(&flavor.name, name))
}
