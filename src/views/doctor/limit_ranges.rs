//! LimitRanges that give an accelerator to pods that ask for none.

use serde_json::Value;

use super::diagnostic::Diagnostic;
use crate::api::LIMIT_RANGES;
use crate::cluster::client::{ApiError, Client, key_of};
use crate::model::catalogue::Catalogue;
use crate::model::field::Field;
use crate::model::json::Json;
use crate::model::pod::{self, Accelerators};
use crate::model::prose::joined;

pub async fn accelerator_defaults(
    client: &Client,
    catalogue: &Catalogue,
) -> Result<Vec<Diagnostic>, ApiError> {
    let ranges = client.list(LIMIT_RANGES, None, |_| true).await?;
    let mut found: Vec<_> = ranges.iter().filter_map(|range| warning(range, catalogue)).collect();
    if found.is_empty() {
        found.push(Diagnostic::ok("No LimitRange gives pods an accelerator by default."));
    }
    Ok(found)
}

/// The API server has already copied `max` into an absent `default`, and `default` or `min` into an
/// absent `defaultRequest`.
fn warning(range: &Value, catalogue: &Catalogue) -> Option<Diagnostic> {
    let mut defaults = Accelerators::new();
    for key in ["default", "defaultRequest"] {
        let read = Field::root(&Json::of(range)).each(&["spec", "limits", "*", key], &mut |map| {
            pod::raise(&mut defaults, pod::resources(map, catalogue)?);
            Ok(())
        });
        read.ok()?;
    }
    if defaults.is_empty() {
        return None;
    }
    Some(Diagnostic::warning(
        format!(
            "LimitRange {} gives {} to every container that asks for none. Such pods are judged one by one, and may be refused.",
            key_of(range),
            joined(defaults.keys(), "and")
        ),
        "Set its default and defaultRequest for that resource to 0. Without them, max is the default.",
    ))
}
