//! Hardware on nodes, and the room under policy caps. Neither says anything of the other.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::api::loose::Loose;
use crate::model::catalogue::Catalogue;
use crate::model::field::Field;
use crate::model::gpus::Gpus;
use crate::model::json::Json;
use crate::model::pod;
use crate::policy::caps::{CapId, Caps, Holder, OTHERS, Scope};
use crate::policy::snapshot::Snapshot;

pub struct Node {
    model: String,
    gpus: Gpus,
    is_usable: bool,
    /// By the pods on it, if all of those could be seen.
    requested: Option<Gpus>,
}

impl Node {
    /// None if it advertises no accelerator.
    pub fn of(node: &Value, requested: Option<Gpus>, catalogue: &Catalogue) -> Option<Self> {
        let found =
            pod::resources(&Field::root(&Json::of(node.at("/status/allocatable"))), catalogue)
                .ok()?;
        let model = catalogue
            .model_labels()
            .find_map(|key| node.mark(key))
            .or(found.keys().next().map(String::as_str))?;
        let is_usable = node.is("Ready") && *node.at("/spec/unschedulable") != true;
        (!found.is_empty()).then(|| Self {
            model: model.to_owned(),
            gpus: found.values().copied().sum(),
            is_usable,
            requested,
        })
    }
}

#[derive(Default)]
pub struct Hardware {
    pub nodes: usize,
    pub installed: Gpus,
    /// On nodes that are ready and not cordoned.
    pub usable: Gpus,
    /// On those nodes.
    pub requested: Option<Gpus>,
}

pub fn by_model(nodes: &[Node]) -> BTreeMap<&str, Hardware> {
    let mut models: BTreeMap<&str, Hardware> = BTreeMap::new();
    for node in nodes {
        let hardware = models.entry(&node.model).or_default();
        let if_usable = |gpus| if node.is_usable { gpus } else { Gpus::ZERO };
        hardware.nodes += 1;
        hardware.installed += node.gpus;
        hardware.usable += if_usable(node.gpus);
        hardware.requested =
            node.requested.map(|gpus| hardware.requested.unwrap_or_default() + if_usable(gpus));
    }
    models
}

pub struct Room {
    pub id: CapId,
    pub limit: Gpus,
    pub binds: bool,
    /// None where the journal may not be read, and for the entry that stands for everyone else.
    pub used: Option<Gpus>,
}

/// Each cap that a policy names, and each under its `*` that is in use.
pub fn caps(snapshot: &Snapshot, in_use: Option<&[(Holder, Gpus)]>) -> Vec<Room> {
    let usage = in_use.map(|all| {
        Caps::of(snapshot).usage(snapshot, all.iter().map(|(holder, gpus)| (holder, *gpus)))
    });
    let mut rooms = Vec::new();
    for (policy, scope) in
        snapshot.policies().iter().flat_map(|policy| Scope::ALL.map(|scope| (policy, scope)))
    {
        let used = usage
            .iter()
            .flat_map(|usage| usage.keys())
            .filter(|id| id.policy == policy.name && id.scope == scope);
        let mut names: Vec<&String> = scope
            .quota(policy)
            .into_iter()
            .flat_map(BTreeMap::keys)
            .chain(used.map(|id| &id.name))
            .collect();
        names.sort_by_key(|name| (*name == OTHERS, *name));
        names.dedup();
        for name in names {
            let id = CapId { policy: policy.name.clone(), scope, name: name.clone() };
            let used = usage.as_ref().and_then(|usage| {
                usage.get(&id).copied().or((name != OTHERS).then_some(Gpus::ZERO))
            });
            rooms.extend(scope.allowance(policy, Some(name)).limit().map(|limit| Room {
                id,
                limit,
                binds: policy.enforces(),
                used,
            }));
        }
    }
    rooms
}
