//! A small blocking client for the API server, on plain JSON.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{Request, Response};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use crate::{ValueExt, pki};

/// A client that trusts only these certificates, and never uses a proxy.
pub fn agent(ca: &str) -> Result<Agent> {
    let mut roots = Vec::new();
    for item in parse_pem(ca.as_bytes()) {
        if let PemItem::Certificate(certificate) = item? {
            roots.push(certificate);
        }
    }
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(pki::provider());
    let tls = tls.root_certs(RootCerts::new_with_certs(&roots)).build();
    let config = Agent::config_builder().tls_config(tls).proxy(None).http_status_as_error(false);
    Ok(config
        .max_idle_connections_per_host(32)
        .max_idle_connections(32)
        .timeout_global(Some(Duration::from_secs(1800)))
        .build()
        .into())
}

/// An HTTP response. A body that is not JSON is kept as a JSON string.
#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub body: Value,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn read(response: Response<ureq::Body>) -> Result<Self> {
        let warnings = response.headers().get_all("warning").iter();
        let warnings =
            warnings.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()).collect();
        let code = response.status().as_u16();
        let text = response.into_body().with_config().limit(u64::MAX).read_to_string()?;
        Ok(Self { code, body: serde_json::from_str(&text).unwrap_or(text.into()), warnings })
    }

    /// Returns the body, or an error unless the status is a success.
    pub fn ok(self) -> Result<Value> {
        ensure!(
            self.code < 300,
            "HTTP {}: {}",
            self.code,
            self.body.get("message").unwrap_or(&self.body)
        );
        Ok(self.body)
    }
}

/// A client with one user's identity. The `try_` methods return a refusal as a [`Reply`], and the
/// others as an error.
#[derive(Clone)]
pub struct Api {
    agent: Agent,
    pub url: String,
    pub ca: String,
    pub token: String,
    impersonates: Option<String>,
    pod_uid: Option<String>,
}

impl Api {
    pub fn new(url: String, ca: &str, token: String) -> Result<Self> {
        Ok(Self {
            agent: agent(ca)?,
            url,
            ca: ca.to_owned(),
            token,
            impersonates: None,
            pod_uid: None,
        })
    }

    /// A client that impersonates this user.
    pub fn as_user(&self, name: &str) -> Self {
        Self { impersonates: Some(name.to_owned()), ..self.clone() }
    }

    /// A client that acts as if its service account token were bound to the pod with this UID.
    pub fn bound_to(&self, uid: &str) -> Self {
        Self { pod_uid: Some(uid.to_owned()), ..self.clone() }
    }

    pub fn kubeconfig(&self, namespace: &str) -> String {
        let cluster = json!({"server": self.url, "certificate-authority-data": BASE64_STANDARD.encode(&self.ca)});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": self.token, "as": self.impersonates}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local", "namespace": namespace}}],
        });
        format!("{config:#}")
    }

    pub fn send(&self, method: &str, path: &str, body: &Value) -> Result<Reply> {
        Reply::read(self.open(method, path, body)?)
    }

    fn open(&self, method: &str, path: &str, body: &Value) -> Result<Response<ureq::Body>> {
        let content = match method {
            "PATCH" if path.contains("force=true") => "application/apply-patch+yaml",
            "PATCH" if body.is_array() => "application/json-patch+json",
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.forward(method, path, &[("content-type", content)], body.as_bytes())
    }

    /// Sends a raw request with this client's credentials.
    pub fn forward(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Response<ureq::Body>> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("authorization", format!("Bearer {}", self.token));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        if let Some(user) = &self.impersonates {
            request = request.header("impersonate-user", user);
        }
        if let Some(uid) = &self.pod_uid {
            request =
                request.header("impersonate-extra-authentication.kubernetes.io%2Fpod-uid", uid);
        }
        Ok(match body {
            [] => self.agent.run(request.body(())?)?,
            body => self.agent.run(request.body(body)?)?,
        })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.send("GET", path, &Value::Null)?.ok()
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        items_of(&self.get(path)?).with_context(|| format!("{path} is not a list"))
    }

    /// Gets the object as it is stored now.
    pub fn reread(&self, object: &Value) -> Result<Value> {
        self.get(&path_of(object))
    }

    pub fn try_create(&self, object: &Value) -> Result<Reply> {
        self.send("POST", &collection_of(object), object)
    }

    pub fn create(&self, object: &Value) -> Result<Value> {
        self.try_create(object)?.ok()
    }

    /// Applies the object server-side, and overrides conflicts.
    pub fn apply(&self, object: &Value) -> Result<Value> {
        self.send("PATCH", &format!("{}?fieldManager=test&force=true", path_of(object)), object)?
            .ok()
    }

    /// Sends a merge patch, or a JSON patch if `patch` is a list.
    pub fn try_patch(&self, object: &Value, patch: &Value) -> Result<Reply> {
        self.send("PATCH", &path_of(object), patch)
    }

    pub fn patch(&self, object: &Value, patch: &Value) -> Result<Value> {
        self.try_patch(object, patch)?.ok()
    }

    pub fn patch_status(&self, object: &Value, status: &Value) -> Result<Value> {
        self.send("PATCH", &format!("{}/status", path_of(object)), &json!({"status": status}))?.ok()
    }

    /// Deletes with background propagation, since most test clusters have no garbage collector to
    /// remove an `orphan` finalizer.
    pub fn delete(&self, object: &Value) -> Result<Value> {
        self.send("DELETE", &path_of(object), &json!({"propagationPolicy": "Background"}))?.ok()
    }

    /// Deletes as `kubectl delete --cascade=orphan` does, which needs a garbage collector.
    pub fn delete_orphaning(&self, object: &Value) -> Result<Value> {
        self.send("DELETE", &path_of(object), &json!({"propagationPolicy": "Orphan"}))?.ok()
    }

    /// An `ADDED` event for each object in a collection, and then an event for each change.
    pub fn watch(&self, path: &str) -> Result<impl Iterator<Item = Value> + use<>> {
        let (objects, changes) = self.list_and_watch(path)?;
        let existing = objects.into_iter().map(|object| json!({"type": "ADDED", "object": object}));
        Ok(existing.chain(changes))
    }

    /// The objects of a collection, and an event for each later change.
    pub fn list_and_watch(
        &self,
        path: &str,
    ) -> Result<(Vec<Value>, impl Iterator<Item = Value> + use<>)> {
        let list = self.get(path)?;
        let objects = items_of(&list).with_context(|| format!("{path} is not a list"))?;
        Ok((objects, self.watch_from(path, list.text("/metadata/resourceVersion"))?))
    }

    /// Every change to a collection after this resourceVersion. The API server closes a watch that
    /// falls behind, so a new one continues from the last event. The events end when that fails.
    pub fn watch_from(
        &self,
        path: &str,
        version: &str,
    ) -> Result<impl Iterator<Item = Value> + use<>> {
        let (api, path, mut version) = (self.clone(), path.to_owned(), version.to_owned());
        let mut events = api.open_watch(&path, &version)?;
        Ok(std::iter::from_fn(move || {
            loop {
                match events.next() {
                    None => events = api.open_watch(&path, &version).ok()?,
                    Some(event) if event.text("/type") == "ERROR" => return None,
                    Some(event) => {
                        version = event.text("/object/metadata/resourceVersion").to_owned();
                        return Some(event);
                    }
                }
            }
        }))
    }

    /// The events of one watch request.
    fn open_watch(&self, path: &str, version: &str) -> Result<impl Iterator<Item = Value> + use<>> {
        let response = self.open(
            "GET",
            &format!("{path}?watch=true&resourceVersion={version}"),
            &Value::Null,
        )?;
        ensure!(response.status() == 200, "cannot watch {path}: {}", response.status());
        let lines = BufReader::new(response.into_body().into_reader()).lines();
        Ok(lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()))
    }
}

/// The items of a list, each with its apiVersion and kind, which a list of a built-in kind leaves out.
fn items_of(list: &Value) -> Option<Vec<Value>> {
    let items = list.at("/items").as_array()?;
    let kind = list.text("/kind").trim_end_matches("List");
    let type_meta = json!({"apiVersion": list.at("/apiVersion"), "kind": kind});
    Some(items.iter().map(|item| crate::merged(item.clone(), &type_meta)).collect())
}

pub fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    }
}

/// The URL path of the collection that holds this object.
pub fn collection_of(object: &Value) -> String {
    let version = object.text("/apiVersion");
    let root = if version.contains('/') { "apis" } else { "api" };
    let within = match object.text("/metadata/namespace") {
        "" => String::new(),
        namespace => format!("namespaces/{namespace}/"),
    };
    format!("/{root}/{version}/{within}{}", plural(object.text("/kind")))
}

/// The URL path of this object.
pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), object.name())
}
