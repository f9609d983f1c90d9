//! TrainJob. Its pods come from a runtime, with the job's own values applied on top.

use serde_json::{Value, json};

use super::{WorkloadBuilder, batch, required};
use crate::model::facts::{FactKind, MissingFact, Runtime};
use crate::model::field::{Field, Read};
use crate::model::json::Json;
use crate::model::pod::{self, ImageUse, Layout, PodSet};
use crate::model::workload::Uncountable;

const STEP_LABEL: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The name of the container that `spec.trainer` configures, and the usual name of that container's
/// Job.
const NODE: &str = "node";

pub fn job(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    builder.read_suspend(spec)?;
    batch::read_deadline(spec, builder)?;
    let reference = required(spec, "runtimeRef")?;
    let runtime = runtime_spec(&reference, builder)?;
    let trainer = spec.at("trainer")?;
    // Validate the resources before they are merged into the runtime, so that an error names their
    // path in the job.
    for list in ["resourcesPerNode.limits", "resourcesPerNode.requests"] {
        pod::resources(&trainer.at(list)?, builder.context.catalogue)?;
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
            .and_then(|labels| labels.get(STEP_LABEL))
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
            let resources = trainer.at("resourcesPerNode")?;
            let mut overrides = json!({});
            if let Some(image) = &image
                && (is_trainer || is_node)
            {
                overrides = json!({"image": image.image});
            }
            if is_node && resources.is_present() {
                json_patch::merge(&mut overrides, &json!({"resources": resources.to_value()}));
            }
            json_patch::merge(container, &overrides);
        }
        apply_patches(spec, name, &mut template)?;

        let read = PodSet::read(
            name,
            count.saturating_mul(number("/replicas")),
            &Field::root(&Json::of(&template)),
            builder.context.catalogue,
        );
        let set = read.map_err(|error| {
            reference.malformed(format!("gives pods whose {}", error.to_string().trim_start()))
        })?;
        let mut set = PodSet { template: reference.path(), layout: Layout::Runtime, ..set };
        for claim in &mut set.claims {
            claim.field = reference.path();
        }
        for used in &mut set.images {
            used.field = match &image {
                Some(job_image) if job_image.image == used.image => job_image.field.clone(),
                _ => reference.path(),
            };
        }
        builder.push_pod_set(set)?;
    }
    Ok(())
}

/// Returns the runtime's spec. If the runtime is absent or has not been read, this marks the
/// workload as uncountable and returns an empty runtime for the job's own values to fill.
fn runtime_spec(reference: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<Value> {
    let facts = builder.context.facts;
    let name = reference.string("name")?;
    let (table, kind, key) = match reference.string("kind")?.as_str() {
        "TrainingRuntime" => (
            &facts.runtimes,
            FactKind::TrainingRuntime,
            format!("{}/{name}", builder.context.namespace),
        ),
        _ => (&facts.cluster_runtimes, FactKind::ClusterTrainingRuntime, name),
    };
    let uncountable = match table.get(&key) {
        Ok(Some(Runtime(spec))) => return Ok(spec.clone()),
        Ok(None) => Uncountable::absent(reference.path(), &MissingFact { kind, key }),
        Err(need) => Uncountable::unread(reference.path(), need),
    };
    builder.workload.uncountable.push(uncountable);
    let job = json!({"metadata": {"labels": {STEP_LABEL: "trainer"}}, "spec": {"template": {"spec": {"containers": [{"name": NODE}]}}}});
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
