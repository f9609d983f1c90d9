//! Whether an object really was created by the owner that its ownerReference names.
//!
//! A real child is not queued or judged again, because its owner was. Anyone can write an
//! ownerReference, so the requester must be shown to be the owner's controller. A child can gain
//! accelerators on its way, so its ancestors must also be shown to cover it.

use serde_json::Value;

use super::review::Request;
use crate::cluster::access::{AccessCache, AccessQuery};
use crate::cluster::client::{ApiError, Client};
use crate::cluster::owners;
use crate::model::field::Field;
use crate::model::keys;
use crate::model::kinds::Role;
use crate::model::workload::{NotAChild, Workload};
use crate::policy::children::{self, Ancestors};
use crate::policy::snapshot::Snapshot;

/// What a request's ownerReference is worth.
pub enum Ownership {
    /// The object has no owner that gpugate knows, or that owner's controller did not send it.
    Unverified,
    /// The controller of an owner with this role sent the object, and the owner covers it.
    Verified(Role),
    /// The owner's controller sent the object, but the object has to be judged by itself.
    NotCovered(NotAChild),
}

/// Finds out whether the workload's owner answers for it. `old` is what an update replaces.
pub async fn verify(
    cluster: Option<(&Client, &AccessCache)>,
    request: &Request<'_>,
    workload: &Workload,
    old: Option<&Workload>,
    snapshot: &Snapshot,
) -> Result<Ownership, ApiError> {
    let (user, settings) = (&request.user_info.username, &snapshot.settings);
    let Some(owner) =
        workload.controller.as_ref().and_then(|owner| settings.catalogue.kind_of(owner))
    else {
        return Ok(Ownership::Unverified);
    };
    // Only Kueue lets a gated pod start, whoever made the pod.
    if old.is_some_and(|old| workload.kind == "Pod" && workload.removed_pod_gate(old).is_some()) {
        return Ok(Ownership::Unverified);
    }
    let is_trusted = settings.trusted_controllers.iter().any(|trusted| trusted == user);
    let Some((client, access)) = cluster else {
        return Ok(if is_trusted {
            Ownership::Verified(owner.role)
        } else {
            Ownership::Unverified
        });
    };

    // People and GitOps tools often have every right, and they submit whatever a user wrote. Their
    // rights therefore do not show that they are controllers.
    let may_be_controller = user.starts_with("system:")
        && user != "system:admin"
        && !settings.is_trusted_submitter(user);
    let has_policy =
        snapshot.matching(&workload.namespace, workload.is_accelerated()).next().is_some();
    if !has_policy || !(is_trusted || may_be_controller) {
        return Ok(Ownership::Unverified);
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
    let is_controller = is_trusted
        || has_controller_rights().await?
        || is_spark_executor(client, request, workload, snapshot).await?;
    if !is_controller {
        return Ok(Ownership::Unverified);
    }
    let needs_cover =
        owner.role != Role::UnknownToKueue && children::needs_ancestors(workload, old);
    if !needs_cover && owner.role != Role::Intermediate {
        return Ok(Ownership::Verified(owner.role));
    }
    // The ancestors are never cached, because they can be suspended, edited and orphaned.
    let ancestors = owners::ancestors(client, workload, snapshot).await?;
    if owner.role == Role::Intermediate && !is_of_deployment(workload, &ancestors) {
        return Ok(Ownership::Unverified);
    }
    if needs_cover && let Some(gap) = ancestors.gap(workload) {
        let is_admitted = gap.could_be_admitted()
            && is_admitted_with_ancestor(client, workload, &ancestors, snapshot).await?;
        if !is_admitted {
            return Ok(Ownership::NotCovered(ancestors.explain(gap)));
        }
    }
    Ok(Ownership::Verified(owner.role))
}

/// Whether the AdmissionCheck has admitted the queued ancestor for the child's accelerators.
async fn is_admitted_with_ancestor(
    client: &Client,
    child: &Workload,
    ancestors: &Ancestors,
    snapshot: &Snapshot,
) -> Result<bool, ApiError> {
    let Some(job) = ancestors.queued() else { return Ok(false) };
    let workloads = owners::workloads_of(client, job, snapshot).await?;
    Ok(workloads.iter().any(|workload| children::is_admitted_for(workload, child, snapshot)))
}

/// Whether the pod's ReplicaSet belongs to a Deployment.
///
/// A Deployment adopts any ReplicaSet that matches its selector. So a GPU pod counts only if the
/// Deployment has GPUs too, and a queued Deployment's pod only if it is marked for Kueue to gate.
fn is_of_deployment(pod: &Workload, ancestors: &Ancestors) -> bool {
    ancestors.chain.get(1).is_some_and(|deployment| {
        deployment.kind == "Deployment"
            && (deployment.is_accelerated() || !pod.is_accelerated())
            && (deployment.queueing.has_unblocked_pods
                || pod.annotations.contains_key(keys::SUSPENDING_PARENT))
    })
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
