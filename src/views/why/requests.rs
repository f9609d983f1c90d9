//! What each pod set of a job asks for, beside the limit that applies to it.

use serde::Serialize;

use super::context::JobContext;
use crate::model::catalogue::Catalogue;
use crate::model::object_ref::{ObjectKind, ObjectRef, mentions};
use crate::model::pod::PodSet;
use crate::policy::caps::Scope;
use crate::reconcile::annotation::DecisionAnnotation;
use crate::views::objects::ParsedWorkload;
use crate::views::quota::{self, FlavorQuota};

/// One request and one limit on it. Amounts are in the resource's own unit.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestedResource {
    /// A pod set with its number of pods, or `all` for the whole Workload.
    #[serde(rename = "part")]
    pub pod_set: String,
    pub resource: String,
    pub asked: String,
    /// The queue, cap or budget that sets the limit. It is None if no limit is visible.
    pub limited_by: Option<String>,
    pub used: Option<String>,
    pub limit: Option<String>,
    /// The objects that `limited_by` names, and the rest of what it says.
    #[serde(skip)]
    pub objects: Vec<ObjectRef>,
    #[serde(skip)]
    pub note: Option<&'static str>,
}

pub fn of(
    workload: &ParsedWorkload,
    context: &JobContext,
    catalogue: &Catalogue,
) -> Vec<RequestedResource> {
    let mut requests = Vec::from_iter(recorded_limit(workload));
    // Once a Workload has its quota, the queue no longer limits it.
    let queue =
        if workload.model.admission.is_none() { context.cluster_queue.as_ref() } else { None };
    let quotas = queue.map(FlavorQuota::all_of).unwrap_or_default();
    for (spec, set) in workload.object.spec.pod_sets.iter().zip(&workload.model.pod_sets) {
        let request = |resource: &str, asked: String| RequestedResource {
            pod_set: format!("{} × {}", set.name, set.count),
            resource: resource.to_owned(),
            asked,
            ..RequestedResource::default()
        };
        let listed_before = requests.len();
        for (resource, asked) in quota::requests(&workload.object, spec) {
            let usable = usable_quotas(&quotas, &resource, set, context);
            // CPU and memory are listed only if the queue is short of them.
            let is_short = queue.is_some() && usable.iter().all(|quota| quota.free() < asked);
            if catalogue.weight(&resource).is_none() && !is_short {
                continue;
            }
            let request = request(&resource, quota::format_amount(&resource, asked));
            match queue {
                Some(queue) => {
                    requests.extend(against_quotas(request, &queue.metadata.name, &usable))
                }
                None => requests.push(request),
            }
        }
        if requests.len() == listed_before {
            requests.push(request("GPUs", set.gpus.to_string()));
        }
    }
    requests
}

/// The cap or budget that the Workload reached, with the figures that its decision recorded.
fn recorded_limit(workload: &ParsedWorkload) -> Option<RequestedResource> {
    let decision = DecisionAnnotation::on(&workload.model)?.decision;
    let mut named =
        mentions(&decision.message, "").into_iter().filter(|it| it.is_certain).map(|it| it.object);
    let limit = named.find(|it| matches!(it.kind, ObjectKind::Cap | ObjectKind::Budget));
    let (code, figures) = (decision.code?, decision.figures?);
    let limit_name = match Scope::ALL.iter().find(|scope| scope.over_quota_code() == code) {
        Some(scope) => format!("the {scope}'s cap"),
        None => "the budget".to_owned(),
    };
    Some(RequestedResource {
        pod_set: "all".to_owned(),
        resource: figures.unit,
        asked: figures.asked,
        limited_by: Some(format!("{limit_name}, when it was decided")),
        used: Some(figures.used),
        limit: Some(figures.limit),
        objects: Vec::from_iter(limit),
        note: Some("when it was decided"),
    })
}

/// The quotas for this resource on flavors that Kueue could assign to the pod set. A flavor that the caller
/// cannot read is kept.
fn usable_quotas<'a>(
    quotas: &'a [FlavorQuota],
    resource: &str,
    set: &PodSet,
    context: &JobContext,
) -> Vec<&'a FlavorQuota> {
    let is_usable = |quota: &&FlavorQuota| {
        let flavor = context.flavors.iter().find(|flavor| flavor.name == quota.flavor);
        flavor.is_none_or(|flavor| set.placement.matches_flavor(flavor))
    };
    quotas.iter().filter(|quota| quota.resource == resource).filter(is_usable).collect()
}

/// Repeats the request for each quota that could serve it.
fn against_quotas(
    request: RequestedResource,
    queue: &str,
    quotas: &[&FlavorQuota],
) -> Vec<RequestedResource> {
    if quotas.is_empty() {
        return vec![RequestedResource {
            limited_by: Some(format!("{queue}: no flavor fits")),
            objects: vec![ObjectKind::ClusterQueue.named(queue)],
            note: Some("no flavor fits"),
            ..request
        }];
    }
    let against = |quota: &&FlavorQuota| {
        let nominal = quota.format(quota.nominal);
        RequestedResource {
            limited_by: Some(format!("{queue}, flavor {}", quota.flavor)),
            objects: vec![
                ObjectKind::ClusterQueue.named(queue),
                ObjectKind::ResourceFlavor.named(&quota.flavor),
            ],
            used: Some(quota.format(quota.reserved)),
            limit: Some(match quota.borrowing_limit() {
                Some(more) => format!("{nominal}, borrows {more}"),
                None => nominal,
            }),
            ..request.clone()
        }
    };
    quotas.iter().map(against).collect()
}
