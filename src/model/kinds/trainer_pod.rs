//! What a TrainJob adds to the containers of its runtime. Only house rules read that.

use serde_json::{Value, json};

use crate::model::field::Field;

/// Applies the `command`, `args` and `env` of `spec.trainer` to the trainer's container.
pub(super) fn add_trainer_settings(container: &mut Value, trainer: &Field<'_>) {
    let settings = ["command", "args", "env"].map(|key| (key, trainer.key(key).to_whole_value()));
    merge_container(container, &settings.into_iter().collect());
}

/// Merges the containers of a patch into those of the template that have their names.
pub(super) fn add_container_patches(template: &mut Value, patch: &Value) {
    for list in ["/spec/containers", "/spec/initContainers"] {
        let patches = patch.pointer(list).and_then(Value::as_array).into_iter().flatten();
        for container in
            template.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
        {
            let name = container.get("name").cloned();
            for patch in patches.clone().filter(|patch| patch.get("name") == name.as_ref()) {
                merge_container(container, patch);
            }
        }
    }
}

/// Variables and mounts are added to those of the container. Any other field is replaced.
fn merge_container(container: &mut Value, patch: &Value) {
    for (key, value) in patch.as_object().into_iter().flatten().filter(|(_, it)| !it.is_null()) {
        match (container.get_mut(key), value) {
            (Some(Value::Array(items)), Value::Array(more))
                if key == "env" || key == "volumeMounts" =>
            {
                items.extend(more.iter().cloned());
            }
            _ => json_patch::merge(container, &json!({key: value})),
        }
    }
}
