//! Caps on GPUs at once: which of a policy's apply to whom.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::compile::{Allowed, Policy};
use super::finding::Code;
use super::snapshot::Snapshot;
use crate::model::gpus::Gpus;
use crate::model::prose::quoted;

pub const OTHERS: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Namespace,
    Team,
    User,
}

/// Whose GPUs a workload's are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Holder {
    pub namespace: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

/// What one quota map says of one holder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    Unlimited,
    UpTo(Gpus),
    NotListed,
}

impl Allowance {
    pub fn limit(self) -> Option<Gpus> {
        match self {
            Self::UpTo(limit) => Some(limit),
            Self::Unlimited | Self::NotListed => None,
        }
    }
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Namespace, Self::Team, Self::User];

    pub fn name_in(self, holder: &Holder) -> Option<&str> {
        match self {
            Self::Namespace => Some(&holder.namespace),
            Self::Team => holder.team.as_deref(),
            Self::User => holder.user.as_deref(),
        }
    }

    /// None when the rule is off.
    pub fn quota(self, policy: &Policy) -> Option<&BTreeMap<String, u32>> {
        let quota = match self {
            Self::Namespace => &policy.spec.namespace_gpu_quota,
            Self::Team => &policy.spec.team_gpu_quota,
            Self::User => &policy.spec.user_gpu_quota,
        };
        quota.as_ref().filter(|quota| !quota.is_empty())
    }

    pub fn allowance(self, policy: &Policy, name: Option<&str>) -> Allowance {
        let Some(quota) = self.quota(policy) else { return Allowance::Unlimited };
        // One service account submits for many people, so a person's cap would starve it.
        let is_robot = self == Self::User
            && name.is_some_and(|name| name.starts_with("system:serviceaccount:"));
        match (name.and_then(|name| quota.get(name)), quota.get(OTHERS)) {
            (Some(limit), _) => Allowance::UpTo(Gpus::whole(*limit)),
            (None, Some(_)) if is_robot => Allowance::Unlimited,
            (None, Some(limit)) => Allowance::UpTo(Gpus::whole(*limit)),
            (None, None) => Allowance::NotListed,
        }
    }

    pub fn rule(self) -> &'static str {
        match self {
            Self::Namespace => "namespaceGPUQuota",
            Self::Team => "teamGPUQuota",
            Self::User => "userGPUQuota",
        }
    }

    pub fn over(self) -> Code {
        match self {
            Self::Namespace => Code::OverNamespaceQuota,
            Self::Team => Code::OverTeamQuota,
            Self::User => Code::OverUserQuota,
        }
    }

    pub fn not_listed(self) -> Code {
        match self {
            Self::Namespace => Code::NamespaceNotInQuotaMap,
            Self::Team => Code::TeamNotInQuotaMap,
            Self::User => Code::UserNotInQuotaMap,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One pool of GPUs under one policy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CapId {
    pub policy: String,
    pub scope: Scope,
    /// `*` for the pool that unnamed teams, or unknown submitters, share.
    pub name: String,
}

impl fmt::Display for CapId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            OTHERS => write!(f, "the pool that unnamed {}s share", self.scope),
            name => write!(f, "{} {}", self.scope, quoted(name)),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cap {
    pub id: CapId,
    pub limit: Gpus,
    /// False under Warn and Audit.
    pub binds: bool,
    /// Whether work over it waits, rather than being rejected.
    pub holds: bool,
}

/// The caps of one snapshot.
#[derive(Default)]
pub struct Caps {
    /// Teams that an administrator has written down somewhere. Any other is the submitter's own
    /// word, and a new spelling must not bring a new allowance.
    named_teams: HashSet<String>,
}

impl Caps {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut named_teams = HashSet::new();
        let keys: HashSet<&str> =
            snapshot.policies().iter().map(|policy| policy.team_key()).collect();
        for (_, namespace) in snapshot.facts.namespaces.iter() {
            named_teams.extend(keys.iter().filter_map(|key| namespace.labels.get(*key)).cloned());
        }
        for policy in snapshot.policies() {
            named_teams
                .extend(Scope::Team.quota(policy).into_iter().flat_map(BTreeMap::keys).cloned());
            if let Some(Allowed::OneOf(teams)) = policy.label_values.get(policy.team_key()) {
                named_teams.extend(teams.iter().cloned());
            }
        }
        Self { named_teams }
    }

    /// The caps that this holder's GPUs count against.
    pub fn on(&self, snapshot: &Snapshot, holder: &Holder) -> Vec<Cap> {
        let mut caps = Vec::new();
        for (policy, _) in snapshot.matching(&holder.namespace, true) {
            for scope in Scope::ALL {
                let name = scope.name_in(holder);
                let Some(limit) = scope.allowance(policy, name).limit() else { continue };
                let name =
                    name.filter(|name| scope != Scope::Team || self.named_teams.contains(*name));
                caps.push(Cap {
                    id: CapId {
                        policy: policy.name.clone(),
                        scope,
                        name: name.unwrap_or(OTHERS).to_owned(),
                    },
                    limit,
                    binds: policy.enforces(),
                    holds: policy.spec.hold_on_quota_exhausted != Some(false),
                });
            }
        }
        caps
    }

    pub fn usage<'a>(
        &self,
        snapshot: &Snapshot,
        in_use: impl IntoIterator<Item = (&'a Holder, Gpus)>,
    ) -> HashMap<CapId, Gpus> {
        let mut usage: HashMap<CapId, Gpus> = HashMap::new();
        for (holder, gpus) in in_use {
            for cap in self.on(snapshot, holder) {
                *usage.entry(cap.id).or_default() += gpus;
            }
        }
        usage
    }
}
