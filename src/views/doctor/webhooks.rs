//! Tests that the webhooks are registered as the chart has them, and before Kueue's.

use super::diagnostic::Diagnostic;
use crate::api::builtin::{Webhook, WebhookConfiguration};
use crate::api::{MUTATING, REGISTRATIONS, Resource};
use crate::cluster::client::{ApiError, Client, NamespacedClient};
use crate::cluster::now;
use crate::model::duration::Seconds;
use crate::model::keys;
use crate::model::labels::Operator;
use crate::model::username::service_account;
use crate::tls::bundle::Bundle;
use crate::views::objects;

const REINSTALL: &str = "Install again: `helm upgrade --install`, or `kubectl apply -k`.";
/// The name prefixes of the webhooks that are meant to fail open.
const FAIL_OPEN_WEBHOOKS: [&str; 5] = ["scale.", "shrink.", "deletions.", "own-kinds.", "prices."];
const SERVICE_ACCOUNTS: Resource =
    Resource { api_version: "v1", kind: "ServiceAccount", plural: "serviceaccounts" };
const EXPIRY_WARNING: Seconds = Seconds(7 * 86_400);

pub async fn registration(cluster: &NamespacedClient) -> Result<Vec<Diagnostic>, ApiError> {
    let mut diagnostics = Vec::new();
    for (resource, name) in REGISTRATIONS {
        let title = format!("{} {name}", resource.kind);
        diagnostics.push(match objects::get(&cluster.client, resource, name).await? {
            Some(configuration) => {
                diagnose_registration(&title, &configuration, &cluster.namespace)
            }
            None => Diagnostic::failed(
                format!("{title} does not exist, so nothing is judged at apply."),
                REINSTALL,
            ),
        });
    }
    Ok(diagnostics)
}

fn diagnose_registration(
    title: &str,
    configuration: &WebhookConfiguration,
    own_namespace: &str,
) -> Diagnostic {
    let must_fail_closed =
        |hook: &&Webhook| !FAIL_OPEN_WEBHOOKS.iter().any(|prefix| hook.name.starts_with(prefix));
    let hooks: Vec<&Webhook> = configuration.webhooks.iter().filter(must_fail_closed).collect();
    let selectors = hooks.iter().flat_map(|hook| &hook.namespace_selector.match_expressions);
    let mut added_keys = selectors.map(|it| &it.key).filter(|key| *key != keys::NAMESPACE_NAME);
    if let Some(hook) = hooks.iter().find(|hook| hook.failure_policy != "Fail") {
        Diagnostic::failed(
            format!("{} lets requests through when gpugate is down.", hook.name),
            "Set its failurePolicy to Fail.",
        )
    } else if let Some(key) = added_keys.next() {
        Diagnostic::warning(
            format!(
                "Something has added the label {key} to the namespaceSelector of {title}, as AKS \
                 does. Whoever can set it on a Namespace decides whether that is judged, and `helm \
                 upgrade` can fail on a conflict."
            ),
            "Run `helm upgrade --force-conflicts` once. This chart asks AKS to leave it alone.",
        )
    } else if hooks.iter().all(|hook| excludes_namespace(hook, own_namespace)) {
        Diagnostic::ok(format!("{title} fails closed."))
    } else {
        Diagnostic::warning(
            format!("{title} covers namespace {own_namespace}, so gpugate could lock itself out."),
            REINSTALL,
        )
    }
}

fn excludes_namespace(hook: &Webhook, namespace: &str) -> bool {
    hook.namespace_selector.match_expressions.iter().any(|requirement| {
        requirement.operator == Operator::NotIn
            && requirement.values.iter().any(|name| name == namespace)
    })
}

/// Returns whether gpugate's mutating webhooks exist, and all leave this namespace out.
pub async fn is_excluded(client: &Client, namespace: &str) -> Result<bool, ApiError> {
    let [(resource, name), _] = REGISTRATIONS;
    let ours: Option<WebhookConfiguration> = objects::get(client, resource, name).await?;
    Ok(ours.is_some_and(|it| it.webhooks.iter().all(|hook| excludes_namespace(hook, namespace))))
}

/// Returns Kueue's mutating configuration. Of several, it is the one that is called first.
async fn kueue_registration(client: &Client) -> Result<Option<WebhookConfiguration>, ApiError> {
    let [(_, ours), _] = REGISTRATIONS;
    let is_kueues = |configuration: &WebhookConfiguration| {
        let rules = configuration.webhooks.iter().flat_map(|hook| &hook.rules);
        let name = &configuration.metadata.name;
        name != ours
            && (rules.flat_map(|rule| &rule.api_groups).any(|group| group == "kueue.x-k8s.io")
                || name.contains("kueue"))
    };
    let all = objects::list(client, MUTATING, None).await?;
    Ok(all.into_iter().filter(is_kueues).min_by_key(|it| it.metadata.name.clone()))
}

/// Tests that `username`, whose updates always pass, is Kueue's. Nobody else may start a queued job.
pub async fn kueue_identity(
    client: &Client,
    username: &str,
) -> Result<Option<Diagnostic>, ApiError> {
    let hooks = kueue_registration(client).await?.unwrap_or_default().webhooks;
    let job_hook = hooks.into_iter().find(|hook| hook.name == "mjob.kb.io");
    let service = job_hook.and_then(|hook| hook.client_config.service);
    let account = service_account(username);
    let Some((service, (namespace, name))) = service.zip(account) else { return Ok(None) };
    let exists = client.get(SERVICE_ACCOUNTS, &format!("{namespace}/{name}")).await?.is_some();
    Ok((service.namespace != namespace || !exists).then(|| {
        let runs_in = service.namespace;
        Diagnostic::failed(
            format!(
                "Kueue runs in namespace {runs_in}, and not as {username}. gpugate takes it for a \
                 tenant, and refuses to let it start jobs."
            ),
            format!(
                "Set the chart's kueue.namespace to {runs_in}, and kueue.serviceAccount to Kueue's \
                 in `kubectl get serviceaccounts -n {runs_in}`."
            ),
        )
    }))
}

/// The API server calls mutating webhooks in the order of their names, and ours must precede Kueue's.
pub async fn order(client: &Client) -> Result<Diagnostic, ApiError> {
    let [(_, ours), _] = REGISTRATIONS;
    Ok(match kueue_registration(client).await?.map(|found| found.metadata.name) {
        None => Diagnostic::failed(
            "Kueue has no mutating webhook, so queued jobs are not suspended.",
            "Install Kueue.",
        ),
        Some(theirs) if theirs.as_str() < ours => Diagnostic::failed(
            format!(
                "{theirs} runs before {ours}, so Kueue does not see the queue label that gpugate \
                 adds."
            ),
            format!("Give Kueue's release a name that sorts after {ours}."),
        ),
        Some(theirs) => Diagnostic::ok(format!("{ours} sorts before {theirs}, and so runs first.")),
    })
}

/// Reports on the caBundle that expires first. Returns None if no webhook is registered.
pub async fn certificate(client: &Client) -> Result<Option<Diagnostic>, ApiError> {
    let mut expiries = Vec::new();
    for (resource, name) in REGISTRATIONS {
        let configuration: WebhookConfiguration =
            objects::get(client, resource, name).await?.unwrap_or_default();
        for hook in configuration.webhooks {
            expiries.push(Bundle::read(&hook.client_config.ca_bundle.0).expiry());
        }
    }
    let fix = "gpugate's log says why it has not written a valid one. With cert-manager, look at \
               its Certificate and at cainjector.";
    Ok(expiries.into_iter().min().map(|first_expiry| match first_expiry {
        None => Diagnostic::failed("A webhook has no caBundle.", fix),
        Some(end) if end < now() => {
            Diagnostic::failed(format!("The CA in the caBundle expired at {end}."), fix)
        }
        Some(end) if end < now().plus(EXPIRY_WARNING) => {
            Diagnostic::warning(format!("The CA in the caBundle expires at {end}."), "Renew it.")
        }
        Some(end) => Diagnostic::ok(format!("The CA in the caBundle is valid until {end}.")),
    }))
}
