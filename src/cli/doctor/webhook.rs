//! Whether the API server calls the webhooks, at the right moment and with success.

use serde_json::{Value, json};

use super::Health::{Failed, Warning};
use super::Notes;
use crate::api::loose::Loose;
use crate::api::{MUTATING, REGISTRATIONS};
use crate::cluster::client::{ApiError, Client, NamespacedClient, key_of};
use crate::cluster::now;
use crate::model::duration::Seconds;
use crate::model::keys;
use crate::tls::bundle::Bundle;

const REINSTALL: &str = "Install again: `helm upgrade --install`, or `kubectl apply -k`.";

pub async fn registration(home: &NamespacedClient, notes: &mut Notes) -> Result<(), ApiError> {
    for (resource, name) in REGISTRATIONS {
        let what = format!("{} {name}", resource.kind);
        let Some(object) = home.client.get(resource, name).await? else {
            notes.add(
                Failed,
                format!("{what} does not exist, so nothing is judged at apply."),
                REINSTALL,
            );
            continue;
        };
        let may_ignore = |hook: &&Value| {
            ["scale.", "own-kinds."].iter().any(|own| hook.text("/name").starts_with(own))
        };
        let spares_us = |hook: &Value| {
            let expressions = hook.items("/namespaceSelector/matchExpressions").iter();
            expressions
                .filter(|e| e.text("/operator") == "NotIn")
                .flat_map(|e| e.items("/values"))
                .any(|name| *name == home.namespace)
        };
        let strict = || object.items("/webhooks").iter().filter(|hook| !may_ignore(hook));
        if let Some(hook) = strict().find(|hook| hook.text("/failurePolicy") != "Fail") {
            notes.add(
                Failed,
                format!("{} lets requests through when gpugate is down.", hook.text("/name")),
                "Set its failurePolicy to Fail.",
            );
        } else if !strict().all(spares_us) {
            notes.add(
                Warning,
                format!(
                    "{what} covers namespace {}, so gpugate could lock itself out.",
                    home.namespace
                ),
                REINSTALL,
            );
        } else {
            notes.ok(format!("{what} fails closed."));
        }
    }
    Ok(())
}

pub async fn order(client: &Client, notes: &mut Notes) -> Result<(), ApiError> {
    let [(_, ours), _] = REGISTRATIONS;
    let is_kueues = |configuration: &Value| {
        let rules = configuration.items("/webhooks").iter().flat_map(|hook| hook.items("/rules"));
        rules.flat_map(|rule| rule.items("/apiGroups")).any(|group| group == "kueue.x-k8s.io")
            || key_of(configuration).contains("kueue")
    };
    match client.list(MUTATING, None, is_kueues).await?.iter().map(key_of).min() {
        None => notes.add(Failed, "Kueue has no mutating webhook, so queued jobs are not suspended.", "Install Kueue."),
        Some(theirs) if theirs.as_str() < ours => notes.add(
            Failed,
            format!("{theirs} runs before {ours}, so Kueue does not see the queue label that gpugate adds."),
            format!("Give Kueue's release a name that sorts after {ours}."),
        ),
        Some(theirs) => notes.ok(format!("{ours} sorts before {theirs}, and so runs first.")),
    }
    Ok(())
}

pub async fn certificate(client: &Client, notes: &mut Notes) -> Result<(), ApiError> {
    let mut expiries = Vec::new();
    for (resource, name) in REGISTRATIONS {
        let object = client.get(resource, name).await?.unwrap_or_default();
        expiries.extend(object.items("/webhooks").iter().map(|hook| Bundle::of(hook).expiry()));
    }
    let fix = "gpugate's log says why it has written none; with cert-manager, look at its Certificate and at cainjector.";
    match expiries.into_iter().min() {
        None => {}
        Some(None) => notes.add(Failed, "A webhook has no caBundle.", fix),
        Some(Some(end)) if end < now() => {
            notes.add(Failed, format!("The CA in the caBundle expired at {end}."), fix)
        }
        Some(Some(end)) if end < now().plus(Seconds(7 * 86_400)) => {
            notes.add(Warning, format!("The CA in the caBundle expires at {end}."), "Renew it.");
        }
        Some(Some(end)) => notes.ok(format!("The CA in the caBundle is valid until {end}.")),
    }
    Ok(())
}

/// Goes the way that a user's job goes, so it also tests the network and the certificate served.
pub async fn reach(
    home: &NamespacedClient,
    namespace: &str,
    notes: &mut Notes,
) -> Result<(), ApiError> {
    let container =
        json!({"name": "probe", "image": "probe", "resources": {"limits": {"nvidia.com/gpu": 1}}});
    let job = json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"generateName": "gpugate-doctor-", "namespace": namespace},
        "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
    });
    let refusal = home.client.dry_run(crate::api::JOBS, &job).await.err();
    let said = refusal.as_ref().map(ToString::to_string).unwrap_or_default();
    let is_ours = said.contains(&format!(".{}\"", keys::GROUP));
    match refusal {
        Some(_) if is_ours && said.contains("failed calling webhook") => {
            let fix = match said.contains("x509") || said.contains("tls:") {
                true => {
                    "The certificate served and the caBundle do not agree; see certs/README.md."
                        .to_owned()
                }
                false => format!(
                    "Look at `kubectl get pods -n {}`, and at any NetworkPolicy or firewall on port 8443.",
                    home.namespace
                ),
            };
            notes.add(Failed, said, fix);
        }
        Some(error) if is_ours && error.has_code(503) => {
            notes.add(Failed, said, "gpugate's log says what it cannot read.")
        }
        Some(error) if !is_ours && said.contains("cannot create") => return Err(error),
        Some(_) if !is_ours => notes.add(
            Warning,
            format!("Something else refused the trial Job: {said}"),
            "Name another namespace with -n.",
        ),
        Some(_) => notes.ok(format!("gpugate judged a trial Job in namespace {namespace}.")),
        None => {
            notes.ok(format!("No webhook call failed for a trial Job in namespace {namespace}."))
        }
    }
    Ok(())
}
