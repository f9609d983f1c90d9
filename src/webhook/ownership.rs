//! Whether an object really is the child that its ownerReference says.

use serde_json::Value;

use super::review::Request;
use crate::cluster::access::{AccessCache, AccessQuery};
use crate::cluster::client::{ApiError, Client};
use crate::cluster::owners;
use crate::model::field::Field;
use crate::model::keys;
use crate::model::kinds::Role;
use crate::model::workload::Workload;
use crate::policy::snapshot::Snapshot;

/// The role of the workload's owner, if that owner's controller sent the request.
pub async fn made_by(
    cluster: Option<(&Client, &AccessCache)>,
    request: &Request<'_>,
    workload: &Workload,
    snapshot: &Snapshot,
) -> Result<Option<Role>, ApiError> {
    let (user, settings) = (&request.user_info.username, &snapshot.settings);
    let Some(owner) =
        workload.controller.as_ref().and_then(|owner| settings.accelerators.kind_of(owner))
    else {
        return Ok(None);
    };
    let is_trusted = settings.trusted_controllers.iter().any(|trusted| trusted == user);
    let Some((client, controllers)) = cluster else { return Ok(is_trusted.then_some(owner.role)) };

    // People and GitOps tools often have every right, and send whatever was written.
    let could_be = user.starts_with("system:")
        && user != "system:admin"
        && !settings.is_trusted_submitter(user);
    let matters =
        snapshot.matching(&workload.namespace, workload.is_accelerated()).next().is_some();
    if !matters || !(is_trusted || could_be) {
        return Ok(None);
    }
    let ask = async || {
        let groups = Field::root(&request.user_info.groups).to_value();
        let groups = groups
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect();
        let question = AccessQuery {
            user: user.to_string(),
            groups,
            owner: owner.into(),
            namespace: workload.namespace.clone(),
        };
        controllers.is_controller(client, question).await
    };
    let is_child = match owner.role {
        Role::Relay => {
            (is_trusted || ask().await?) && is_of_deployment(client, workload, snapshot).await?
        }
        _ => {
            is_trusted
                || ask().await?
                || is_spark_executor(client, request, workload, snapshot).await?
        }
    };
    Ok(is_child.then_some(owner.role))
}

/// Read each time: a ReplicaSet can leave its Deployment. A Deployment adopts any that its selector
/// fits, so it vouches only for pods that ask and queue as its own do.
async fn is_of_deployment(
    client: &Client,
    pod: &Workload,
    snapshot: &Snapshot,
) -> Result<bool, ApiError> {
    let found =
        owners::grandparent(client, pod, owners::OF_DEPLOYMENT, snapshot.context(&pod.namespace))
            .await?;
    Ok(found.is_some_and(|(_, deployment)| {
        (deployment.is_accelerated() || !pod.is_accelerated())
            && (deployment.queueing.is_free
                || pod.annotations.contains_key(keys::SUSPENDING_PARENT))
    }))
}

/// Spark's driver makes its executors, as an account that any pod could use. So the token must be
/// bound to the very pod that the application names as its driver.
async fn is_spark_executor(
    client: &Client,
    request: &Request<'_>,
    pod: &Workload,
    snapshot: &Snapshot,
) -> Result<bool, ApiError> {
    let bound = request
        .user_info
        .extra
        .get("authentication.kubernetes.io/pod-uid")
        .and_then(|uids| uids.get("0"));
    let Some(driver) = pod
        .controller
        .as_ref()
        .filter(|owner| bound.is_some_and(|uid| uid.to_value() == owner.uid))
    else {
        return Ok(false);
    };
    let found = owners::grandparent(
        client,
        pod,
        ["Pod", "SparkApplication"],
        snapshot.context(&pod.namespace),
    )
    .await?;
    Ok(found.is_some_and(|(object, application)| {
        let executor =
            application.pod_set("executor").map(|set| set.accelerators.values().copied().sum());
        object.pointer("/status/driverInfo/podName").is_some_and(|name| *name == driver.name)
            && executor >= Some(pod.gpus())
    }))
}
