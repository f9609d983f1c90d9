//! Finds the caps that apply to a consumer. A cap limits the GPUs in use at once, and comes from
//! one of a policy's quota maps. `limits` counts the GPUs against the caps.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::Serialize;

use super::budget::spec::OnExhausted;
use super::compile::{AllowedValues, Policy};
use super::finding::Code;
use super::snapshot::Snapshot;
use crate::model::account::Consumer;
use crate::model::gpus::Gpus;
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::prose::quoted;
use crate::model::username;

/// The key in a quota map for every name that the map does not list.
pub const OTHERS: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Namespace,
    Team,
    User,
}

/// Returns whether the policy has a quota map for any scope.
pub fn has_caps(policy: &Policy) -> bool {
    Scope::ALL.iter().any(|scope| scope.quota(policy).is_some())
}

/// What one quota map says of one consumer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QuotaEntry {
    Unlimited,
    UpTo(Gpus),
    NotListed,
}

impl QuotaEntry {
    pub fn limit(self) -> Option<Gpus> {
        match self {
            Self::UpTo(limit) => Some(limit),
            Self::Unlimited | Self::NotListed => None,
        }
    }
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Namespace, Self::Team, Self::User];

    pub fn name_in(self, consumer: &Consumer) -> Option<&str> {
        match self {
            Self::Namespace => Some(&consumer.namespace),
            Self::Team => consumer.team.as_deref(),
            Self::User => consumer.user.as_deref(),
        }
    }

    /// Returns the policy's quota map for this scope, or None if the map is absent or empty.
    pub fn quota(self, policy: &Policy) -> Option<&BTreeMap<String, u32>> {
        let quota = match self {
            Self::Namespace => &policy.spec.namespace_gpu_quota,
            Self::Team => &policy.spec.team_gpu_quota,
            Self::User => &policy.spec.user_gpu_quota,
        };
        quota.as_ref().filter(|quota| !quota.is_empty())
    }

    pub fn entry_for(self, policy: &Policy, name: Option<&str>) -> QuotaEntry {
        let Some(quota) = self.quota(policy) else { return QuotaEntry::Unlimited };
        // One service account submits for many people, so a person's cap would starve it.
        let is_service_account =
            self == Self::User && name.and_then(username::service_account).is_some();
        match (name.and_then(|name| quota.get(name)), quota.get(OTHERS)) {
            (Some(limit), _) => QuotaEntry::UpTo(Gpus::whole(*limit)),
            (None, Some(_)) if is_service_account => QuotaEntry::Unlimited,
            (None, Some(limit)) => QuotaEntry::UpTo(Gpus::whole(*limit)),
            (None, None) => QuotaEntry::NotListed,
        }
    }

    /// Returns the name of this scope's field in a policy's spec.
    pub fn spec_field(self) -> &'static str {
        match self {
            Self::Namespace => "namespaceGPUQuota",
            Self::Team => "teamGPUQuota",
            Self::User => "userGPUQuota",
        }
    }

    /// Returns the code for work that exceeds a cap of this scope.
    pub fn over_quota_code(self) -> Code {
        match self {
            Self::Namespace => Code::OverNamespaceQuota,
            Self::Team => Code::OverTeamQuota,
            Self::User => Code::OverUserQuota,
        }
    }

    pub fn not_listed_code(self) -> Code {
        match self {
            Self::Namespace => Code::NamespaceNotInQuotaMap,
            Self::Team => Code::TeamNotInQuotaMap,
            Self::User => Code::UserNotInQuotaMap,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Namespace => "namespace",
            Self::Team => "team",
            Self::User => "user",
        })
    }
}

/// One pool of GPUs under one policy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CapId {
    pub policy: String,
    pub scope: Scope,
    /// The namespace, team or user, or `*` for the pool that unnamed teams or unknown users share.
    pub name: String,
}

impl CapId {
    pub fn object(&self) -> ObjectRef {
        ObjectKind::Cap.named(&format!("{}/{}/{}", self.policy, self.scope, self.name))
    }

    /// Reads the name that [`Self::object`] gives.
    pub fn parse(text: &str) -> Option<Self> {
        let (policy, rest) = text.split_once('/')?;
        let (scope, name) = rest.split_once('/')?;
        let scope = Scope::ALL.into_iter().find(|it| it.to_string() == scope)?;
        Some(Self { policy: policy.to_owned(), scope, name: name.to_owned() })
    }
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
    /// What becomes of work that does not fit: `Hold`, `Deny`, or `Warn` in Warn and Audit mode.
    pub on_exhausted: OnExhausted,
}

impl Cap {
    pub fn of(policy: &Policy, scope: Scope, name: &str, limit: Gpus) -> Self {
        let on_exhausted = if !policy.enforces() {
            OnExhausted::Warn
        } else if policy.spec.hold_on_quota_exhausted == Some(false) {
            OnExhausted::Deny
        } else {
            OnExhausted::Hold
        };
        let id = CapId { policy: policy.name.clone(), scope, name: name.to_owned() };
        Self { id, limit, on_exhausted }
    }
}

/// Finds the caps that apply to a consumer, under one snapshot.
#[derive(Default)]
pub struct CapResolver {
    /// The teams that an administrator has named in a Namespace label, a quota map or a `oneOf`.
    /// All other teams share one pool, so that a submitter cannot get more GPUs by inventing a
    /// name.
    named_teams: HashSet<String>,
}

impl CapResolver {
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
            if let Some(AllowedValues::OneOf(teams)) = policy.label_values.get(policy.team_key()) {
                named_teams.extend(teams.iter().cloned());
            }
        }
        Self { named_teams }
    }

    pub fn is_named_team(&self, team: &str) -> bool {
        self.named_teams.contains(team)
    }

    /// Returns the teams that only one of the two resolvers knows by name.
    pub fn differing_teams(&self, other: &Self) -> HashSet<String> {
        self.named_teams.symmetric_difference(&other.named_teams).cloned().collect()
    }

    /// Returns the caps that this consumer's GPUs count against.
    pub fn caps_for(&self, snapshot: &Snapshot, consumer: &Consumer) -> Vec<Cap> {
        let mut caps = Vec::new();
        for (policy, _) in snapshot.matching(&consumer.namespace, true) {
            for scope in Scope::ALL {
                let name = scope.name_in(consumer);
                let Some(limit) = scope.entry_for(policy, name).limit() else { continue };
                let name =
                    name.filter(|name| scope != Scope::Team || self.named_teams.contains(*name));
                caps.push(Cap::of(policy, scope, name.unwrap_or(OTHERS), limit));
            }
        }
        caps
    }
}
