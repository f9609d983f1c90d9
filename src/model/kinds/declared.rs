//! Kinds that an administrator describes in the settings.

use serde::Deserialize;

use super::{Kind, Role, WorkloadBuilder};
use crate::model::field::{Field, Read};
use crate::model::path::FieldPath;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Declaration {
    api_version: String,
    kind: String,
    plural: String,
    templates: Vec<Template>,
    #[serde(default)]
    service: bool,
    /// Whether a controller makes Kueue Workloads for this kind, as for one of Kueue's external
    /// frameworks.
    #[serde(default)]
    queued: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Template {
    path: String,
    /// The path of the template's pod count. A `*` here stands for the key or index that the `*` at
    /// the same position in `path` matched.
    replicas: Option<String>,
}

impl Declaration {
    /// Converts the declaration to a kind. The declaration is leaked, because settings are read
    /// only once and their kinds must live as long as the built-in ones.
    pub fn into_kind(self) -> Kind {
        let declared: &'static Self = Box::leak(Box::new(self));
        let role = if declared.queued { Role::Queued } else { Role::UnknownToKueue };
        let kind = Kind::new(&declared.api_version, &declared.kind, &declared.plural, read);
        Kind { role, declaration: Some(declared), ..kind }
    }
}

/// Splits a path such as `spec.tasks[*].template` into its steps.
pub(super) fn steps(path: &str) -> Vec<&str> {
    path.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect()
}

fn read(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    let Some(declared) = builder.declaration else { return Ok(()) };
    let object = builder.object;
    builder.workload.is_service = declared.service;
    // The kind's controller may not support Kueue's admission gates.
    builder.workload.queueing.skips_admission_gate = true;
    for Template { path, replicas } in &declared.templates {
        object.each(&steps(path), &mut |template| {
            let template_path = template.path();
            let count = match replicas {
                Some(replicas) => replica_count(object, replicas, &template_path)?,
                None => 1,
            };
            builder.add_pod_set(&template_path.to_string(), count, template)
        })?;
    }
    if builder.workload.pod_sets.is_empty() && declared.queued {
        return Err(spec.malformed("has no pod template where the setting `kinds` says"));
    }
    Ok(())
}

/// Returns the pod count of the template at `template_path`, or 1 if the object gives none.
fn replica_count(object: &Field<'_>, replicas_path: &str, template_path: &FieldPath) -> Read<u64> {
    let template_keys: Vec<_> = template_path.segments().collect();
    let mut steps = steps(replicas_path);
    for (step, key) in steps.iter_mut().zip(&template_keys) {
        if *step == "*" {
            *step = key;
        }
    }
    let mut count = 1;
    object.each(&steps, &mut |field| {
        count = field.number()?.unwrap_or(1);
        Ok(())
    })?;
    Ok(count)
}
