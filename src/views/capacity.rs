//! What is available to whom: queue quota, policy caps and hardware. The three are independent, and
//! a job needs room in all of them.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Number;

use super::filter::{Suggestions, ViewFilter};
use super::flavor_access::FlavorAvailability;
use super::installation;
use super::listing::{Listing, Unavailable, distinct, non_empty, percent};
use super::overview::{GpuNode, Overview};
use super::pod_use::HeldByPods;
use super::quota::FlavorQuota;
use crate::api::kueue::{ClusterQueue, ResourceFlavor};
use crate::api::{NODES, POLICIES};
use crate::cluster::client::NamespacedClient;
use crate::cluster::now;
use crate::limits::Limits;
use crate::limits::caps::CapFit;
use crate::limits::fit::FitRequest;
use crate::model::account::{Account, Consumer};
use crate::model::duration::Seconds;
use crate::model::facts::FactKind;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::caps::{Cap, CapId, OTHERS, Scope};
use crate::policy::demand::Demand;
use crate::policy::settings::Settings;
use crate::policy::snapshot::Snapshot;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CapacityView {
    pub suggestions: Suggestions,
    pub currency: String,
    pub quotas: Listing<QuotaCapacity>,
    pub caps: Listing<CapCapacity>,
    /// Why the caps have no usage figures, if the journal could not be read.
    pub hidden_cap_usage: Option<Unavailable>,
    /// The lingering and unqueued pods. None if the journal could not be read.
    pub held_by_pods: Option<Listing<HeldByPods>>,
    pub hardware: Listing<HardwareCapacity>,
}

/// A ClusterQueue's quota for one accelerator on one flavor.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaCapacity {
    pub cluster_queue: String,
    /// The namespaces that have a LocalQueue for it.
    pub namespaces: Vec<String>,
    /// Those of them in which a policy does not allow the flavor.
    pub barred_namespaces: Vec<String>,
    pub flavor: String,
    pub resource: String,
    /// The price of one GPU-hour. It is a range if the namespaces in view have different default prices.
    pub price: Option<String>,
    pub nominal: String,
    pub borrowing_limit: Option<String>,
    pub reserved: String,
    pub reserved_percent: Option<u128>,
    pub borrowed: Option<String>,
    pub availability: Availability,
}

/// Whether new work can get GPUs now.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Availability {
    /// This many are free.
    Free(String),
    /// None is free. If a running Workload has a time limit, some will be within this time.
    Full(Option<Seconds>),
    /// The ClusterQueue admits nothing.
    Inactive,
    /// Policy bars the flavor in every namespace that can reach the queue.
    NotAllowed,
}

/// One of a policy's caps.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CapCapacity {
    pub policy: String,
    pub is_enforced: bool,
    pub scope: Scope,
    /// The namespace, team or user. It is None for the cap on each one that the policy does not name.
    pub name: Option<String>,
    pub limit: Number,
    pub used: Option<Number>,
    pub used_percent: Option<u128>,
    pub availability: Option<Availability>,
}

/// The nodes with one model of accelerator.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HardwareCapacity {
    pub model: String,
    pub nodes: usize,
    pub installed: Number,
    /// The GPUs on nodes that are ready and not cordoned.
    pub usable: Number,
    /// What pods hold of the usable GPUs. This needs the pods of all namespaces.
    pub requested: Option<Number>,
    pub requested_percent: Option<u128>,
}

/// What the journal says is in use now.
pub struct InUse {
    /// The GPUs that fill caps.
    by_consumer: Vec<(Consumer, Gpus)>,
    /// None if pods have never been metered.
    held_by_pods: Option<Vec<HeldByPods>>,
}

pub async fn read_in_use(
    cluster: &NamespacedClient,
    settings: &Settings,
) -> Result<InUse, Unavailable> {
    let now = now();
    let in_use = installation::read_journal(cluster, async |journal| {
        let by_consumer = journal.ledger.gpus_in_use(settings, now).into_iter();
        Ok(InUse {
            by_consumer: by_consumer.map(|(consumer, gpus)| (consumer.clone(), gpus)).collect(),
            held_by_pods: HeldByPods::all(&journal.ledger, settings, now),
        })
    });
    in_use.await.map_err(Unavailable::from_journal_error)
}

fn held_by_pods(in_use: &InUse, filter: &ViewFilter) -> Listing<HeldByPods> {
    let not_metered = || Unavailable::Empty("Pods have not been metered yet.".to_owned());
    let all = in_use.held_by_pods.as_ref().ok_or_else(not_metered)?.iter();
    let wanted = all.filter(|it| filter.includes_owner(&it.job.namespace, it.team.as_deref()));
    non_empty(wanted.cloned().collect(), "No pod here holds a GPU beyond what is admitted.")
}

impl CapacityView {
    pub fn of(
        overview: &Overview,
        in_use: Result<InUse, Unavailable>,
        filter: &ViewFilter,
    ) -> Self {
        let by_consumer = in_use.as_ref().ok().map(|in_use| in_use.by_consumer.as_slice());
        let caps = caps(&overview.snapshot, by_consumer, overview.read_at);
        let caps = caps.into_iter().filter(|(id, _)| is_cap_wanted(overview, id, filter));
        Self {
            suggestions: overview.suggestions(),
            currency: overview.snapshot.settings.currency.clone(),
            quotas: overview.listing(
                FactKind::ClusterQueue,
                quotas(overview, filter),
                "No ClusterQueue here has quota for an accelerator.",
            ),
            caps: overview.listing(
                POLICIES,
                caps.map(|(_, cap)| cap).collect(),
                "No policy caps GPUs here.",
            ),
            held_by_pods: in_use.as_ref().ok().map(|in_use| held_by_pods(in_use, filter)),
            hidden_cap_usage: in_use.err(),
            hardware: overview.listing(
                NODES,
                hardware(&overview.nodes),
                "No node advertises an accelerator. Devices that only DRA offers are not counted \
                 here.",
            ),
        }
    }
}

fn quotas(overview: &Overview, filter: &ViewFilter) -> Vec<QuotaCapacity> {
    let catalogue = &overview.snapshot.settings.catalogue;
    let mut quotas = Vec::new();
    for queue in overview.cluster_queues_for(filter) {
        for quota in FlavorQuota::all_of(queue) {
            let is_accelerator = catalogue.weight(&quota.resource).is_some()
                || catalogue.queued_as.values().any(|name| *name == quota.resource);
            if is_accelerator {
                quotas.push(QuotaCapacity::of(overview, queue, quota, filter));
            }
        }
    }
    quotas
}

impl QuotaCapacity {
    fn of(
        overview: &Overview,
        queue: &ClusterQueue,
        quota: FlavorQuota,
        filter: &ViewFilter,
    ) -> Self {
        let namespaces = distinct(
            overview.local_queues_of(queue).map(|local| local.metadata.namespace.as_str()),
        );
        let flavor = overview.flavors.iter().find(|flavor| flavor.metadata.name == quota.flavor);
        let flavor = flavor.map(ResourceFlavor::to_model);
        let summary = |namespaces: &[String]| {
            FlavorAvailability::of(
                &overview.snapshot,
                &quota.flavor,
                flavor.as_ref(),
                namespaces,
                overview.read_at,
            )
        };
        let FlavorAvailability { barred, mut price } = summary(&namespaces);
        if let Some(namespace) = &filter.namespace {
            price = summary(std::slice::from_ref(namespace)).price;
        }
        let availability = if !barred.is_empty() && barred == namespaces {
            Availability::NotAllowed
        } else if queue.status.conditions.message_if_false("Active").is_some() {
            Availability::Inactive
        } else if quota.free() == 0 {
            Availability::Full(time_until_free(overview, queue, &quota.flavor))
        } else {
            Availability::Free(quota.format(quota.free()))
        };
        Self {
            cluster_queue: queue.metadata.name.clone(),
            namespaces,
            barred_namespaces: barred,
            price,
            nominal: quota.format(quota.nominal),
            borrowing_limit: quota.borrowing_limit(),
            reserved: quota.format(quota.reserved),
            reserved_percent: percent(quota.reserved, quota.nominal),
            borrowed: (quota.borrowed > 0).then(|| quota.format(quota.borrowed)),
            availability,
            flavor: quota.flavor,
            resource: quota.resource,
        }
    }
}

/// The time until the first deadline among the Workloads that run on this flavor of this queue.
fn time_until_free(overview: &Overview, queue: &ClusterQueue, flavor: &String) -> Option<Seconds> {
    let reservations =
        overview.workloads.iter().filter_map(|workload| workload.reservation.as_ref());
    let deadlines = reservations
        .filter(|held| held.cluster_queue == queue.metadata.name && held.flavors.contains(flavor))
        .filter_map(|held| held.deadline);
    Some(deadlines.min()?.since(overview.read_at))
}

fn is_cap_wanted(overview: &Overview, cap: &CapId, filter: &ViewFilter) -> bool {
    let wanted_name = match cap.scope {
        Scope::Namespace => filter.namespace.as_ref(),
        Scope::Team => filter.team.as_ref(),
        Scope::User => None,
    };
    let policy_applies = |namespace: &String| {
        overview.snapshot.matching(namespace, true).any(|(policy, _)| policy.name == cap.policy)
    };
    wanted_name.is_none_or(|name| cap.name == *name || cap.name == OTHERS)
        && filter.namespace.as_ref().is_none_or(policy_applies)
}

/// Lists each cap that a policy names, and each one under a policy's `*` that is in use. `in_use` is
/// None if the journal could not be read.
fn caps(
    snapshot: &Snapshot,
    in_use: Option<&[(Consumer, Gpus)]>,
    now: Time,
) -> Vec<(CapId, CapCapacity)> {
    let snapshot = snapshot.with_gpus_in_use(in_use.unwrap_or_default().to_vec());
    let limits = Limits::from_published(&snapshot, &Account::default(), now);
    let used_caps: Vec<&CapId> = limits.cap_usage().caps().collect();
    let mut caps = Vec::new();
    for policy in snapshot.policies() {
        for scope in Scope::ALL {
            let mut names: Vec<&String> =
                scope.quota(policy).into_iter().flat_map(BTreeMap::keys).collect();
            let used = used_caps.iter().filter(|id| id.policy == policy.name && id.scope == scope);
            names.extend(used.map(|id| &id.name));
            names.sort_by_key(|name| (*name == OTHERS, *name));
            names.dedup();
            for name in names {
                if let Some(limit) = scope.entry_for(policy, Some(name)).limit() {
                    caps.push(Cap::of(policy, scope, name, limit));
                }
            }
        }
    }

    // The fit of a request for nothing shows the room under each cap.
    let request =
        FitRequest { demand: &Demand::default(), caps: &caps, running_on: &[], start: now };
    let fit = limits.fit(request);
    let describe = |fit: CapFit| {
        // An unused `*` entry stands for many caps, and so has no use of its own.
        let has_use =
            in_use.is_some() && (fit.cap.id.name != OTHERS || used_caps.contains(&&fit.cap.id));
        (fit.cap.id.clone(), CapCapacity::of(&fit, has_use))
    };
    fit.caps.into_iter().map(describe).collect()
}

impl CapCapacity {
    fn of(fit: &CapFit, has_use: bool) -> Self {
        let Cap { id, limit, on_exhausted } = &fit.cap;
        let availability = match fit.room() {
            Gpus::ZERO => Availability::Full(None),
            room => Availability::Free(room.to_string()),
        };
        Self {
            policy: id.policy.clone(),
            is_enforced: *on_exhausted != OnExhausted::Warn,
            scope: id.scope,
            name: (id.name != OTHERS).then(|| id.name.clone()),
            limit: limit.number(),
            used: has_use.then(|| fit.used.number()),
            used_percent: if has_use { percent(fit.used.units(), limit.units()) } else { None },
            availability: has_use.then_some(availability),
        }
    }
}

fn hardware(nodes: &[GpuNode]) -> Vec<HardwareCapacity> {
    let mut by_model: BTreeMap<&str, Vec<&GpuNode>> = BTreeMap::new();
    for node in nodes {
        by_model.entry(&node.model).or_default().push(node);
    }
    let add_up = |(model, nodes): (&str, Vec<&GpuNode>)| {
        let usable_nodes = || nodes.iter().filter(|node| node.is_usable);
        let installed: Gpus = nodes.iter().map(|node| node.gpus).sum();
        let usable: Gpus = usable_nodes().map(|node| node.gpus).sum();
        let are_pods_known = nodes.iter().all(|node| node.requested.is_some());
        let requested: Option<Gpus> =
            are_pods_known.then(|| usable_nodes().filter_map(|node| node.requested).sum());
        HardwareCapacity {
            model: model.to_owned(),
            nodes: nodes.len(),
            installed: installed.number(),
            usable: usable.number(),
            requested: requested.map(Gpus::number),
            requested_percent: requested.and_then(|gpus| percent(gpus.units(), usable.units())),
        }
    };
    by_model.into_iter().map(add_up).collect()
}
