//! Whether the AdmissionCheck is asked, and has someone to answer it and rules to answer by.

use serde_json::Value;

use super::Health::{Failed, Warning};
use super::Notes;
use crate::api::loose::Loose;
use crate::api::{BUDGETS, LEASES, POLICIES, WORKLOADS};
use crate::cluster::client::{ApiError, Client, NamespacedClient, key_of};
use crate::cluster::now;
use crate::model::duration::Seconds;
use crate::model::facts::FactKind;
use crate::model::keys;
use crate::model::prose::joined;
use crate::model::time::Time;

pub async fn kueue(client: &Client, notes: &mut Notes) -> Result<(), ApiError> {
    match client.serves(WORKLOADS).await? {
        true => notes.ok(format!("{} is served.", WORKLOADS.api_version)),
        false => notes.add(
            Failed,
            format!("{} is not served.", WORKLOADS.api_version),
            "Install Kueue 0.15 or newer.",
        ),
    }
    Ok(())
}

pub async fn leader(home: &NamespacedClient, notes: &mut Notes) -> Result<(), ApiError> {
    let lease =
        home.client.get(LEASES, &format!("{}/gpugate", home.namespace)).await?.unwrap_or_default();
    // Twice its length, since our clock is not the leader's.
    let length = Seconds(
        lease.pointer("/spec/leaseDurationSeconds").and_then(Value::as_u64).unwrap_or(0) * 2,
    );
    let is_fresh =
        Time::parse(lease.text("/spec/renewTime")).is_some_and(|time| now() <= time.plus(length));
    match lease.text("/spec/holderIdentity") {
        holder if is_fresh && !holder.is_empty() => notes.ok(format!("{holder} decides.")),
        _ => notes.add(
            Failed,
            format!("No replica holds the lease in namespace {}, so Workloads wait.", home.namespace),
            format!("Look at `kubectl get pods -n {}`. If gpugate runs elsewhere, pass --gpugate-namespace.", home.namespace),
        ),
    }
    Ok(())
}

pub async fn active_and_attached(
    home: &NamespacedClient,
    notes: &mut Notes,
) -> Result<(), ApiError> {
    let is_ours = |check: &Value| check.text("/spec/controllerName") == keys::CONTROLLER;
    let checks = home.client.list(FactKind::AdmissionCheck.into(), None, is_ours).await?;
    let queues = home.client.list(FactKind::ClusterQueue.into(), None, |_| true).await?;
    if checks.is_empty() {
        notes.add(
            Failed,
            "No AdmissionCheck is gpugate's.",
            format!("Create one with controllerName {}.", keys::CONTROLLER),
        );
    }
    for check in &checks {
        let (name, active) = (key_of(check), check.condition("Active"));
        let carries = |queue: &&Value| {
            queue
                .items("/spec/admissionChecksStrategy/admissionChecks")
                .iter()
                .any(|entry| entry.text("/name") == name)
        };
        let carriers: Vec<String> = queues.iter().filter(carries).map(key_of).collect();
        let inactive = format!("AdmissionCheck {name} is not active, so its queues admit nothing");
        match (active.text("/status"), active.text("/reason")) {
            ("True", _) if carriers.is_empty() => notes.add(
                Warning,
                format!("No ClusterQueue carries AdmissionCheck {name}, so no cap or budget binds."),
                format!("Add {{name: {name}}} to spec.admissionChecksStrategy.admissionChecks of each ClusterQueue with GPUs."),
            ),
            ("True", _) => notes.ok(format!("AdmissionCheck {name} is active, and on {}.", joined(carriers, "and"))),
            (_, "") => notes.add(Failed, format!("{inactive}: gpugate has not seen it."), "Start gpugate."),
            (_, "JournalDamaged") => notes.add(Failed, format!("{inactive}: {}.", active.text("/message")), "Restore the journal; see docs/journal.md."),
            _ => notes.add(Failed, format!("{inactive}: {}.", active.text("/message")), "Create or mend that policy."),
        }
    }
    Ok(())
}

pub async fn policies(client: &Client, notes: &mut Notes) -> Result<(), ApiError> {
    for resource in [POLICIES, BUDGETS] {
        let all = client.list(resource, None, |_| true).await?;
        if all.is_empty() && resource == POLICIES {
            notes.add(
                Warning,
                "There is no GPUAdmissionPolicy, so every job is allowed.",
                "Apply one, such as examples/policy.yaml.",
            );
        }
        for object in &all {
            let (name, ready) = (key_of(object), object.condition("Ready"));
            let (what, edit) = (
                format!("{} {name}", resource.kind),
                format!("kubectl edit {} {name}", resource.plural),
            );
            if ready.get("observedGeneration") != object.pointer("/metadata/generation") {
                notes.add(
                    Warning,
                    format!("gpugate has not read {what} as it is now."),
                    "Try again, and see whether a replica leads.",
                );
            } else if ready.text("/status") != "True" {
                notes.add(Failed, format!("{what}: {}.", ready.text("/message")), &edit);
            } else if resource == POLICIES {
                notes.ok(format!("{what} is in mode {}.", object.text("/spec/mode")));
            }
            for warning in object.items("/status/warnings") {
                let fix = format!("Change the queue or flavor that this names, or `{edit}`.");
                notes.add(Warning, format!("{what}: {}.", warning.text("")), fix);
            }
        }
    }
    Ok(())
}
