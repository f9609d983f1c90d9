//! Caps on GPUs at once: which of a policy's apply to whom.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::compile::Policy;
use super::finding::Code;
use crate::model::gpus::Gpus;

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
    Listed(Gpus),
    /// Through `"*"`.
    AsOthers(Gpus),
    NotListed,
}

impl Allowance {
    pub fn limit(self) -> Option<Gpus> {
        match self {
            Self::Listed(limit) | Self::AsOthers(limit) => Some(limit),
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
            (Some(limit), _) => Allowance::Listed(Gpus::whole(*limit)),
            (None, Some(_)) if is_robot => Allowance::Unlimited,
            (None, Some(limit)) => Allowance::AsOthers(Gpus::whole(*limit)),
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
