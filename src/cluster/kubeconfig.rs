//! Finding the cluster and the caller's credentials, as kubectl does.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use kube::config::{AuthInfo, Cluster, Config, Context, Kubeconfig, KubeconfigError};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::error::ApiError;
use super::proxy;
use crate::model::prose::joined;

/// Reads this file, or else those in `KUBECONFIG` that exist, or else `~/.kube/config`.
pub fn read(path: Option<&Path>) -> Result<Kubeconfig, KubeconfigError> {
    if let Some(path) = path {
        return Kubeconfig::read_from(path);
    }
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let files = std::env::split_paths(&listed).filter(|it| it.exists()).map(|path| {
        let mut file = Kubeconfig::read_from(path)?;
        // kubectl writes an empty name into a file that has no current context.
        file.current_context.take_if(|name| name.is_empty());
        Ok(file)
    });
    files.reduce(|first, next| first?.merge(next?)).unwrap_or_else(Kubeconfig::read)
}

/// With no kubeconfig and neither argument, this uses the pod's service account, and no proxy. It
/// never does so in place of a faulty kubeconfig, which may be meant for another cluster.
pub fn load(path: Option<&Path>, context: Option<&str>) -> Result<Config, ApiError> {
    let file = read(path);
    if is_absent(&file)
        && path.is_none()
        && context.is_none()
        && let Ok(config) = Config::incluster()
    {
        return Ok(config);
    }
    let select = |file: Result<_, _>| Selected::from(&file.map_err(ApiError::config)?, context);
    let mut selected = select(file)?;
    if selected.user.auth_provider.as_ref().is_some_and(|provider| provider.name == "oidc") {
        renew_oidc_token(path, context);
        selected = select(read(path))?;
    }
    selected.into_config()
}

fn is_absent(file: &Result<Kubeconfig, KubeconfigError>) -> bool {
    match file {
        Ok(file) => file.contexts.is_empty(),
        Err(KubeconfigError::ReadConfig(error, _)) => error.kind() == ErrorKind::NotFound,
        Err(error) => matches!(error, KubeconfigError::FindPath),
    }
}

/// Lets kubectl renew the token of an `oidc` auth-provider, if that has expired. kube could renew it
/// too, but would not save the new refresh token, and many providers accept each one only once.
fn renew_oidc_token(path: Option<&Path>, context: Option<&str>) {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["get", "--raw=/version", "--request-timeout=10s"]).stdout(Stdio::null());
    kubectl.args(path.into_iter().flat_map(|path| [Path::new("--kubeconfig"), path]));
    kubectl.args(context.map(|context| format!("--context={context}")));
    // The stored token may still be valid. If it is not, the API server says so.
    let _ = kubectl.status();
}

/// One context of a kubeconfig, with the cluster and the user that it names.
struct Selected {
    context: Context,
    cluster: Cluster,
    user: AuthInfo,
}

impl Selected {
    fn from(file: &Kubeconfig, context: Option<&str>) -> Result<Self, ApiError> {
        let missing = |what: String| ApiError::Config(format!("the kubeconfig has no {what}"));
        let name = context.or(file.current_context.as_deref()).filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| missing("current context".to_owned()))?;
        let context = file.contexts.iter().find(|it| it.name == name);
        let context = context.and_then(|it| it.context.clone());
        let context = context.ok_or_else(|| missing(format!("context {name}")))?;
        let cluster = file.clusters.iter().find(|it| it.name == context.cluster);
        let cluster = cluster.and_then(|it| it.cluster.clone());
        let cluster = cluster.ok_or_else(|| missing(format!("cluster {}", context.cluster)))?;
        let user = file.auth_infos.iter().find(|it| Some(&it.name) == context.user.as_ref());
        Ok(Self {
            user: user.and_then(|it| it.auth_info.clone()).unwrap_or_default(),
            context,
            cluster,
        })
    }

    /// kube's own conversion is not used, because it also chooses the [proxy].
    fn into_config(self) -> Result<Config, ApiError> {
        let Self { context, cluster, mut user } = self;
        if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
            plugin.cluster = Some((&cluster).try_into().map_err(ApiError::config)?);
        }
        let server = cluster.server.as_deref().unwrap_or_default();
        let server = parse_url("server", server, &["https", "http"])?;
        let proxy = cluster.proxy_url.clone().filter(|url| !url.is_empty());
        let proxy = proxy.or_else(|| proxy::from_environment(&server, |it| std::env::var(it).ok()));
        let mut config = Config::new(server);
        config.proxy_url =
            proxy.map(|url| parse_url("proxy", &url, &["http", "https", "socks5"])).transpose()?;
        config.root_cert = authorities(&cluster)
            .map_err(|error| ApiError::Config(format!("certificate-authority: {error}")))?;
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
        config.tls_server_name = cluster.tls_server_name;
        config.auth_info = user;
        if let Some(namespace) = context.namespace.filter(|name| !name.is_empty()) {
            config.default_namespace = namespace;
        }
        Ok(config)
    }
}

/// The URL is left out of the error, because it may hold a password.
fn parse_url(of: &str, url: &str, schemes: &[&str]) -> Result<Uri, ApiError> {
    let invalid = |cause: String| ApiError::Config(format!("the {of}'s URL is invalid: {cause}"));
    let url = url.parse::<Uri>().map_err(|error| invalid(error.to_string()))?;
    if url.scheme_str().is_some_and(|scheme| schemes.contains(&scheme)) {
        return Ok(url);
    }
    Err(invalid(format!("its scheme must be {}", joined(schemes, "or"))))
}

/// Returns None if the cluster names no CA, and the system's are to be trusted.
fn authorities(cluster: &Cluster) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
    let pem = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) => BASE64_STANDARD.decode(data.replace(['\r', '\n'], ""))?,
        (None, Some(path)) => std::fs::read(path)?,
        (None, None) => return Ok(None),
    };
    let certificates = CertificateDer::pem_slice_iter(&pem).map(|der| Ok(der?.to_vec()));
    certificates.collect::<anyhow::Result<_>>().map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_faulty_kubeconfig_does_not_count_as_absent() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
        assert!(is_absent(&read(Some(&folder.join("no-such-file")))));
        assert!(is_absent(&Kubeconfig::from_yaml("contexts: []")));
        assert!(!is_absent(&read(Some(folder))));
        assert!(!is_absent(&Kubeconfig::from_yaml("contexts: [")));
        assert!(!is_absent(&Kubeconfig::from_yaml("contexts: [{name: other}]")));
    }
}
