//! Whether a requester is the controller of the owner that it names, and what the caller may do.
//!
//! Anyone can write an ownerReference. A controller is recognised by its right to update the owner's
//! status or finalizers, which Kubernetes' `edit` and `admin` roles do not give.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};

use super::client::{ApiError, Client};
use crate::api::Resource;

const ALLOWED_TTL: Duration = Duration::from_secs(300);
/// A denial is cached only briefly, because an operator can start before its role is bound.
const DENIED_TTL: Duration = Duration::from_secs(5);
const MAX_ENTRIES: usize = 10_000;

/// A requester, and the kind and namespace of the owner that it names.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AccessQuery {
    pub user: String,
    pub groups: Vec<String>,
    pub owner: Resource,
    pub namespace: String,
}

struct CachedAnswer {
    is_controller: bool,
    expires: Instant,
}

/// Sends SubjectAccessReviews, and caches their answers.
#[derive(Default)]
pub struct AccessCache(Mutex<HashMap<AccessQuery, CachedAnswer>>);

impl AccessCache {
    /// Whether the requester has a controller's rights over the owner.
    pub async fn is_controller(
        &self,
        client: &Client,
        query: AccessQuery,
    ) -> Result<bool, ApiError> {
        if let Some(cached) = self.answers().get(&query)
            && Instant::now() < cached.expires
        {
            return Ok(cached.is_controller);
        }
        let is_controller = may_update(client, &query, "status").await?
            || may_update(client, &query, "finalizers").await?;
        let ttl = if is_controller { ALLOWED_TTL } else { DENIED_TTL };
        let mut answers = self.answers();
        if answers.len() >= MAX_ENTRIES {
            answers.clear();
        }
        answers.insert(query, CachedAnswer { is_controller, expires: Instant::now() + ttl });
        Ok(is_controller)
    }

    fn answers(&self) -> MutexGuard<'_, HashMap<AccessQuery, CachedAnswer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Something that the caller may want to do.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub verb: &'static str,
    pub group: &'static str,
    /// The plural, or `plural/subresource`.
    pub resource: &'static str,
    /// None means every namespace, or an object that has none.
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl Access {
    pub fn to(verb: &'static str, resource: Resource) -> Self {
        Self { verb, group: resource.group(), resource: resource.plural, ..Self::default() }
    }

    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }
}

/// Returns the name under which the API server knows the caller.
pub async fn who_am_i(client: &Client) -> Result<Option<String>, ApiError> {
    let review = client.cluster_scoped().create(&SelfSubjectReview::default()).await?;
    Ok(review.status.and_then(|status| status.user_info?.username))
}

pub async fn may_i(client: &Client, access: &Access) -> Result<bool, ApiError> {
    let mut parts = access.resource.split('/').map(str::to_owned);
    let attributes = ResourceAttributes {
        verb: Some(access.verb.to_owned()),
        group: Some(access.group.to_owned()),
        resource: parts.next(),
        subresource: parts.next(),
        namespace: access.namespace.clone(),
        name: access.name.clone(),
        ..ResourceAttributes::default()
    };
    let spec = SelfSubjectAccessReviewSpec {
        resource_attributes: Some(attributes),
        ..SelfSubjectAccessReviewSpec::default()
    };
    let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
    let answer = client.cluster_scoped().create(&review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

async fn may_update(
    client: &Client,
    query: &AccessQuery,
    subresource: &str,
) -> Result<bool, ApiError> {
    let attributes = ResourceAttributes {
        verb: Some("update".to_owned()),
        group: Some(query.owner.group().to_owned()),
        resource: Some(query.owner.plural.to_owned()),
        subresource: Some(subresource.to_owned()),
        namespace: Some(query.namespace.clone()),
        ..ResourceAttributes::default()
    };
    let spec = SubjectAccessReviewSpec {
        user: Some(query.user.clone()),
        groups: Some(query.groups.clone()),
        resource_attributes: Some(attributes),
        ..SubjectAccessReviewSpec::default()
    };
    let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
    let answer = client.cluster_scoped().create(&review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
