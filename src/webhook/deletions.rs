//! Reviews of a pod's deletion or eviction. The chart sends only those that name a grace period, and
//! none from an identity that may write a pod's status or drain a node, such as a kubelet or an
//! administrator.

use tokio::time::timeout;

use super::answer;
use super::handler::LIVE_READ_TIMEOUT;
use super::review::{Operation, Request, Response};
use crate::api::PODS;
use crate::cluster::client::NamespacedClient;
use crate::cluster::now;
use crate::model::duration::Seconds;
use crate::model::field::Field;
use crate::model::gpu_pod::GpuPod;
use crate::model::json::Json;
use crate::model::shutdown::PossibleStop;
use crate::model::workload::Workload;
use crate::policy::deletion::{self, DeleteRequest};
use crate::policy::snapshot::Snapshot;
use crate::telemetry::trace::Span;

pub fn is_of_pod(request: &Request<'_>) -> bool {
    request.resource.group.is_empty()
        && request.resource.resource == PODS.plural
        && (request.operation == Operation::Delete || request.sub_resource == "eviction")
}

/// A pod that cannot be read may be deleted, because cleaning up must always work.
pub async fn review(
    cluster: Option<&NamespacedClient>,
    request: &Request<'_>,
    snapshot: &Snapshot,
    span: &mut Span,
) -> Response {
    let read = |object: &Json<'_>| {
        let object = Field::root(object);
        let pod = GpuPod::read(&object, &snapshot.settings.catalogue).ok()??;
        Some((pod, PossibleStop::read(&object).ok()?))
    };
    let (pod, options) = if request.operation == Operation::Delete {
        (read(&request.old_object), Some(&request.options))
    } else {
        let key = format!("{}/{}", request.namespace, request.name());
        let stored = match cluster {
            Some(cluster) => timeout(LIVE_READ_TIMEOUT, cluster.client.get(PODS, &key)).await.ok(),
            None => None,
        };
        let stored = stored.and_then(Result::ok).flatten();
        (stored.and_then(|pod| read(&Json::of(&pod))), request.object.get("deleteOptions"))
    };
    let seconds = options.and_then(|it| it.get("gracePeriodSeconds")?.to_value().as_i64());
    let Some(((pod, possible_stop), seconds)) = pod.zip(seconds) else { return Response::allow() };

    // The API server takes a negative grace period for one second.
    let grace_period = Seconds(seconds.try_into().unwrap_or(1));
    let deletion = DeleteRequest { pod, possible_stop, grace_period };
    let verdict = deletion::validate(snapshot, &deletion, now());
    let GpuPod { namespace, name, .. } = deletion.pod;
    let workload = Workload { kind: PODS.kind.to_owned(), namespace, name, ..Workload::default() };
    answer::from_verdict(request, &workload, &verdict, span)
}
