//! The connection to the API server.
//!
//! Built-in kinds that gpugate writes whole, such as ConfigMaps and Leases, go through a
//! [`TypedApi`]. Job kinds and custom resources are read as plain JSON, because their types are not
//! known at compile time and no field may be lost.

use std::path::Path;
use std::time::Duration;

use hyper::header::{HeaderValue, USER_AGENT};
use kube::api::{Api, ListParams, Patch, PatchParams, PostParams};
use kube::client::retry::RetryPolicy;
use kube::client::{ClientBuilder, ConfigExt};
use kube::core::{ClusterResourceScope, NamespaceResourceScope};
use serde_json::{Value, json};
use tower::ServiceBuilder;
use tower::buffer::BufferLayer;
use tower::retry::RetryLayer;

pub use super::error::ApiError;
use super::list::{self, PageEnd, Selection};
use super::raw::{RawObject, name_of, namespace_of};
pub use super::raw::{key_of, version_of};
use super::typed::{TypedApi, with_deadline};
use super::{clock, kubeconfig};
use crate::api::Resource;
use crate::model::labels::is_dns_name;

/// Our name in `managedFields`. An apply states it. For any other write, the API server takes it
/// from the part of the user agent before the slash.
pub const FIELD_MANAGER: &str = "gpugate";
const AGENT: &str = concat!("gpugate/", env!("CARGO_PKG_VERSION"));
/// A call that gets 429, 503 or 504 is repeated this often. Unless the API server names a delay, that
/// takes under a second, so that a lasting failure is reported as what it is.
const RETRIES: u32 = 5;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(10);

const VISIBLE_QUEUES: Resource = Resource {
    api_version: "visibility.kueue.x-k8s.io/v1beta2",
    kind: "LocalQueue",
    plural: "localqueues",
};
/// Without a limit, Kueue returns only the first 1,000.
const PENDING_WORKLOADS: &str = "pendingworkloads?limit=100000";

/// A connection to one cluster. It is cheap to clone. A `key` is `name` or `namespace/name`.
#[derive(Clone)]
pub struct Client(kube::Client);

/// A client, and the namespace that gpugate is installed in.
#[derive(Clone)]
pub struct NamespacedClient {
    pub client: Client,
    pub namespace: String,
}

impl NamespacedClient {
    /// The message for a namespace in which no leader has written a journal.
    pub fn has_no_journal(&self) -> String {
        format!(
            "namespace {} has no journal; if gpugate runs in another, name it with --gpugate-namespace",
            self.namespace
        )
    }

    /// Calls for a built-in kind in gpugate's namespace.
    pub fn api<K>(&self) -> TypedApi<K>
    where
        K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        self.client.namespaced(&self.namespace)
    }
}

impl Client {
    /// With neither argument, this tries `KUBECONFIG`, then `~/.kube/config`, then the pod's service
    /// account.
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
    ) -> Result<Self, ApiError> {
        let mut config = kubeconfig::load(kubeconfig, context)?;
        config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
        // kube would run a plugin three times, and each run can ask the user to log in. A plugin that
        // gives a certificate and no token is still left to kube.
        let token = config.auth_layer().map_err(ApiError::config)?;
        if token.is_some() {
            config.auth_info.exec = None;
        }
        config.default_retry = false;
        let retries = RetryPolicy::new(FIRST_RETRY_DELAY, Duration::from_secs(1), RETRIES, true);
        let layers = ServiceBuilder::new()
            .layer(RetryLayer::new(retries.map_err(ApiError::config)?))
            .layer(BufferLayer::new(1024))
            .option_layer(token)
            .map_future(clock::set_by)
            .layer(BufferLayer::new(1024));
        let builder = ClientBuilder::try_from(config).map_err(ApiError::config)?;
        Ok(Self(builder.with_layer(&layers).build()))
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.0.default_namespace()
    }

    /// Calls for a built-in kind in one namespace.
    pub fn namespaced<K>(&self, namespace: &str) -> TypedApi<K>
    where
        K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        TypedApi(Api::namespaced(self.0.clone(), namespace))
    }

    /// Calls for a built-in kind that has no namespace.
    pub fn cluster_scoped<K>(&self) -> TypedApi<K>
    where
        K: kube::Resource<DynamicType = (), Scope = ClusterResourceScope>,
    {
        TypedApi(Api::all(self.0.clone()))
    }

    /// Returns None if the object does not exist, or if its CRD is not installed.
    pub async fn get(&self, resource: Resource, key: &str) -> Result<Option<Value>, ApiError> {
        let (namespace, name) = split_key(key);
        let object = TypedApi(self.raw(resource, namespace)).get(name).await?;
        Ok(object.map(|object| object.value))
    }

    /// Takes a new object through admission, and stores nothing.
    pub async fn dry_run(&self, resource: Resource, object: &Value) -> Result<Value, ApiError> {
        let api = self.raw(resource, namespace_of(object));
        let params = PostParams { dry_run: true, ..PostParams::default() };
        Ok(with_deadline(api.create(&params, &object.clone().into())).await?.value)
    }

    /// Replaces an object that was read earlier. Fails with 409 if it has changed since.
    pub async fn replace(&self, resource: Resource, object: Value) -> Result<(), ApiError> {
        let object = RawObject::from(object);
        let api = self.raw(resource, namespace_of(&object.value));
        let name = name_of(&object.value).unwrap_or_default();
        with_deadline(api.replace(name, &PostParams::default(), &object)).await?;
        Ok(())
    }

    /// Sends a JSON merge patch, and returns the object as stored.
    pub async fn patch(
        &self,
        resource: Resource,
        key: &str,
        patch: &Value,
    ) -> Result<Value, ApiError> {
        let (namespace, name) = split_key(key);
        let api = self.raw(resource, namespace);
        let stored =
            with_deadline(api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await?;
        Ok(stored.value)
    }

    /// Sends a JSON merge patch to the object's status, and returns the object as stored.
    pub async fn patch_status(
        &self,
        resource: Resource,
        key: &str,
        patch: &Value,
    ) -> Result<Value, ApiError> {
        let (namespace, name) = split_key(key);
        let (api, params) = (self.raw(resource, namespace), PatchParams::default());
        Ok(with_deadline(api.patch_status(name, &params, &Patch::Merge(patch))).await?.value)
    }

    /// Creates or overwrites an object by server-side apply.
    pub async fn apply(&self, resource: Resource, object: &Value) -> Result<(), ApiError> {
        let api = self.raw(resource, namespace_of(object));
        let (name, params) = (name_of(object), PatchParams::apply(FIELD_MANAGER).force());
        with_deadline(api.patch(name.unwrap_or_default(), &params, &Patch::Apply(object))).await?;
        Ok(())
    }

    /// Writes a status by server-side apply, which leaves other writers' entries in a keyed list
    /// alone. The apply is forced, because Kueue takes ownership of every entry with each of its own
    /// writes. It removes the fields that an earlier apply by `manager` set and this one omits.
    pub async fn apply_status(
        &self,
        manager: &str,
        resource: Resource,
        metadata: &Value,
        status: &Value,
    ) -> Result<Value, ApiError> {
        let object = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": metadata,
            "status": status,
        });
        let api = self.raw(resource, namespace_of(&object));
        let name = name_of(&object).unwrap_or_default();
        let params = PatchParams::apply(manager).force();
        Ok(with_deadline(api.patch_status(name, &params, &Patch::Apply(&object))).await?.value)
    }

    /// Succeeds also if the object is already gone.
    pub async fn delete(&self, resource: Resource, key: &str) -> Result<(), ApiError> {
        let (namespace, name) = split_key(key);
        TypedApi(self.raw(resource, namespace)).delete(name).await
    }

    /// Lists the objects for which `keep` is true. The list is empty if the CRD is not installed.
    pub async fn list(
        &self,
        resource: Resource,
        namespace: Option<&str>,
        keep: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>, ApiError> {
        let mut kept = Vec::new();
        let take = |object| kept.extend(Some(object).filter(&keep));
        self.for_each(resource, Selection::within(namespace), take).await?;
        Ok(kept)
    }

    /// Calls `on_object` for each selected object. There are none if the CRD is not installed.
    pub async fn for_each(
        &self,
        resource: Resource,
        selection: Selection<'_>,
        on_object: impl FnMut(Value),
    ) -> Result<(), ApiError> {
        self.for_each_with_progress(resource, selection, on_object, drop).await
    }

    pub async fn for_each_with_progress(
        &self,
        resource: Resource,
        selection: Selection<'_>,
        on_object: impl FnMut(Value),
        on_page: impl FnMut(PageEnd),
    ) -> Result<(), ApiError> {
        if selection.namespace.is_none_or(is_dns_name) {
            if_found(list::objects(self, resource, selection, on_object, on_page).await)?;
        }
        Ok(())
    }

    /// Whether the caller may list this resource in all namespaces. Only a 403 counts as no.
    pub async fn may_list(&self, resource: Resource) -> bool {
        let api = self.raw(resource, None);
        let first = with_deadline(api.list(&ListParams::default().limit(1))).await;
        !first.is_err_and(|error| error.has_code(403))
    }

    /// Whether the API server serves the resource's group in that version.
    pub async fn serves(&self, resource: Resource) -> Result<bool, ApiError> {
        let discovery = with_deadline(self.0.list_api_group_resources(resource.api_version)).await;
        Ok(if_found(discovery)?.is_some())
    }

    /// The Workloads that wait in a LocalQueue, in order, from Kueue's visibility API.
    pub async fn pending(&self, namespace: &str, queue: &str) -> Result<Option<Value>, ApiError> {
        let queues = TypedApi(self.raw(VISIBLE_QUEUES, Some(namespace)));
        if !queues.could_exist(queue) {
            return Ok(None);
        }
        let summary = with_deadline(queues.0.get_subresource(PENDING_WORKLOADS, queue)).await;
        Ok(if_found(summary)?.map(|summary| summary.value))
    }

    /// kube's `Api` for any resource, in one namespace or across all of them.
    pub(super) fn raw(&self, resource: Resource, namespace: Option<&str>) -> Api<RawObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.0.clone(), namespace, &resource),
            None => Api::all_with(self.0.clone(), &resource),
        }
    }
}

/// Splits a key into its namespace, if it has one, and its name.
fn split_key(key: &str) -> (Option<&str>, &str) {
    key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name))
}

/// Turns a 404 into None.
fn if_found<T>(answer: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match answer {
        Err(error) if error.has_code(404) => Ok(None),
        other => other.map(Some),
    }
}
