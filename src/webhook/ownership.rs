//! Whether an object really was created by the owner that its ownerReference names.
//!
//! A real child is not queued or judged again, because its owner was. Anyone can write an
//! ownerReference, so the requester must be shown to be the owner's controller.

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
pub async fn owner_role(
    cluster: Option<(&Client, &AccessCache)>,
    request: &Request<'_>,
    workload: &Workload,
    snapshot: &Snapshot,
) -> Result<Option<Role>, ApiError> {
    let (user, settings) = (&request.user_info.username, &snapshot.settings);
    let Some(owner) =
        workload.controller.as_ref().and_then(|owner| settings.catalogue.kind_of(owner))
    else {
        return Ok(None);
    };
    let is_trusted = settings.trusted_controllers.iter().any(|trusted| trusted == user);
    let Some((client, access)) = cluster else { return Ok(is_trusted.then_some(owner.role)) };

    // People and GitOps tools often have every right, and they submit whatever a user wrote. Their
    // rights therefore do not show that they are controllers.
    let may_be_controller = user.starts_with("system:")
        && user != "system:admin"
        && !settings.is_trusted_submitter(user);
    let has_policy =
        snapshot.matching(&workload.namespace, workload.is_accelerated()).next().is_some();
    if !has_policy || !(is_trusted || may_be_controller) {
        return Ok(None);
    }
    let has_controller_rights = async || {
        let groups = Field::root(&request.user_info.groups).to_value();
        let groups = groups
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect();
        let query = AccessQuery {
            user: user.to_string(),
            groups,
            owner: owner.into(),
            namespace: workload.namespace.clone(),
        };
        access.is_controller(client, query).await
    };
    let is_child = match owner.role {
        Role::Intermediate => {
            (is_trusted || has_controller_rights().await?)
                && is_of_deployment(client, workload, snapshot).await?
        }
        _ => {
            is_trusted
                || has_controller_rights().await?
                || is_spark_executor(client, request, workload, snapshot).await?
        }
    };
    Ok(is_child.then_some(owner.role))
}

/// Whether the pod's ReplicaSet belongs to a Deployment. This is never cached, because a ReplicaSet can
/// leave its Deployment.
///
/// A Deployment adopts any ReplicaSet that matches its selector. So a GPU pod counts only if the
/// Deployment has GPUs too, and a queued Deployment's pod only if it is marked for Kueue to gate.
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
            && (deployment.queueing.has_unblocked_pods
                || pod.annotations.contains_key(keys::SUSPENDING_PARENT))
    }))
}

/// Whether the pod is an executor that a SparkApplication's driver is creating. The driver uses a
/// service account that any pod could use, so its token must be bound to the pod that the application
/// names as its driver.
async fn is_spark_executor(
    client: &Client,
    request: &Request<'_>,
    pod: &Workload,
    snapshot: &Snapshot,
) -> Result<bool, ApiError> {
    let token_pod_uid = request
        .user_info
        .extra
        .get("authentication.kubernetes.io/pod-uid")
        .and_then(|uids| uids.get("0"));
    let Some(driver) = pod
        .controller
        .as_ref()
        .filter(|owner| token_pod_uid.is_some_and(|uid| uid.to_value() == owner.uid))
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
