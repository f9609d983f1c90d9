//! Tests that prices can be read, and that Kueue can take GPUs back from best-effort work.

use std::sync::Arc;

use serde_json::Value;

use super::admission_check::checked_queues;
use super::diagnostic::Diagnostic;
use crate::api::kueue::ClusterQueue;
use crate::api::snapshot_builder::{InputKind, SnapshotBuilder};
use crate::cluster::client::{ApiError, Client};
use crate::model::facts::{FactKind, Facts};
use crate::model::priority::{ClassKind, ClassRef};
use crate::model::prose::joined;
use crate::model::queues::Preemption;
use crate::policy::pricing::UnreadablePrice;
use crate::policy::snapshot::{FactSource, Snapshot};

/// The cluster's flavors and priority classes.
pub struct PricedObjects {
    facts: Facts,
    /// The priority of each class.
    values: Vec<(ClassRef, i64)>,
}

impl PricedObjects {
    pub async fn read(client: &Client) -> Result<Self, ApiError> {
        let mut builder = SnapshotBuilder::new(Snapshot::new(FactSource::Cluster, Arc::default()));
        let mut values = Vec::new();
        for (kind, class) in [
            (FactKind::ResourceFlavor, None),
            (FactKind::WorkloadPriorityClass, Some(ClassKind::WorkloadPriorityClass)),
            (FactKind::PriorityClass, Some(ClassKind::PriorityClass)),
        ] {
            for object in client.list(kind.into(), None, |_| true).await? {
                let name = object.pointer("/metadata/name").and_then(Value::as_str).unwrap_or("");
                // The API server has validated these objects, so the builder can read them.
                let _ = builder.put(InputKind::Fact(kind), name, &object);
                let value = object.get("value").and_then(Value::as_i64).unwrap_or(0);
                values.extend(class.map(|kind| (ClassRef { kind, name: name.to_owned() }, value)));
            }
        }
        Ok(Self { facts: builder.build().facts, values })
    }

    pub fn unreadable_prices(&self) -> Vec<UnreadablePrice> {
        UnreadablePrice::all_in(&self.facts)
    }

    fn value_of(&self, class: &ClassRef) -> i64 {
        self.values.iter().find(|(other, _)| other == class).map_or(0, |(_, value)| *value)
    }

    fn diagnose_best_effort(&self, class: &ClassRef, queues: &[ClusterQueue]) -> Diagnostic {
        let default = self.facts.all_classes().find(|(_, class)| class.is_default);
        let ordinary = default.map_or(0, |(name, _)| self.value_of(&name));
        let never_preempts = |it: &&ClusterQueue| it.to_model().preemption == Preemption::Never;
        let queues: Vec<&String> =
            queues.iter().filter(never_preempts).map(|it| &it.metadata.name).collect();
        let problem = format!("{class} is best-effort, but Kueue could not preempt it");
        if self.value_of(class) >= ordinary {
            Diagnostic::warning(
                format!("{problem} for work that names no class, which has priority {ordinary}."),
                format!("Give it a value below {ordinary}."),
            )
        } else if !queues.is_empty() {
            Diagnostic::warning(
                format!("{problem} in ClusterQueue {}.", joined(queues, "or")),
                "Set spec.preemption.withinClusterQueue there to LowerPriority.",
            )
        } else {
            Diagnostic::ok(format!("{class} is best-effort, and Kueue can preempt it."))
        }
    }
}

pub async fn diagnose(
    client: &Client,
    objects: &PricedObjects,
) -> Result<Vec<Diagnostic>, ApiError> {
    let failed = |price: UnreadablePrice| {
        let fix = format!("Correct it with `kubectl edit {}`.", price.object.to_lowercase());
        Diagnostic::failed(price.with_effect(), fix)
    };
    let mut diagnostics: Vec<_> = objects.unreadable_prices().into_iter().map(failed).collect();
    let classes = objects.facts.all_classes().filter(|(_, class)| class.is_best_effort());
    let mut best_effort: Vec<ClassRef> = classes.map(|(name, _)| name).collect();
    best_effort.sort();
    if !best_effort.is_empty() {
        let queues = checked_queues(client).await?;
        diagnostics.extend(best_effort.iter().map(|it| objects.diagnose_best_effort(it, &queues)));
    }
    Ok(diagnostics)
}
