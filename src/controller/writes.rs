//! Carrying out a change on a Workload and its job.
//!
//! Each write to a Workload names the resourceVersion that the change was decided on. A write that
//! arrives late therefore fails, and cannot start a job on an outdated decision.

use k8s_openapi::api::core::v1::ObjectReference;
use serde_json::{Map, Value, json};

use super::events::{self, EventType, Notice};
use super::gates::{ungate_owner, without_our_gate};
use crate::api::WORKLOADS;
use crate::cluster::client::{ApiError, Client, FIELD_MANAGER, version_of};
use crate::cluster::now;
use crate::model::catalogue::Catalogue;
use crate::model::duration::Seconds;
use crate::model::keys;
use crate::reconcile::annotation::DecisionAnnotation;
use crate::reconcile::decision::Outcome;
use crate::reconcile::write::{WorkloadChange, WorkloadWrite};

/// The field manager that restores Kueue's count of requeues.
const REQUEUE_COUNT_MANAGER: &str = "gpugate-requeue-count";

/// Makes the API calls for one change, and returns the Workload's resourceVersion afterwards.
pub async fn apply(
    client: &Client,
    catalogue: &Catalogue,
    write: &WorkloadWrite,
) -> Result<String, ApiError> {
    let mut writer = WorkloadWriter { client, write, version: write.version.clone() };
    match &write.change {
        WorkloadChange::Answer { annotation, annotates, checks, requeue_count } => {
            if let Some(count) = requeue_count {
                writer.restore_requeue_count(*count).await?;
            }
            if *annotates {
                writer.annotate(annotation, &json!({})).await?;
            }
            writer.set_checks(checks, annotation.check_state(), &annotation.message()).await?;
        }
        WorkloadChange::Deactivate { annotation, requeue_count } => {
            let saved = (*requeue_count > 0).then(|| requeue_count.to_string());
            let metadata = json!({"annotations": {keys::REQUEUE_COUNT: saved}});
            writer
                .annotate(annotation, &json!({"metadata": metadata, "spec": {"active": false}}))
                .await?
        }
        WorkloadChange::Renew { annotation, annotates, at } => {
            let id = format!("{}.{}", annotation.id, at.0);
            writer
                .send_event(&id, EventType::Warning, "Held", &annotation.message_with_plan())
                .await;
            if *annotates {
                let annotations = json!({keys::DECISION: json!(annotation).to_string()});
                writer.patch(json!({"metadata": {"annotations": annotations}})).await?;
            }
        }
        WorkloadChange::StopAtRunTime { run_time } => writer.stop_at_run_time(*run_time).await?,
        WorkloadChange::Release { checks, is_held, was_preempted, gates } => {
            if *was_preempted {
                writer.patch_status(&json!({"accumulatedPastExecutionTimeSeconds": 0})).await?;
            }
            writer.set_checks(checks, "Pending", "").await?;
            if *is_held {
                writer.lift_hold().await?;
            }
            if let Some(gates) = gates {
                writer.ungate(gates, catalogue).await?;
            }
        }
    }
    Ok(writer.version)
}

/// Writes to one Workload, and tracks its resourceVersion from one write to the next.
struct WorkloadWriter<'a> {
    client: &'a Client,
    write: &'a WorkloadWrite,
    version: String,
}

impl WorkloadWriter<'_> {
    fn namespace_and_name(&self) -> (&str, &str) {
        self.write.key.split_once('/').unwrap_or_default()
    }

    async fn patch(&mut self, mut patch: Value) -> Result<(), ApiError> {
        json_patch::merge(&mut patch, &json!({"metadata": {"resourceVersion": self.version}}));
        let stored = self.client.patch(WORKLOADS, &self.write.key, &patch).await?;
        self.version = version_of(&stored).unwrap_or_default().to_owned();
        Ok(())
    }

    /// A merge patch, because our server-side apply of the checks would remove any other field of ours.
    async fn patch_status(&mut self, status: &Value) -> Result<(), ApiError> {
        let patch = json!({"metadata": {"resourceVersion": self.version}, "status": status});
        let stored = self.client.patch_status(WORKLOADS, &self.write.key, &patch).await?;
        self.version = version_of(&stored).unwrap_or_default().to_owned();
        Ok(())
    }

    async fn apply_status(&mut self, manager: &str, status: &Value) -> Result<(), ApiError> {
        let (namespace, name) = self.namespace_and_name();
        let metadata = json!({"namespace": namespace, "name": name, "uid": self.write.uid, "resourceVersion": self.version});
        let stored = self.client.apply_status(manager, WORKLOADS, &metadata, status).await?;
        self.version = version_of(&stored).unwrap_or_default().to_owned();
        Ok(())
    }

    /// This must be an apply. A merge patch would make us an owner of `requeueState` itself. When Kueue
    /// later drops the count to deactivate the Workload, the field would then become null, and the API
    /// server would refuse that eviction for ever.
    async fn restore_requeue_count(&mut self, count: u64) -> Result<(), ApiError> {
        self.apply_status(REQUEUE_COUNT_MANAGER, &json!({"requeueState": {"count": count}})).await
    }

    /// Records a decision on the Workload, and makes the patch `more` in the same write.
    ///
    /// The Event is sent first. If the patch then fails, the retry sends an Event of the same name,
    /// which is harmless. In the other order, a crash after the patch would lose the Event.
    async fn annotate(
        &mut self,
        annotation: &DecisionAnnotation,
        more: &Value,
    ) -> Result<(), ApiError> {
        let reason = match annotation.decision.outcome {
            Outcome::Allow if annotation.decision.figures.is_some() => Some("OverLimit"),
            Outcome::Allow => None,
            Outcome::Hold if annotation.preempted => Some("Preempted"),
            Outcome::Hold => Some("Held"),
            Outcome::Deny => Some("Rejected"),
        };
        if let Some(reason) = reason {
            self.send_event(
                &annotation.id,
                EventType::Warning,
                reason,
                &annotation.message_with_plan(),
            )
            .await;
        }
        let labels = json!({keys::HELD: annotation.is(Outcome::Hold).then_some("true")});
        let mut annotations =
            Map::from_iter([(keys::DECISION.to_owned(), json!(annotation).to_string().into())]);
        if annotation.is(Outcome::Allow) {
            annotations.extend(
                [keys::REQUEUE_COUNT, keys::PREEMPTED].map(|key| (key.to_owned(), Value::Null)),
            );
        } else if annotation.preempted {
            annotations.insert(keys::PREEMPTED.to_owned(), "true".into());
        }
        let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
        json_patch::merge(&mut patch, more);
        self.patch(patch).await
    }

    async fn stop_at_run_time(&mut self, run_time: Seconds) -> Result<(), ApiError> {
        let message =
            format!("gpugate stopped these pods at the end of their run time of {run_time}.");
        let id = format!("run-time-{}-{}", self.write.uid, run_time.0);
        self.send_event(&id, EventType::Warning, "RunTimeExceeded", &message).await;
        let annotations = json!({keys::RUN_TIME_EXCEEDED: run_time.0.to_string()});
        self.patch(json!({"metadata": {"annotations": annotations}, "spec": {"active": false}}))
            .await
    }

    /// Removes the record of the hold, and reactivates the Workload so that Kueue queues it again.
    async fn lift_hold(&mut self) -> Result<(), ApiError> {
        let metadata = json!({"labels": {keys::HELD: null}, "annotations": {keys::DECISION: null, keys::PREEMPTED: null}});
        self.patch(json!({"metadata": metadata, "spec": {"active": true}})).await?;
        let id = format!("resumed-{}", self.version);
        let message = "gpugate no longer holds this job. It is back in its queue.";
        self.send_event(&id, EventType::Normal, "Resumed", message).await;
        Ok(())
    }

    /// Sets these entries of `status.admissionChecks`, and leaves other controllers' entries alone.
    async fn set_checks(
        &mut self,
        checks: &[String],
        state: &str,
        message: &str,
    ) -> Result<(), ApiError> {
        if checks.is_empty() {
            return Ok(());
        }
        let entry = |name| json!({"name": name, "state": state, "message": message, "lastTransitionTime": now()});
        let status = json!({"admissionChecks": checks.iter().map(entry).collect::<Vec<_>>()});
        self.apply_status(FIELD_MANAGER, &status).await
    }

    /// Removes our gate from the job if it has one, because Kueue copies the job's gates to the Workload
    /// and would undo a change made there. Otherwise removes it from the Workload.
    async fn ungate(&mut self, gates: &str, catalogue: &Catalogue) -> Result<(), ApiError> {
        if let Some(owner) = &self.write.owner
            && ungate_owner(self.client, &self.write.key, owner, catalogue).await?
        {
            return Ok(());
        }
        self.patch(without_our_gate(gates)).await
    }

    /// Sends an Event on the job, which is where its owner looks. With no job, it goes on the Workload.
    async fn send_event(&self, id: &str, event_type: EventType, reason: &str, message: &str) {
        let (namespace, name) = self.namespace_and_name();
        let mut subject = match &self.write.owner {
            Some(owner) => ObjectReference {
                api_version: Some(owner.api_version.clone()),
                kind: Some(owner.kind.clone()),
                name: Some(owner.name.clone()),
                uid: Some(owner.uid.clone()),
                ..ObjectReference::default()
            },
            None => events::reference(WORKLOADS, name, &self.write.uid),
        };
        subject.namespace = Some(namespace.to_owned());
        events::send(self.client, subject, Notice { id, event_type, reason, message }).await;
    }
}
