//! The graph of how policies, queues, flavors, checks and cohorts refer to one another.

use std::collections::BTreeSet;

use serde::Serialize;

use super::listing::distinct;
use super::overview::Overview;
use crate::api::kueue::ClusterQueue;
use crate::model::keys;

/// The kinds in each column, from left to right.
const COLUMNS: [&[&str]; 4] =
    [&["Policy"], &["LocalQueue"], &["ClusterQueue"], &["Check", "Cohort", "Flavor"]];
const MAX_PER_COLUMN: usize = 24;

#[derive(Serialize)]
pub struct QueueMap {
    pub columns: [Vec<MapNode>; COLUMNS.len()],
    /// An edge may lead to a node that was left out of the columns.
    pub edges: Vec<MapEdge>,
    /// How many nodes were left out because their column is full.
    pub omitted: usize,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct MapNode {
    pub kind: &'static str,
    pub name: String,
}

#[derive(Serialize)]
pub struct MapEdge {
    pub from: MapNode,
    pub to: MapNode,
    pub kind: EdgeKind,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EdgeKind {
    /// A field of one object names the other.
    Declared,
    /// A policy's selector matches the queue's namespace.
    Inferred,
}

impl QueueMap {
    /// Returns None if no object refers to another.
    pub(super) fn of(overview: &Overview, cluster_queues: &[&ClusterQueue]) -> Option<Self> {
        let edges = edges(overview, cluster_queues);
        if edges.is_empty() {
            return None;
        }
        let nodes: BTreeSet<&MapNode> =
            edges.iter().flat_map(|edge| [&edge.from, &edge.to]).collect();
        let columns: [Vec<MapNode>; COLUMNS.len()] = COLUMNS.map(|kinds| {
            let in_column = nodes.iter().copied().filter(|node| kinds.contains(&node.kind));
            in_column.take(MAX_PER_COLUMN).cloned().collect()
        });
        let omitted = nodes.len() - columns.iter().map(Vec::len).sum::<usize>();
        Some(Self { columns, edges, omitted })
    }
}

fn edges(overview: &Overview, cluster_queues: &[&ClusterQueue]) -> Vec<MapEdge> {
    let node = |kind, name: &str| MapNode { kind, name: name.to_owned() };
    let mut edges = Vec::new();
    let mut add = |kind, from, to| edges.push(MapEdge { from, to, kind });
    for queue in &overview.local_queues {
        let local = node("LocalQueue", &queue.metadata.key());
        for (policy, missing_fact) in overview.snapshot.matching(&queue.metadata.namespace, true) {
            // If the Namespace could not be read, it is not known whether the selector matches.
            if missing_fact.is_none() {
                add(EdgeKind::Inferred, node("Policy", &policy.name), local.clone());
            }
        }
        add(EdgeKind::Declared, local, node("ClusterQueue", &queue.spec.cluster_queue));
    }
    for queue in cluster_queues {
        let flavors = distinct(queue.flavors().map(|flavor| flavor.name.as_str()));
        let flavors = flavors.iter().map(|name| node("Flavor", name));
        let checks = queue.checks().iter().map(|check| node("Check", &check.name));
        let cohort = queue.cohort().map(|name| node("Cohort", name));
        for target in flavors.chain(checks).chain(cohort) {
            add(EdgeKind::Declared, node("ClusterQueue", &queue.metadata.name), target);
        }
    }
    for check in &overview.checks {
        if let Some(parameters) = &check.spec.parameters
            && parameters.api_group == keys::GROUP
        {
            add(
                EdgeKind::Declared,
                node("Policy", &parameters.name),
                node("Check", &check.metadata.name),
            );
        }
    }
    edges
}
