//! The names by which the API server knows its callers.

/// Returns the namespace and the name of the ServiceAccount that has this username, if one has.
pub fn service_account(username: &str) -> Option<(&str, &str)> {
    username.strip_prefix("system:serviceaccount:")?.split_once(':')
}
