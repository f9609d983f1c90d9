//! The quota, the caps and the hardware, with how much of each is in use. None of them says alone what can start.

use std::collections::BTreeMap;

use serde_json::Number;

use crate::api::kueue::ClusterQueue;
use crate::api::{NODES, POLICIES};
use crate::limits::caps::CapUsage;
use crate::model::facts::FactKind;
use crate::model::gpus::Gpus;
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::policy::budget::spec::OnExhausted;
use crate::policy::caps::{Cap, CapId, OTHERS, Scope};
use crate::views::filter::ViewFilter;
use crate::views::flavor_access;
use crate::views::listing::{Listing, Unavailable, non_empty, percent};
use crate::views::local_reconciler::LocalReconciler;
use crate::views::overview::{GpuNode, Overview};
use crate::views::pod_use::HeldByPods;
use crate::views::quota::FlavorQuota;

pub struct SupplyView {
    pub quotas: Listing<QuotaUse>,
    pub caps: Listing<CapUse>,
    /// The lingering and unqueued pods.
    pub held_by_pods: Listing<HeldByPods>,
    pub hardware: Listing<HardwareCapacity>,
}

/// A ClusterQueue's quota for one accelerator on one flavor.
pub struct QuotaUse {
    pub cluster_queue: ObjectRef,
    pub flavor: ObjectRef,
    pub resource: String,
    /// The price of one GPU-hour. It is a range if the namespaces in view have different default prices.
    pub price: Result<Option<String>, Unavailable>,
    pub nominal: String,
    pub borrowing_limit: Option<String>,
    pub lending_limit: Option<String>,
    pub reserved: String,
    pub reserved_percent: Option<u128>,
    pub borrowed: Option<String>,
}

/// One of a policy's caps.
pub struct CapUse {
    pub id: CapId,
    pub is_enforced: bool,
    pub limit: Gpus,
    /// None for a `*` entry that stands for many caps.
    pub used: Result<Option<Gpus>, Unavailable>,
}

impl CapUse {
    fn of(Cap { id, limit, on_exhausted }: Cap, usage: Result<&CapUsage, Unavailable>) -> Self {
        let has_use = |usage: &CapUsage| id.name != OTHERS || usage.caps().any(|used| *used == id);
        let used = usage.map(|usage| has_use(usage).then(|| usage.under(&id)));
        Self { id, is_enforced: on_exhausted != OnExhausted::Warn, limit, used }
    }

    pub fn used_percent(&self) -> Option<u128> {
        percent(self.used.as_ref().ok()?.as_ref()?.units(), self.limit.units())
    }

    /// Says whose cap it is.
    pub fn whose(id: &CapId) -> String {
        match (id.scope, &*id.name) {
            (scope, OTHERS) => format!("each other {scope}"),
            (scope, name) => format!("{scope} {name}"),
        }
    }
}

/// The nodes with one model of accelerator.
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

impl SupplyView {
    pub fn of(
        overview: &Overview,
        local: Result<&LocalReconciler, Unavailable>,
        filter: &ViewFilter,
    ) -> Self {
        let no_nodes =
            "No node advertises an accelerator. Devices that only DRA offers are not counted here.";
        Self {
            quotas: quotas(overview, |_| true),
            caps: caps(overview, local.clone(), |id| is_cap_wanted(overview, id, filter)),
            held_by_pods: local.and_then(|local| held_by_pods(local, filter)),
            hardware: overview.listing(NODES, hardware(&overview.nodes), no_nodes),
        }
    }
}

fn held_by_pods(local: &LocalReconciler, filter: &ViewFilter) -> Listing<HeldByPods> {
    let (outlook, not_metered) = (local.outlook(), "Pods have not been metered yet.");
    let all = HeldByPods::all(outlook.ledger, &outlook.snapshot.settings, outlook.now);
    let mut all = all.ok_or_else(|| Unavailable::Empty(not_metered.to_owned()))?;
    all.retain(|it| filter.includes_owner(&it.job.namespace, it.team.as_deref()));
    non_empty(all, "No pod here holds a GPU beyond what is admitted.")
}

pub fn quotas(overview: &Overview, is_wanted: impl Fn(&QuotaUse) -> bool) -> Listing<QuotaUse> {
    let catalogue = &overview.snapshot.settings.catalogue;
    let mut prices = BTreeMap::new();
    let mut describe = |queue: &ClusterQueue, quota: FlavorQuota| QuotaUse {
        cluster_queue: ObjectKind::ClusterQueue.named(&queue.metadata.name),
        flavor: ObjectKind::ResourceFlavor.named(&quota.flavor),
        price: prices
            .entry(quota.flavor.clone())
            .or_insert_with(|| flavor_access::shown_price(overview, &quota.flavor))
            .clone(),
        nominal: quota.format(quota.nominal),
        borrowing_limit: quota.borrowing_limit(),
        lending_limit: quota.lending_limit(),
        reserved: quota.format(quota.reserved),
        reserved_percent: percent(quota.reserved, quota.nominal),
        borrowed: (quota.borrowed > 0).then(|| quota.format(quota.borrowed)),
        resource: quota.resource,
    };
    let mut quotas = Vec::new();
    for queue in overview.reachable_cluster_queues() {
        let of_gpus = FlavorQuota::all_of(queue)
            .into_iter()
            .filter(|it| catalogue.is_queue_accelerator(&it.resource));
        quotas.extend(of_gpus.map(|quota| describe(queue, quota)).filter(&is_wanted));
    }
    overview.listing(
        FactKind::ClusterQueue,
        quotas,
        "No ClusterQueue here has quota for an accelerator.",
    )
}

fn is_cap_wanted(overview: &Overview, cap: &CapId, filter: &ViewFilter) -> bool {
    let namespace = filter.namespace.as_deref();
    let wanted_name = match cap.scope {
        Scope::Namespace => namespace,
        Scope::Team => filter.team.as_deref().or(namespace.and_then(|it| overview.team_of(it))),
        Scope::User => None,
    };
    let has_own_entry = |name: &str| {
        let quota =
            overview.snapshot.policy(&cap.policy).and_then(|policy| cap.scope.quota(policy));
        quota.is_some_and(|quota| quota.contains_key(name))
    };
    let policy_applies = |namespace| {
        overview.snapshot.matching(namespace, true).any(|(it, _)| it.name == cap.policy)
    };
    wanted_name.is_none_or(|name| cap.name == name || (cap.name == OTHERS && !has_own_entry(name)))
        && namespace.is_none_or(policy_applies)
}

/// Lists each cap that a policy names, and each one under a policy's `*` that has been in use.
pub fn caps(
    overview: &Overview,
    local: Result<&LocalReconciler, Unavailable>,
    is_wanted: impl Fn(&CapId) -> bool,
) -> Listing<CapUse> {
    let outlook = local.map(LocalReconciler::outlook);
    let usage = outlook.as_ref().map(|it| it.limits.cap_usage());
    let in_use: Vec<&CapId> = usage.iter().flat_map(|usage| usage.caps()).collect();
    let mut caps = Vec::new();
    for policy in overview.snapshot.policies() {
        for scope in Scope::ALL {
            let mut names: Vec<&String> =
                scope.quota(policy).into_iter().flat_map(BTreeMap::keys).collect();
            let used = in_use.iter().filter(|id| id.policy == policy.name && id.scope == scope);
            names.extend(used.map(|id| &id.name));
            names.sort_by_key(|name| (*name == OTHERS, *name));
            names.dedup();
            let cap = |name: &String| {
                Some(Cap::of(policy, scope, name, scope.entry_for(policy, Some(name)).limit()?))
            };
            caps.extend(names.into_iter().filter_map(cap).filter(|cap| is_wanted(&cap.id)));
        }
    }
    let caps = caps.into_iter().map(|cap| CapUse::of(cap, usage.map_err(Clone::clone)));
    overview.listing(POLICIES, caps.collect(), "No policy caps GPUs here.")
}

/// Returns one cap, or None if its policy does not set it.
pub fn cap(
    overview: &Overview,
    local: Result<&LocalReconciler, Unavailable>,
    id: &CapId,
) -> Result<Option<CapUse>, Unavailable> {
    let policy = overview.if_visible(POLICIES, overview.snapshot.policy(&id.policy))?;
    let cap = policy.and_then(|it| {
        Some(Cap::of(it, id.scope, &id.name, id.scope.entry_for(it, Some(&id.name)).limit()?))
    });
    Ok(cap.map(|cap| CapUse::of(cap, local.map(|local| local.outlook().limits.cap_usage()))))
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
