//! TrainJob. Its pods come from a runtime, with the job's own values applied on top.

use serde_json::{Value, json};

use super::{WorkloadBuilder, batch, required};
use crate::model::facts::{FactKind, MissingFact, Runtime};
use crate::model::field::{Field, Read};
use crate::model::json::Json;
use crate::model::pod::{self, ImageUse, Layout, PodSet};
use crate::model::workload::Uncountable;

const STEP: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The name of the container that `spec.trainer` configures, and the usual name of that container's
/// Job.
const NODE: &str = "node";

pub fn job(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    draft.suspended_by(spec)?;
    batch::deadline(spec, draft)?;
    let reference = required(spec, "runtimeRef")?;
    let runtime = runtime(&reference, draft)?;
    let trainer = spec.at("trainer")?;
    // Validate the resources before they are merged into the runtime, so that an error names their
    // path in the job.
    for list in ["resourcesPerNode.limits", "resourcesPerNode.requests"] {
        pod::resources(&trainer.at(list)?, draft.context.catalogue)?;
    }
    let image = ImageUse::read(&trainer.at("image")?)?;
    let nodes = trainer
        .count("numNodes")?
        .or(runtime.pointer("/mlPolicy/numNodes").and_then(Value::as_u64))
        .unwrap_or(1);
    let is_mpi = runtime.pointer("/mlPolicy/mpi").is_some();
    let launcher_is_node =
        runtime.pointer("/mlPolicy/mpi/runLauncherAsNode") == Some(&Value::Bool(true));

    for entry in runtime
        .pointer("/template/spec/replicatedJobs")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
    {
        let name = entry.get("name").and_then(Value::as_str).unwrap_or_default();
        let is_trainer = entry
            .pointer("/template/metadata/labels")
            .and_then(|labels| labels.get(STEP))
            .is_some_and(|step| step == "trainer");
        let number = |pointer| entry.pointer(pointer).and_then(Value::as_u64).unwrap_or(1);
        // Under MPI the trainer step is the launcher, and the nodes are a Job beside it.
        let (count, is_node) = match (is_mpi, is_trainer) {
            (true, _) if name == NODE => {
                (nodes.saturating_sub(launcher_is_node.into()).max(1), true)
            }
            (true, true) => (1, launcher_is_node),
            (false, true) => (nodes, true),
            _ => (number("/template/spec/parallelism"), false),
        };
        let mut template = entry.pointer("/template/spec/template").cloned().unwrap_or(json!({}));
        let containers = template
            .pointer_mut("/spec/containers")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        for container in
            containers.filter(|container| container.get("name").is_some_and(|name| name == NODE))
        {
            let (resources, mut own) = (trainer.at("resourcesPerNode")?, json!({}));
            if let Some(image) = image.as_ref().filter(|_| is_trainer || is_node) {
                own = json!({"image": image.image});
            }
            if is_node && resources.is_present() {
                json_patch::merge(&mut own, &json!({"resources": resources.to_value()}));
            }
            json_patch::merge(container, &own);
        }
        apply_patches(spec, name, &mut template)?;

        let read = PodSet::read(
            name,
            count.saturating_mul(number("/replicas")),
            &Field::root(&Json::of(&template)),
            draft.context.catalogue,
        );
        let set = read.map_err(|bad| {
            reference.malformed(format!("gives pods whose {}", bad.to_string().trim_start()))
        })?;
        let mut set = PodSet { template: reference.path(), layout: Layout::Runtime, ..set };
        set.claims.iter_mut().for_each(|claim| claim.field = reference.path());
        for used in &mut set.images {
            used.field = image
                .as_ref()
                .filter(|own| own.image == used.image)
                .map_or(reference.path(), |own| own.field.clone());
        }
        draft.push(set)?;
    }
    Ok(())
}

/// Returns the runtime's spec. If the runtime is absent or has not been read, this marks the
/// workload as uncountable and returns an empty runtime for the job's own values to fill.
fn runtime(reference: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<Value> {
    let (facts, name) = (draft.context.facts, reference.string("name")?);
    let (table, kind, key) = match reference.string("kind")?.as_str() {
        "TrainingRuntime" => (
            &facts.runtimes,
            FactKind::TrainingRuntime,
            format!("{}/{name}", draft.context.namespace),
        ),
        _ => (&facts.cluster_runtimes, FactKind::ClusterTrainingRuntime, name),
    };
    draft.workload.uncountable.push(match table.get(&key) {
        Ok(Some(Runtime(spec))) => return Ok(spec.clone()),
        Ok(None) => Uncountable::absent(reference.path(), &MissingFact { kind, key }),
        Err(need) => Uncountable::unread(reference.path(), need),
    });
    let job = json!({"metadata": {"labels": {STEP: "trainer"}}, "spec": {"template": {"spec": {"containers": [{"name": NODE}]}}}});
    Ok(json!({"template": {"spec": {"replicatedJobs": [{"name": NODE, "template": job}]}}}))
}

/// Applies the job's `runtimePatches` to the pod template of the Job called `name`. A patch cannot
/// set a container's image or resources, so the containers are left as they are.
fn apply_patches(spec: &Field<'_>, name: &str, template: &mut Value) -> Read<()> {
    let steps =
        ["runtimePatches", "*", "trainingRuntimeSpec", "template", "spec", "replicatedJobs", "*"];
    spec.each(&steps, &mut |entry| {
        let mut patch = entry.at("template.spec.template")?.to_value();
        if entry.string("name")? != name || patch.is_null() {
            return Ok(());
        }
        if let Some(pod) = patch.get_mut("spec").and_then(Value::as_object_mut) {
            pod.retain(|key, _| key != "containers" && key != "initContainers");
            if let Some(Value::Array(volumes)) = pod.get_mut("volumes") {
                volumes.extend(
                    template
                        .pointer("/spec/volumes")
                        .and_then(Value::as_array)
                        .into_iter()
                        .flatten()
                        .cloned(),
                );
            }
        }
        json_patch::merge(template, &patch);
        Ok(())
    })
}
