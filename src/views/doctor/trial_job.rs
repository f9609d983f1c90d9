//! Creates a Job as a dry run. It takes the same path as a user's job, so it also tests the network
//! and the certificate that is served.

use serde_json::json;

use super::diagnostic::Diagnostic;
use super::replicas::Replicas;
use super::webhooks;
use crate::api::JOBS;
use crate::cluster::client::{ApiError, NamespacedClient};
use crate::model::keys;

const OTHER_NAMESPACE: &str = "Name a namespace that GPU jobs use with -n.";
/// What the API server says of a call that the network has dropped.
const TIMEOUTS: [&str; 6] = [
    "deadline exceeded",
    "i/o timeout",
    "handshake timeout",
    "Timeout exceeded",
    "no route to host",
    "network is unreachable",
];

pub async fn diagnose(
    cluster: &NamespacedClient,
    replicas: Option<&Replicas>,
    namespace: &str,
) -> Result<Diagnostic, ApiError> {
    // The registration's own test reports it if the caller may not read it.
    if webhooks::is_excluded(&cluster.client, namespace).await.unwrap_or(false) {
        let message = format!("Namespace {namespace} is excluded, so no job there tests gpugate.");
        return Ok(Diagnostic::unknown(message, OTHER_NAMESPACE));
    }
    let container =
        json!({"name": "probe", "image": "probe", "resources": {"limits": {"nvidia.com/gpu": 1}}});
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"generateName": "gpugate-doctor-", "namespace": namespace},
        "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
    });
    match cluster.client.dry_run(JOBS, &job).await {
        Ok(_) => Ok(Diagnostic::ok(format!(
            "No webhook call failed for a trial Job in namespace {namespace}."
        ))),
        Err(error) if error.has_code(403) && error.to_string().contains("cannot create") => {
            Err(error)
        }
        Err(error) => Ok(explain(&error, namespace, &cluster.namespace, replicas)),
    }
}

/// Says what the refusal of the trial Job means for users' jobs.
fn explain(
    error: &ApiError,
    namespace: &str,
    own_namespace: &str,
    replicas: Option<&Replicas>,
) -> Diagnostic {
    let message = error.to_string();
    let is_ours = message.contains(&format!(".{}\"", keys::GROUP));
    let has_call_failed = message.contains("failed calling webhook");
    let is_of_other_policy = message.contains("denied") && !message.contains(".kb.io\"");
    match error {
        // A webhook's timeout can be longer than that of our own call.
        ApiError::Transport(_) | ApiError::Config(_) => Diagnostic::failed(
            format!("The trial Job got no answer: {message}"),
            format!(
                "If kubectl works, this is the cause: {}",
                fix_for_dropped_call(own_namespace, replicas)
            ),
        ),
        _ if is_ours && has_call_failed => {
            let fix = fix_for_failed_call(&message, own_namespace, replicas);
            Diagnostic::failed(message, fix)
        }
        ApiError::Status { code: 403, .. } if is_ours => {
            Diagnostic::ok(format!("gpugate judged a trial Job in namespace {namespace}."))
        }
        _ if is_ours => Diagnostic::failed(message, "gpugate's log says what it cannot read."),
        // The trial Job is bare, so a policy engine's refusal says nothing about users' jobs.
        ApiError::Status { code: 400 | 403 | 422, .. } if is_of_other_policy => {
            Diagnostic::warning(
                format!("Something else refused the trial Job: {message}"),
                OTHER_NAMESPACE,
            )
        }
        ApiError::Status { code: 400 | 403 | 404 | 422, .. } if !has_call_failed => {
            Diagnostic::unknown(format!("No trial Job could be made: {message}"), OTHER_NAMESPACE)
        }
        ApiError::Status { .. } => Diagnostic::failed(
            format!("Jobs fail for a cause outside gpugate: {message}"),
            "Mend the webhook or the component that this names. One that ends in .kb.io is Kueue's.",
        ),
    }
}

/// `message` is the API server's account of its call to the webhook.
fn fix_for_failed_call(message: &str, namespace: &str, replicas: Option<&Replicas>) -> String {
    let says = |words: &[&str]| words.iter().any(|words| message.contains(words));
    if says(&["x509", "tls:"]) {
        "The certificate served and the caBundle do not agree; see certs/README.md.".to_owned()
    } else if says(&["Address is not allowed"]) {
        "The control plane cannot route to pods, as on EKS with an overlay network. Set the chart's \
         hostNetwork to true; see docs/platforms.md."
            .to_owned()
    } else if says(&["No agent available"]) {
        "The control plane reaches pods through Konnectivity, whose agents are down. Look at \
         `kubectl get pods -n kube-system`."
            .to_owned()
    } else if says(&["proxyconnect"]) {
        "The API server sends the call to its own proxy. Add .svc to its NO_PROXY.".to_owned()
    } else if says(&TIMEOUTS) {
        fix_for_dropped_call(namespace, replicas)
    } else {
        no_replica(namespace)
    }
}

fn no_replica(namespace: &str) -> String {
    format!("No replica is serving. Look at `kubectl get pods -n {namespace}`.")
}

fn fix_for_dropped_call(namespace: &str, replicas: Option<&Replicas>) -> String {
    let port = replicas.and_then(|it| it.port).unwrap_or(8443);
    if replicas.is_some_and(|it| it.ready == 0) {
        no_replica(namespace)
    } else if replicas.is_some_and(|it| it.is_on_host_network) {
        format!(
            "The API server's calls do not reach the nodes' port {port}. Open it to the control \
             plane in the nodes' firewall or security group."
        )
    } else {
        format!(
            "The API server's calls do not reach the pods' port {port}. Open it in any firewall and \
             NetworkPolicy. On private GKE, set the chart's webhook.port to 10250. On an overlay \
             network, set hostNetwork to true. See docs/platforms.md."
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::views::doctor::Health;

    fn explained(code: u16, message: &str, replicas: &Replicas) -> Diagnostic {
        let error = ApiError::Status { code, message: message.to_owned() };
        explain(&error, "ml", "gpugate-system", Some(replicas))
    }

    #[test]
    fn each_way_in_which_a_call_fails_has_its_own_fix() {
        let on_pods = Replicas { ready: 2, port: Some(9443), ..Replicas::default() };
        let on_hosts = Replicas { is_on_host_network: true, ..on_pods.clone() };
        for (cause, replicas, words) in [
            ("Address is not allowed", &on_pods, "hostNetwork to true"),
            ("No agent available", &on_pods, "Konnectivity"),
            ("proxyconnect tcp: i/o timeout", &on_pods, "NO_PROXY"),
            ("context deadline exceeded", &on_pods, "pods' port 9443"),
            ("dial tcp 10.0.0.9:9443: i/o timeout", &on_hosts, "nodes' port 9443"),
            ("context deadline exceeded", &Replicas::default(), "No replica is serving"),
            ("no endpoints available for service", &on_pods, "No replica is serving"),
            ("x509: certificate signed by unknown authority", &on_pods, "caBundle"),
        ] {
            // The URL of every call has the word "timeout" in it.
            let message = format!(
                r#"failed calling webhook "jobs.mutate.gpugate.dev": Post "https://gpugate.gpugate-system.svc:443/mutate?timeout=10s": {cause}"#
            );
            let Diagnostic { status, fix, .. } = explained(500, &message, replicas);
            assert!(status == Health::Failed && fix.as_ref().unwrap().contains(words), "{fix:?}");
        }
    }

    #[test]
    fn only_a_verdict_on_the_trial_job_itself_is_no_failure() {
        let denied = |webhook| format!(r#"admission webhook "{webhook}" denied the request"#);
        for (code, message, status) in [
            (403, denied("jobs.validate.gpugate.dev"), Health::Ok),
            (503, denied("jobs.mutate.gpugate.dev"), Health::Failed),
            (429, denied("jobs.mutate.gpugate.dev"), Health::Failed),
            (400, denied("validate.kyverno.svc"), Health::Warning),
            (403, denied("vjob.kb.io"), Health::Unknown),
            (403, "namespace ml is being terminated".to_owned(), Health::Unknown),
            (500, r#"failed calling webhook "mjob.kb.io""#.to_owned(), Health::Failed),
            (404, r#"namespaces "ml" not found"#.to_owned(), Health::Unknown),
        ] {
            assert!(explained(code, &message, &Replicas::default()).status == status, "{message}");
        }
    }
}
