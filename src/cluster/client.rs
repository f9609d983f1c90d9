//! Calls to the API server, on plain JSON so that no field is lost to a type that lacks it.

use std::path::Path;
use std::time::Duration;

use hyper::{Method, Request, header};
use kube::api::ListParams;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use crate::api::Resource;
use crate::model::labels::is_dns_name;

/// The client has no read timeout of its own, and retries some failures by itself.
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {code}: {message}")]
    Status { code: u16, message: String },
    #[error("cannot reach the API server: {0}")]
    Transport(String),
    #[error("cannot load the cluster's configuration: {0}")]
    Config(String),
}

impl ApiError {
    pub fn has_code(&self, wanted: u16) -> bool {
        matches!(self, Self::Status { code, .. } if *code == wanted)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status { code: status.code, message: status.message },
            other => Self::Transport(root_cause(&other)),
        }
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[derive(Clone)]
pub struct Client(pub(super) kube::Client);

impl Client {
    /// With neither argument: `KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
    ) -> Result<Self, ApiError> {
        let failed = |error: &dyn std::error::Error| ApiError::Config(error.to_string());
        let options =
            KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
        let config = match (kubeconfig, context) {
            (None, None) => Config::infer().await.map_err(|e| failed(&e))?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await.map_err(|e| failed(&e))?,
            (Some(path), _) => {
                let file = Kubeconfig::read_from(path).map_err(|e| failed(&e))?;
                Config::from_custom_kubeconfig(file, &options).await.map_err(|e| failed(&e))?
            }
        };
        kube::Client::try_from(config).map(Self).map_err(|e| failed(&e))
    }

    /// The object at `name` or `namespace/name`. None also where its CRD is not installed.
    pub async fn get(&self, resource: Resource, key: &str) -> Result<Option<Value>, ApiError> {
        // Names come from users' labels, before Kubernetes has validated them.
        if !key.splitn(2, '/').all(is_dns_name) {
            return Ok(None);
        }
        match self.call(Method::GET, &object_url(resource, key), JSON, None).await {
            Err(error) if error.has_code(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn create(&self, resource: Resource, object: &Value) -> Result<Value, ApiError> {
        let namespace = object.pointer("/metadata/namespace").and_then(Value::as_str);
        self.call(Method::POST, &collection_url(resource, namespace), JSON, Some(object)).await
    }

    /// Takes a new object through admission, and stores nothing.
    pub async fn dry_run(&self, resource: Resource, object: &Value) -> Result<Value, ApiError> {
        let url =
            collection_url(resource, object.pointer("/metadata/namespace").and_then(Value::as_str));
        self.call(Method::POST, &format!("{url}?dryRun=All"), JSON, Some(object)).await
    }

    /// Whether the resource's group is installed in that version.
    pub async fn serves(&self, resource: Resource) -> Result<bool, ApiError> {
        match self.call(Method::GET, &format!("/apis/{}", resource.api_version), JSON, None).await {
            Err(error) if error.has_code(404) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// The Workloads that wait in a LocalQueue, in order, from Kueue's visibility API.
    pub async fn pending(&self, namespace: &str, queue: &str) -> Result<Option<Value>, ApiError> {
        let queues = Resource {
            api_version: "visibility.kueue.x-k8s.io/v1beta2",
            kind: "LocalQueue",
            plural: "localqueues",
        };
        if !is_dns_name(namespace) || !is_dns_name(queue) {
            return Ok(None);
        }
        let url = format!(
            "{}/pendingworkloads?limit=100000",
            object_url(queues, &format!("{namespace}/{queue}"))
        );
        match self.call(Method::GET, &url, JSON, None).await {
            Err(error) if error.has_code(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Creates the object or, if it has a resourceVersion, replaces that version.
    pub async fn put(&self, resource: Resource, object: &Value) -> Result<Value, ApiError> {
        match object.pointer("/metadata/resourceVersion").and_then(Value::as_str) {
            Some(_) => {
                self.call(Method::PUT, &object_url(resource, &key_of(object)), JSON, Some(object))
                    .await
            }
            None => self.create(resource, object).await,
        }
    }

    pub async fn patch(
        &self,
        resource: Resource,
        key: &str,
        patch: &Value,
    ) -> Result<Value, ApiError> {
        self.call(
            Method::PATCH,
            &object_url(resource, key),
            "application/merge-patch+json",
            Some(patch),
        )
        .await
    }

    /// Server-side apply, which leaves other writers' entries in a keyed list alone. It is forced,
    /// because Kueue takes ownership of every entry with each write of its own.
    pub async fn apply_status(
        &self,
        resource: Resource,
        metadata: &Value,
        status: &Value,
    ) -> Result<Value, ApiError> {
        let object = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "status": status});
        let url = format!(
            "{}/status?fieldManager=gpugate&force=true",
            object_url(resource, &key_of(&object))
        );
        self.call(Method::PATCH, &url, "application/apply-patch+yaml", Some(&object)).await
    }

    pub async fn delete(&self, resource: Resource, key: &str) -> Result<(), ApiError> {
        match self.call(Method::DELETE, &object_url(resource, key), JSON, None).await {
            Err(error) if !error.has_code(404) => Err(error),
            _ => Ok(()),
        }
    }

    /// The objects that `keep` takes. None where the CRD is not installed.
    pub async fn list(
        &self,
        resource: Resource,
        namespace: Option<&str>,
        keep: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>, ApiError> {
        let mut kept = Vec::new();
        self.pages(resource, namespace, "", |page, _| kept.extend(page.into_iter().filter(&keep)))
            .await?;
        Ok(kept)
    }

    /// The objects that fit a label selector, a page at a time, with how many are still to come.
    pub async fn pages(
        &self,
        resource: Resource,
        namespace: Option<&str>,
        labels: &str,
        mut take: impl FnMut(Vec<Value>, u64),
    ) -> Result<(), ApiError> {
        if namespace.is_some_and(|name| !is_dns_name(name)) {
            return Ok(());
        }
        let requests = kube::core::Request::new(collection_url(resource, namespace));
        let mut params = ListParams::default().limit(500).labels(labels);
        loop {
            let mut page = match self.send(requests.list(&params)).await {
                Err(error) if error.has_code(404) => return Ok(()),
                page => page?,
            };
            let remaining = page.pointer("/metadata/remainingItemCount").and_then(Value::as_u64);
            take(items(&mut page).collect(), remaining.unwrap_or(0));
            match page
                .pointer("/metadata/continue")
                .and_then(Value::as_str)
                .filter(|token| !token.is_empty())
            {
                Some(token) => params = params.continue_token(token),
                None => return Ok(()),
            }
        }
    }

    /// Whether the caller may list these in all namespaces, as far as is known.
    pub async fn may_list(&self, resource: Resource) -> bool {
        let first = self
            .call(Method::GET, &format!("{}?limit=1", collection_url(resource, None)), JSON, None)
            .await;
        !first.is_err_and(|error| error.has_code(403))
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.0.default_namespace()
    }

    /// The names of the objects with this label, without their contents.
    pub async fn names(
        &self,
        resource: Resource,
        namespace: &str,
        label: &str,
    ) -> Result<Vec<String>, ApiError> {
        let requests = kube::core::Request::new(collection_url(resource, Some(namespace)));
        let mut all =
            self.send(requests.list_metadata(&ListParams::default().labels(label))).await?;
        Ok(items(&mut all)
            .filter_map(|item| Some(item.pointer("/metadata/name")?.as_str()?.to_owned()))
            .collect())
    }

    async fn call(
        &self,
        method: Method,
        url: &str,
        content: &str,
        body: Option<&Value>,
    ) -> Result<Value, ApiError> {
        let request = Request::builder()
            .method(method)
            .uri(url)
            .header(header::CONTENT_TYPE, content)
            .header(header::USER_AGENT, concat!("gpugate/", env!("CARGO_PKG_VERSION")))
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        self.send(request).await
    }

    async fn send(
        &self,
        request: Result<Request<Vec<u8>>, impl std::error::Error>,
    ) -> Result<Value, ApiError> {
        let request = request.map_err(|error| ApiError::Transport(error.to_string()))?;
        match tokio::time::timeout(DEADLINE, self.0.request(request)).await {
            Ok(answer) => Ok(answer?),
            Err(_) => Err(ApiError::Transport(format!("no answer within {DEADLINE:?}"))),
        }
    }
}

const JSON: &str = "application/json";

fn items(list: &mut Value) -> impl Iterator<Item = Value> + use<> {
    list.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).into_iter().flatten()
}

fn collection_url(resource: Resource, namespace: Option<&str>) -> String {
    let root = if resource.group().is_empty() { "api" } else { "apis" };
    let within = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    format!("/{root}/{}/{within}{}", resource.api_version, resource.plural)
}

fn object_url(resource: Resource, key: &str) -> String {
    let (namespace, name) = key.split_once('/').map_or((None, key), |(ns, name)| (Some(ns), name));
    format!("{}/{name}", collection_url(resource, namespace))
}

/// `name`, or `namespace/name`.
pub fn key_of(object: &Value) -> String {
    let part = |name: &str| object.get("metadata")?.get(name)?.as_str();
    [part("namespace"), part("name")].into_iter().flatten().collect::<Vec<_>>().join("/")
}

pub fn version_of(object: &Value) -> Option<&str> {
    object.pointer("/metadata/resourceVersion")?.as_str()
}

/// A client, and the namespace that gpugate is installed in.
#[derive(Clone)]
pub struct NamespacedClient {
    pub client: Client,
    pub namespace: String,
}
