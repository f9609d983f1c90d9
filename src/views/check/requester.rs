//! Who the checked files are judged for, and in which namespace.

use serde_json::{Value, json};

use crate::model::username::service_account;

/// What the API server would know of the request that applies the files.
pub struct Requester {
    /// The namespace of the objects that name none.
    pub namespace: String,
    pub(super) name: Option<String>,
    pub(super) user_info: Option<Value>,
}

impl Requester {
    /// The user also gets the groups that Kubernetes adds to one who is impersonated.
    pub fn new(namespace: &str, name: Option<&str>, groups: &[String]) -> Self {
        let user_info = name.map(|name| {
            let mut groups = groups.to_vec();
            if let Some((namespace, _)) = service_account(name).filter(|_| groups.is_empty()) {
                groups = vec![
                    "system:serviceaccounts".into(),
                    format!("system:serviceaccounts:{namespace}"),
                ];
            }
            let implied = if name == "system:anonymous" {
                "system:unauthenticated"
            } else {
                "system:authenticated"
            };
            if groups.iter().all(|group| group != implied) {
                groups.push(implied.to_owned());
            }
            json!({"username": name, "uid": "", "groups": groups, "extra": {}})
        });
        Self { namespace: namespace.to_owned(), name: name.map(str::to_owned), user_info }
    }
}
