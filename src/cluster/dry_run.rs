//! Taking an object through admission without storing it, and keeping all that the API server says.

use http_body_util::BodyExt;
use kube::api::PostParams;
use kube::core::Request;
use serde_json::Value;

use super::client::{ApiError, Client};
use super::raw::{name_of, namespace_of};
use super::typed::with_deadline;
use crate::api::Resource;

pub struct DryRun {
    /// The HTTP status code.
    pub code: u16,
    /// The object as it would be stored, or the Status of a refusal.
    pub body: Value,
    pub warnings: Vec<String>,
}

impl DryRun {
    /// An object with a resourceVersion is sent as an update, and any other as a create.
    /// `api_version` is the object's own, which need not be the resource's.
    pub async fn of(
        client: &Client,
        resource: Resource,
        api_version: &str,
        object: &Value,
    ) -> Result<Self, ApiError> {
        let api = client.raw(resource, namespace_of(object));
        let path = Request::new(api.resource_url().replacen(resource.api_version, api_version, 1));
        let bytes = object.to_string().into_bytes();
        let params = PostParams { dry_run: true, ..PostParams::default() };
        let request = match object.pointer("/metadata/resourceVersion") {
            Some(_) => path.replace(name_of(object).unwrap_or_default(), &params, bytes),
            None => path.create(&params, bytes),
        };
        let (parts, body) = with_deadline(async {
            let request = request.map_err(kube::Error::BuildRequest)?.map(Into::into);
            let (parts, body) = api.into_client().send(request).await?.into_parts();
            Ok((parts, body.collect().await?.to_bytes()))
        })
        .await?;
        let headers = parts.headers.get_all(hyper::header::WARNING).into_iter();
        Ok(Self {
            code: parts.status.as_u16(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
            warnings: headers.filter_map(|header| warning_text(header.as_bytes())).collect(),
        })
    }
}

/// Kubernetes writes a warning as `299 - "text"`. The text has no control characters, so its
/// quoting is that of JSON.
fn warning_text(header: &[u8]) -> Option<String> {
    serde_json::from_slice(header.strip_prefix(b"299 - ")?).ok()
}
