//! Tests that Kueue asks the AdmissionCheck, and that its rules are valid.

use serde::Deserialize;

use super::cpu_flavors;
use super::diagnostic::Diagnostic;
use crate::api::kueue::{AdmissionCheck, ClusterQueue};
use crate::api::meta::{Conditions, Metadata};
use crate::api::{BUDGETS, POLICIES, Resource, WORKLOADS};
use crate::cluster::client::{ApiError, Client};
use crate::model::facts::FactKind;
use crate::model::keys;
use crate::model::prose::joined;
use crate::policy::warnings::JOBS_ARE_REFUSED;
use crate::views::objects;

pub async fn kueue(client: &Client) -> Result<Diagnostic, ApiError> {
    let version = WORKLOADS.api_version;
    Ok(if client.serves(WORKLOADS).await? {
        Diagnostic::ok(format!("{version} is served."))
    } else {
        Diagnostic::failed(format!("{version} is not served."), "Install Kueue 0.18 or newer.")
    })
}

/// Returns whether one of gpugate's checks has no status from a leader yet.
pub async fn has_unseen_check(client: &Client) -> bool {
    let checks = our_checks(client).await.unwrap_or_default();
    checks.iter().any(|check| check.status.conditions.get("Active").is_none())
}

pub async fn active_and_attached(client: &Client) -> Result<Vec<Diagnostic>, ApiError> {
    let (checks, queues) = checks_and_queues(client).await?;
    if checks.is_empty() {
        let fix = format!("Create one with controllerName {}.", keys::CONTROLLER);
        return Ok(vec![Diagnostic::failed("No AdmissionCheck is gpugate's.", fix)]);
    }
    let concurrent = queues.iter().filter_map(|it| diagnose_concurrent_admission(it, &checks));
    let mut diagnostics: Vec<_> =
        checks.iter().map(|check| diagnose_check(check, &queues)).chain(concurrent).collect();
    // The policies' own test reports it if the caller may not list them.
    let policies: Vec<RuleObject> = objects::list(client, POLICIES, None).await.unwrap_or_default();
    if !policies.iter().any(|policy| policy.spec.scope.workloads == "All") {
        for name in checks.iter().map(|check| &check.metadata.name) {
            diagnostics.extend(queues.iter().filter_map(|it| cpu_flavors::diagnose(it, name)));
        }
    }
    Ok(diagnostics)
}

/// Returns the ClusterQueues that carry one of gpugate's checks.
pub async fn checked_queues(client: &Client) -> Result<Vec<ClusterQueue>, ApiError> {
    let (checks, mut queues) = checks_and_queues(client).await?;
    let is_ours = |name: &String| checks.iter().any(|check| check.metadata.name == *name);
    queues.retain(|queue| queue.checks().iter().any(|rule| is_ours(&rule.name)));
    Ok(queues)
}

/// Returns gpugate's AdmissionChecks, and all ClusterQueues.
async fn checks_and_queues(
    client: &Client,
) -> Result<(Vec<AdmissionCheck>, Vec<ClusterQueue>), ApiError> {
    let checks = our_checks(client).await?;
    Ok((checks, objects::list(client, FactKind::ClusterQueue.into(), None).await?))
}

async fn our_checks(client: &Client) -> Result<Vec<AdmissionCheck>, ApiError> {
    let all = objects::list(client, FactKind::AdmissionCheck.into(), None).await?;
    Ok(all.into_iter().filter(AdmissionCheck::is_ours).collect())
}

fn diagnose_concurrent_admission(
    queue: &ClusterQueue,
    checks: &[AdmissionCheck],
) -> Option<Diagnostic> {
    queue.spec.concurrent_admission_policy.as_ref()?;
    queue.checks().iter().find(|rule| checks.iter().any(|it| it.metadata.name == rule.name))?;
    Some(Diagnostic::warning(
        format!(
            "ClusterQueue {} has a concurrentAdmissionPolicy, which gpugate supports only in part: \
             a job that its check holds or rejects there keeps its quota, and has no planned start.",
            queue.metadata.name
        ),
        "Remove spec.concurrentAdmissionPolicy if caps or budgets hold work in this queue.",
    ))
}

fn diagnose_check(check: &AdmissionCheck, queues: &[ClusterQueue]) -> Diagnostic {
    let name = &check.metadata.name;
    let inactive = format!("AdmissionCheck {name} is not active, so its queues admit nothing");
    let Some(active) = check.status.conditions.get("Active") else {
        return Diagnostic::failed(
            format!("{inactive}: gpugate has not seen it."),
            "Start gpugate.",
        );
    };
    if !active.is_true() {
        let fix = match active.reason.as_str() {
            "JournalDamaged" => "Restore the journal; see docs/journal.md.",
            "JournalTooNew" => {
                "Upgrade gpugate again, or restore a backup; see docs/administrator.md."
            }
            _ => "Create or fix that policy.",
        };
        return Diagnostic::failed(format!("{inactive}: {}.", active.message), fix);
    }
    let attached =
        queues.iter().filter(|queue| queue.checks().iter().any(|rule| rule.name == *name));
    let attached: Vec<&String> = attached.map(|queue| &queue.metadata.name).collect();
    if attached.is_empty() {
        return Diagnostic::warning(
            format!(
                "No ClusterQueue carries AdmissionCheck {name}, so no cap or budget is enforced."
            ),
            format!(
                "Add {{name: {name}}} to spec.admissionChecksStrategy.admissionChecks of each \
                 ClusterQueue with GPUs."
            ),
        );
    }
    Diagnostic::ok(format!("AdmissionCheck {name} is active, and on {}.", joined(attached, "and")))
}

/// What the doctor reads of a policy or a budget.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RuleObject {
    metadata: Metadata,
    spec: RuleSpec,
    status: RuleStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RuleSpec {
    mode: String,
    #[serde(rename = "match")]
    scope: RuleScope,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RuleScope {
    workloads: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RuleStatus {
    conditions: Conditions,
    warnings: Vec<String>,
}

/// Leaves out the warnings that are `reported` under another topic.
pub async fn policies(client: &Client, reported: &[String]) -> Result<Vec<Diagnostic>, ApiError> {
    let mut policies: Vec<RuleObject> = objects::list(client, POLICIES, None).await?;
    for policy in &mut policies {
        policy.status.warnings.retain(|warning| !reported.contains(warning));
    }
    if policies.is_empty() {
        return Ok(vec![Diagnostic::warning(
            "There is no GPUAdmissionPolicy, so every job is allowed.",
            "Apply one, such as examples/policy.yaml.",
        )]);
    }
    Ok(policies.iter().flat_map(|policy| diagnose_rule(POLICIES, policy)).collect())
}

pub async fn budgets(client: &Client) -> Result<Vec<Diagnostic>, ApiError> {
    let budgets = objects::list(client, BUDGETS, None).await?;
    Ok(budgets.iter().flat_map(|budget| diagnose_rule(BUDGETS, budget)).collect())
}

fn diagnose_rule(resource: Resource, object: &RuleObject) -> Vec<Diagnostic> {
    let title = format!("{} {}", resource.kind, object.metadata.name);
    let edit = format!("kubectl edit {} {}", resource.plural, object.metadata.name);
    let ready = object.status.conditions.get("Ready");
    let mut diagnostics = Vec::new();
    match ready.filter(|ready| ready.observed_generation == Some(object.metadata.generation)) {
        None => diagnostics.push(Diagnostic::warning(
            format!("gpugate has not read the latest version of {title}."),
            "Try again, and check that a replica holds the lease.",
        )),
        Some(ready) if !ready.is_true() => {
            diagnostics.push(Diagnostic::failed(format!("{title}: {}.", ready.message), &edit));
        }
        Some(_) if resource == POLICIES => {
            diagnostics.push(Diagnostic::ok(format!("{title} is in mode {}.", object.spec.mode)));
        }
        Some(_) => {}
    }
    for warning in &object.status.warnings {
        let message = format!("{title}: {warning}.");
        diagnostics.push(if warning.contains(JOBS_ARE_REFUSED) {
            Diagnostic::failed(message, "Attach the check to it; see docs/administrator.md.")
        } else {
            Diagnostic::warning(
                message,
                format!("Correct the object that this names, or `{edit}`."),
            )
        });
    }
    diagnostics
}
