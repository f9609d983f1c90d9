//! Kinds that an administrator describes in the settings.

use serde::Deserialize;

use super::{Kind, Role, WorkloadBuilder};
use crate::model::field::{Field, Read};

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

fn read(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    let (Some(declared), object) = (draft.declaration, draft.object) else { return Ok(()) };
    draft.workload.is_service = declared.service;
    // The kind's controller may not support Kueue's admission gates.
    draft.workload.queueing.takes_no_gate = true;
    for Template { path, replicas } in &declared.templates {
        object.each(&steps(path), &mut |template| {
            let (place, mut count) = (template.path(), 1);
            if let Some(replicas) = replicas {
                let (found, mut steps): (Vec<_>, _) = (place.segments().collect(), steps(replicas));
                steps
                    .iter_mut()
                    .zip(&found)
                    .filter(|(step, _)| **step == "*")
                    .for_each(|(step, key)| *step = key);
                object.each(&steps, &mut |field| {
                    field.number().map(|number| count = number.unwrap_or(1))
                })?;
            }
            draft.pod_set(&place.to_string(), count, template)
        })?;
    }
    if draft.workload.pod_sets.is_empty() && declared.queued {
        return Err(spec.malformed("has no pod template where the setting `kinds` says"));
    }
    Ok(())
}
