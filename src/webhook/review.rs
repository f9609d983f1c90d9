//! AdmissionReview on the wire.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use json_patch::Patch;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::model::json::Json;
use crate::model::prose::quoted;

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    #[serde(borrow)]
    api_version: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'a> {
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    pub kind: GroupKind<'a>,
    #[serde(borrow, default)]
    pub resource: GroupResource<'a>,
    #[serde(borrow, default)]
    pub sub_resource: Cow<'a, str>,
    #[serde(borrow, default)]
    pub namespace: Cow<'a, str>,
    pub operation: Operation,
    #[serde(borrow, default)]
    pub user_info: UserInfo<'a>,
    #[serde(borrow, default)]
    pub object: Json<'a>,
    #[serde(borrow, default)]
    pub old_object: Json<'a>,
    #[serde(default)]
    pub dry_run: Option<bool>,
}

#[derive(Deserialize)]
pub struct GroupKind<'a> {
    #[serde(borrow)]
    pub group: Cow<'a, str>,
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
pub struct GroupResource<'a> {
    #[serde(borrow)]
    pub group: Cow<'a, str>,
    #[serde(borrow)]
    pub resource: Cow<'a, str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Default, Deserialize)]
pub struct UserInfo<'a> {
    #[serde(borrow, default)]
    pub username: Cow<'a, str>,
    #[serde(borrow, default)]
    pub groups: Json<'a>,
    #[serde(borrow, default)]
    pub extra: Json<'a>,
}

impl<'a> Request<'a> {
    /// The error is a sentence for the refusal.
    pub fn parse(body: &'a [u8]) -> Result<Self, String> {
        let text =
            std::str::from_utf8(body).map_err(|error| format!("it is not UTF-8: {error}"))?;
        let review: Review<'a> =
            serde_json::from_str(text).map_err(|error| format!("{error:.300}"))?;
        if review.api_version != API_VERSION || review.kind != KIND {
            let (version, kind) = (quoted(&review.api_version), quoted(&review.kind));
            return Err(format!(
                "it is {kind} of version {version}, and only {KIND} of {API_VERSION} is known"
            ));
        }
        let request = review.request;
        let lacks = |object: &Json<'_>| !matches!(object, Json::Object(_));
        match request.operation {
            _ if request.uid.is_empty() => Err("request.uid is empty".to_owned()),
            Operation::Create | Operation::Update if lacks(&request.object) => {
                Err("request.object is not an object".to_owned())
            }
            Operation::Update if lacks(&request.old_object) => {
                Err("request.oldObject is not an object".to_owned())
            }
            _ => Ok(request),
        }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        match self.object.get("metadata")?.get("annotations")?.get(key)? {
            Json::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn name(&self) -> &str {
        match self.object.get("metadata").and_then(|metadata| metadata.get("name")) {
            Some(Json::String(name)) => name,
            _ => "",
        }
    }
}

/// The uid of a review that could not be parsed. The API server sends it first, and shows our
/// reason to the submitter only if the answer repeats it.
pub fn salvage_uid(body: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(body);
    let (_, rest) = text.split_once("\"request\"")?;
    let (_, rest) = rest.split_once("\"uid\"")?;
    let (uid, _) =
        rest.trim_start().strip_prefix(':')?.trim_start().strip_prefix('"')?.split_once('"')?;
    (1..=64).contains(&uid.len()).then(|| uid.to_owned())
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Response {
    uid: String,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub audit_annotations: BTreeMap<&'static str, String>,
}

#[derive(Debug, Serialize)]
struct Status {
    code: u16,
    reason: &'static str,
    message: String,
}

impl Response {
    pub fn allow() -> Self {
        Self { allowed: true, ..Self::default() }
    }

    /// Never with the reason `Invalid`, for which kubectl would not print the message.
    pub fn refuse(code: u16, message: String) -> Self {
        let reason = match code {
            403 => "Forbidden",
            413 => "RequestEntityTooLarge",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            _ => "BadRequest",
        };
        Self { status: Some(Status { code, reason, message }), ..Self::default() }
    }

    pub fn refusal(&self) -> Option<u16> {
        self.status.as_ref().map(|status| status.code)
    }

    pub fn patch(patch: &Patch) -> Self {
        if patch.is_empty() {
            return Self::allow();
        }
        let patch = Some(BASE64_STANDARD.encode(patch.to_string()));
        Self { patch, patch_type: Some("JSONPatch"), ..Self::allow() }
    }

    /// Past 4,096 characters in all the API server cuts each warning to 256, and the fixes with them.
    pub fn warn(&mut self, mut warnings: impl Iterator<Item = String>) {
        let mut room: usize = 3500;
        while let Some(warning) = warnings.next() {
            let Some(left) =
                room.checked_sub(warning.len()).or(self.warnings.is_empty().then_some(0))
            else {
                let more = warnings.count() + 1;
                return self
                    .warnings
                    .push(format!("… and {more} more; `gpugate check` lists them all."));
            };
            room = left;
            self.warnings.push(warning);
        }
    }

    pub fn into_body(self, uid: &str) -> Vec<u8> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Answer {
            api_version: &'static str,
            kind: &'static str,
            response: Response,
        }
        let answer = Answer {
            api_version: API_VERSION,
            kind: KIND,
            response: Self { uid: uid.to_owned(), ..self },
        };
        // An answer with no response is a failed call to the API server, which then refuses.
        serde_json::to_vec(&answer).unwrap_or_else(|_| json!({}).to_string().into_bytes())
    }
}
