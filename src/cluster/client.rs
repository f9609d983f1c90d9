//! Calls to the API server, on plain JSON so that no field is lost to a type that lacks it.

use std::path::Path;
use std::time::Duration;

use hyper::{Method, Request, header};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use serde_json::Value;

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
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
            .map_err(|error| ApiError::Transport(error.to_string()))?;
        match tokio::time::timeout(DEADLINE, self.0.request(request)).await {
            Ok(answer) => Ok(answer?),
            Err(_) => Err(ApiError::Transport(format!("no answer within {DEADLINE:?}"))),
        }
    }
}

const JSON: &str = "application/json";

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
