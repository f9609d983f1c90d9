//! TrainJob. Its pods come from a runtime, with the job's own values applied on top.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::{WorkloadBuilder, deadlines, required, trainer_pod};
use crate::model::catalogue::Catalogue;
use crate::model::facts::{FactKind, MissingFact, Runtime};
use crate::model::field::{Field, Read};
use crate::model::json::Json;
use crate::model::keys;
use crate::model::pod::{self, ImageUse, Inherited, Layout, PodSet};
use crate::model::pod_request::Unclear;
use crate::model::requests::Requests;
use crate::model::workload::Uncountable;
use crate::model::written;

const STEP_LABEL: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The name of the container that `spec.trainer` configures, and the usual name of that container's
/// Job.
const NODE: &str = "node";

pub fn job(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    builder.read_suspend(spec)?;
    let reference = required(spec, "runtimeRef")?;
    let runtime = runtime_spec(&reference, builder)?;
    let of_runtime = deadlines::of_job_set(&Field::root(&Json::of(&runtime)).at("template.spec")?);
    let of_runtime = of_runtime.ok().flatten().map(|(_, seconds)| (reference.path(), seconds));
    builder.workload.stated_run_time = deadlines::own(spec)?.or(of_runtime);
    let trainer = spec.at("trainer")?;
    let resources = resources_per_node(&trainer, builder.context.catalogue)?;
    let mut patches = patches_by_job(spec, builder)?;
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
        let containers = template.pointer_mut("/spec/containers").and_then(Value::as_array_mut);
        let is_main = |container: &&mut Value| container.get("name").is_some_and(|it| it == NODE);
        if let Some(Value::Object(main)) = containers.into_iter().flatten().find(is_main) {
            if let Some(image) = image.as_ref().filter(|_| is_trainer || is_node) {
                main.insert("image".to_owned(), image.image.as_str().into());
            }
            if let Some(resources) = resources.as_ref().filter(|_| is_node) {
                main.insert("resources".to_owned(), resources.clone());
            }
        }
        let count = count.saturating_mul(number("/replicas"));
        let patches = patches.remove(name).unwrap_or_default();
        let written = builder.context.keeps.templates.then(|| {
            written::as_text(&written_template(
                template.clone(),
                &patches,
                is_trainer.then_some(&trainer),
            ))
        });
        let set = patched_pod_set(name, count, template, patches, builder.context.catalogue);
        let set = set.map_err(|error| {
            reference.malformed(format!("gives pods whose {}", error.to_string().trim_start()))
        })?;
        let mut set = PodSet {
            template: reference.path(),
            written_template: written.flatten(),
            layout: Layout::Runtime,
            ..set
        };
        for claim in &mut set.claims {
            claim.field = reference.path();
        }
        for resource in &mut set.unclear_resources {
            let name = resource.field.segments().next_back().unwrap_or_default().into_owned();
            resource.field = match resource.kind {
                Unclear::KaiShare => reference.path(),
                _ => trainer.path().at("resourcesPerNode.limits").key(name),
            };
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

/// Returns the resources that take the place of the runtime's, as far as they are accelerators. Trainer
/// 2.2 replaces the whole block, so a job that gives only CPUs loses the runtime's GPUs.
fn resources_per_node(trainer: &Field<'_>, catalogue: &Catalogue) -> Read<Option<Value>> {
    let mut resources = Map::new();
    for key in ["limits", "requests"] {
        let all = trainer.at("resourcesPerNode")?;
        let written = all.at(key)?;
        // The amounts are read here too, so that an error names their path in the job.
        pod::resources(&written, catalogue)?;
        if written.is_present() {
            let kept = written.members()?.filter(|(name, _)| {
                catalogue.may_be_accelerator(name) || ["cpu", "memory"].contains(name)
            });
            resources.insert(key.into(), kept.map(|(name, it)| (name, it.to_value())).collect());
        }
    }
    Ok((!resources.is_empty()).then_some(resources.into()))
}

/// One entry's patch of a pod template.
#[derive(Clone)]
struct TemplatePatch {
    template: Value,
    is_ours: bool,
}

/// Returns the job's `runtimePatches` in their order, by the name of the Job that they patch.
fn patches_by_job(
    spec: &Field<'_>,
    builder: &mut WorkloadBuilder<'_>,
) -> Read<HashMap<String, Vec<TemplatePatch>>> {
    let mut patches: HashMap<_, Vec<_>> = HashMap::new();
    for entry in spec.at("runtimePatches")?.items()? {
        let is_ours = entry.string("manager")? == keys::PATCH_MANAGER;
        let job_set = entry.at("trainingRuntimeSpec.template")?;
        builder.add_nested_labels(&job_set)?;
        for job in job_set.at("spec.replicatedJobs")?.items()? {
            builder.add_nested_labels(&job.at("template")?)?;
            let template = job.at("template.spec.template")?;
            let template = if builder.context.keeps.templates {
                template.to_whole_value()
            } else {
                template.to_value()
            };
            if !template.is_null() {
                patches
                    .entry(job.string("name")?)
                    .or_default()
                    .push(TemplatePatch { template, is_ours });
            }
        }
    }
    Ok(patches)
}

/// Reads the pods with all patches applied, and what they would inherit without gpugate's.
fn patched_pod_set(
    name: &str,
    count: u64,
    template: Value,
    patches: Vec<TemplatePatch>,
    catalogue: &Catalogue,
) -> Read<PodSet> {
    let read = |mut template: Value, patches| {
        apply_patches(&mut template, patches);
        let set = {
            let json = Json::of(&template);
            let root = Field::root(&json);
            PodSet {
                requests: Requests::of_template(&root),
                ..PodSet::read(name, count, &root, catalogue)?
            }
        };
        Ok((set, template.pointer_mut("/spec/affinity").map(Value::take).unwrap_or_default()))
    };
    let (ours, others): (Vec<_>, Vec<_>) = patches.iter().cloned().partition(|it| it.is_ours);
    let (inherited, affinity) = read(template.clone(), others)?;
    let set = if ours.is_empty() { inherited.clone() } else { read(template, patches)?.0 };
    let inherited = Inherited {
        labels: inherited.labels,
        affinity,
        terms: inherited.placement.terms,
        overriding_affinity: ours
            .iter()
            .find_map(|it| it.template.pointer("/spec/affinity").cloned()),
    };
    Ok(PodSet { inherited: Some(Box::new(inherited)), ..set })
}

/// A patch cannot set a container's image or resources, so the containers are left as they are.
fn apply_patches(template: &mut Value, patches: Vec<TemplatePatch>) {
    let take_volumes = |template: &mut Value| match template.pointer_mut("/spec/volumes") {
        Some(Value::Array(volumes)) => std::mem::take(volumes),
        _ => Vec::new(),
    };
    let mut volumes = take_volumes(template);
    for mut patch in patches {
        volumes.extend(take_volumes(&mut patch.template));
        if let Some(Value::Object(pod)) = patch.template.get_mut("spec") {
            pod.retain(|key, _| key != "containers" && key != "initContainers");
        }
        json_patch::merge(template, &patch.template);
    }
    if let Some(Value::Object(pod)) = template.get_mut("spec") {
        pod.insert("volumes".to_owned(), volumes.into());
    }
}

/// Returns the template with all that the job adds. `trainer` is given for the trainer's own pods.
fn written_template(
    mut template: Value,
    patches: &[TemplatePatch],
    trainer: Option<&Field<'_>>,
) -> Value {
    for patch in patches {
        trainer_pod::add_container_patches(&mut template, &patch.template);
    }
    let containers = template.pointer_mut("/spec/containers").and_then(Value::as_array_mut);
    let main =
        containers.into_iter().flatten().find(|it| it.get("name").is_some_and(|it| it == NODE));
    if let Some((main, trainer)) = main.zip(trainer) {
        trainer_pod::add_trainer_settings(main, trainer);
    }
    apply_patches(&mut template, patches.to_vec());
    template
}
