//! The policies and the exceptions.

use super::listing::Listing;
use super::overview::Overview;
use crate::api::{EXCEPTIONS, POLICIES};
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::time::Time;
use crate::policy::finding::Code;
use crate::policy::spec::Mode;

pub struct PoliciesView {
    pub policies: Listing<PolicySummary>,
    pub exceptions: Listing<ExceptionSummary>,
}

pub struct PolicySummary {
    pub policy: ObjectRef,
    pub mode: Mode,
    /// Its first validation error, if it is malformed.
    pub error: Option<String>,
    pub version: String,
    pub priority: i64,
    /// Whether the viewer may not read the Namespace that its selector would be tested on.
    pub may_not_apply: bool,
}

pub struct ExceptionSummary {
    pub exception: ObjectRef,
    pub namespaces: Vec<String>,
    pub codes: Vec<Code>,
    pub error: Option<String>,
    pub expires: Time,
    pub has_expired: bool,
}

impl PoliciesView {
    /// For one namespace, only those that apply there.
    pub fn of(overview: &Overview) -> Self {
        let (snapshot, namespace) = (&overview.snapshot, overview.namespace.as_ref());
        let applying: Vec<_> = match namespace {
            Some(namespace) => snapshot.matching(namespace, true).collect(),
            None => snapshot.policies().iter().map(|policy| (&**policy, None)).collect(),
        };
        let policies = applying.into_iter().map(|(policy, missing)| PolicySummary {
            policy: ObjectKind::Policy.named(&policy.name),
            mode: policy.spec.mode,
            error: policy.errors.first().map(ToString::to_string),
            version: policy.spec.version.clone(),
            priority: policy.spec.priority.into(),
            may_not_apply: missing.is_some(),
        });
        let exceptions = snapshot.exceptions.iter();
        let exceptions =
            exceptions.filter(|it| namespace.is_none_or(|name| it.spec.namespaces.contains(name)));
        let exceptions = exceptions.map(|it| ExceptionSummary {
            exception: ObjectKind::Exception.named(&it.name),
            namespaces: it.spec.namespaces.clone(),
            codes: it.spec.codes.clone(),
            error: it.errors.first().map(ToString::to_string),
            expires: it.spec.expires,
            has_expired: it.spec.expires <= overview.read_at,
        });
        let none = |what: &str| match namespace {
            Some(name) => format!("No {what} applies in namespace {name}."),
            None => format!("There is no {what}."),
        };
        Self {
            policies: overview.listing(POLICIES, policies.collect(), &none("policy")),
            exceptions: overview.listing(EXCEPTIONS, exceptions.collect(), &none("exception")),
        }
    }
}
