//! A ClusterQueue's quota, and a Workload's requests in the same units.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::api::kueue::{ClusterQueue, PodSet, ResourceList, Workload};
use crate::api::meta::Quantity;
use crate::model::decimal;

/// The quota for one resource of one flavor in one ClusterQueue. Amounts are in thousandths.
#[derive(Clone, Debug)]
pub struct FlavorQuota {
    pub flavor: String,
    pub resource: String,
    pub nominal: u64,
    pub reserved: u64,
    pub borrowed: u64,
    borrowing: CohortLimit,
    lending: CohortLimit,
}

/// How much a queue may borrow, or lend.
#[derive(Clone, Copy, Debug)]
enum CohortLimit {
    /// The queue is in no cohort.
    Never,
    UpTo(u64),
    /// Only what is unused limits it.
    Unlimited,
}

impl FlavorQuota {
    pub fn all_of(queue: &ClusterQueue) -> Vec<Self> {
        let limit = |written: &Option<Quantity>| match (queue.cohort(), written) {
            (None, _) => CohortLimit::Never,
            (Some(_), Some(limit)) => CohortLimit::UpTo(limit.milli()),
            (Some(_), None) => CohortLimit::Unlimited,
        };
        let mut quotas = Vec::new();
        for flavor in queue.flavors() {
            for resource in &flavor.resources {
                let usage = queue.reservation(&flavor.name, &resource.name);
                quotas.push(Self {
                    flavor: flavor.name.clone(),
                    resource: resource.name.clone(),
                    nominal: resource.nominal_quota.milli(),
                    reserved: usage.map_or(0, |usage| usage.total.milli()),
                    borrowed: usage.map_or(0, |usage| usage.borrowed.milli()),
                    borrowing: limit(&resource.borrowing_limit),
                    lending: limit(&resource.lending_limit),
                });
            }
        }
        quotas
    }

    /// The nominal quota that is not reserved.
    pub fn free(&self) -> u64 {
        self.nominal.saturating_sub(self.reserved)
    }

    pub fn format(&self, amount: u64) -> String {
        format_amount(&self.resource, amount)
    }

    /// How much the queue may borrow, in words. Returns None if it is in no cohort.
    pub fn borrowing_limit(&self) -> Option<String> {
        self.describe(self.borrowing)
    }

    pub fn lending_limit(&self) -> Option<String> {
        self.describe(self.lending)
    }

    fn describe(&self, limit: CohortLimit) -> Option<String> {
        match limit {
            CohortLimit::Never => None,
            CohortLimit::UpTo(limit) => Some(format!("up to {}", self.format(limit))),
            CohortLimit::Unlimited => Some("any unused".to_owned()),
        }
    }
}

/// Formats bytes in Gi, and any other resource as a plain number.
pub fn format_amount(resource: &str, milli: u64) -> String {
    if resource == "memory" || resource.ends_with("storage") || resource.starts_with("hugepages-") {
        format!("{}Gi", decimal::format(milli.into(), 1000 << 30, 0, 2))
    } else {
        decimal::format(milli.into(), 1000, 0, 3)
    }
}

/// What all the pods of one pod set ask for, in thousandths. Kueue's own count is used if the
/// status has one. Otherwise the containers' requests are added up.
pub fn requests(workload: &Workload, set: &PodSet) -> BTreeMap<String, u64> {
    let status = &workload.status;
    let mut assignments =
        status.admission.iter().flat_map(|admission| &admission.pod_set_assignments);
    let admitted = assignments.find(|assignment| assignment.name == set.name);
    let pending = status.resource_requests.iter().find(|request| request.name == set.name);
    let counted = match (admitted, pending) {
        (Some(assignment), _) => &assignment.resource_usage,
        (None, Some(request)) => &request.resources,
        (None, None) => return container_requests(set),
    };
    counted.iter().map(|(resource, amount)| (resource.clone(), amount.milli())).collect()
}

fn container_requests(set: &PodSet) -> BTreeMap<String, u64> {
    let template = PodTemplate::deserialize(&set.template).unwrap_or_default();
    let mut totals = BTreeMap::<String, u64>::new();
    for Container { resources } in template.spec.containers {
        // A request defaults to its limit.
        let requests: ResourceList =
            resources.limits.into_iter().chain(resources.requests).collect();
        for (resource, amount) in requests {
            let total = totals.entry(resource).or_default();
            *total = total.saturating_add(amount.milli().saturating_mul(set.count()));
        }
    }
    totals
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodTemplate {
    spec: TemplateSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateSpec {
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    resources: ContainerResources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerResources {
    limits: ResourceList,
    requests: ResourceList,
}
