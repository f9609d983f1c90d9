//! The CPU and the memory that one pod asks for.

use std::ops::Add;

use super::field::{Field, Read};
use super::quantity::{self, QuantityError};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Requests {
    pub millicores: u64,
    pub memory_bytes: u64,
}

impl Add for Requests {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.saturating_add(other.millicores),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
        }
    }
}

impl Requests {
    /// Returns None if an amount cannot be read.
    pub fn of_template(template: &Field<'_>) -> Option<Self> {
        Self::read(&template.key("spec"), "containers").ok()
    }

    /// Computes the pod's effective requests as the scheduler does. `containers` is the name of the field
    /// that lists the main containers.
    pub fn read(spec: &Field<'_>, containers: &str) -> Read<Self> {
        let of_pod = |resource, parse| effective(spec, containers, resource, parse);
        Ok(Self {
            millicores: of_pod("cpu", quantity::milli)?,
            memory_bytes: of_pod("memory", quantity::whole)?,
        })
    }
}

type Parse = fn(&str) -> Result<u64, QuantityError>;

/// A sidecar runs beside every container that starts after it. The pod needs the most that runs at one time,
/// unless it states its own amount, and then its overhead.
fn effective(spec: &Field<'_>, containers: &str, resource: &str, parse: Parse) -> Read<u64> {
    let amount = |parent: &Field<'_>, map: &str| {
        let map = parent.at(map)?;
        let field = map.key(resource);
        let parsed = field.scalar()?.map(|text| parse(&text)).transpose();
        parsed.map_err(|error| field.malformed(error.to_string()))
    };
    // Kubernetes takes the limit for a request that is not given.
    let of_container = |container: &Field<'_>| match amount(container, "resources.requests")? {
        None => amount(container, "resources.limits"),
        request => Ok(request),
    };
    let (mut running, mut peak, mut is_stated) = (0_u64, 0, false);
    for (list, is_init) in [("initContainers", true), (containers, false)] {
        for container in spec.at(list)?.items()? {
            let needed = of_container(&container)?;
            is_stated |= needed.is_some();
            let with_it = running.saturating_add(needed.unwrap_or(0));
            peak = with_it.max(peak);
            if !is_init || container.at("restartPolicy")?.text()? == Some("Always") {
                running = with_it;
            }
        }
    }
    let own = if is_stated { amount(spec, "resources.requests")? } else { of_container(spec)? };
    Ok(own.unwrap_or(peak).saturating_add(amount(spec, "overhead")?.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::json::Json;

    #[test]
    fn the_effective_requests_are_the_schedulers() {
        let asks = |cpu| json!({"resources": {"requests": {"cpu": cpu}}});
        let sidecar = json!({"restartPolicy": "Always", "resources": {"limits": {"cpu": 1}}});
        let both = json!({"resources": {"requests": {"cpu": "500m"}, "limits": {"cpu": "9"}}});
        let cases = [
            (json!({"containers": [{}]}), Some(0)),
            (json!({"containers": [both, asks("2")], "overhead": {"cpu": "250m"}}), Some(2750)),
            (
                json!({"initContainers": [sidecar, asks("4")], "containers": [asks("2")]}),
                Some(5000),
            ),
            (
                json!({"initContainers": [asks("4"), sidecar], "containers": [asks("2")]}),
                Some(4000),
            ),
            (json!({"resources": {"requests": {"cpu": 6}}, "containers": [asks("2")]}), Some(6000)),
            (json!({"resources": {"limits": {"cpu": 6}}, "containers": [asks("2")]}), Some(2000)),
            (json!({"resources": {"limits": {"cpu": 6}}, "containers": [{}]}), Some(6000)),
            (json!({"containers": [asks("many")]}), None),
        ];
        for (spec, millicores) in cases {
            let requests = Requests::read(&Field::root(&Json::of(&spec)), "containers");
            assert_eq!(requests.ok().map(|it| it.millicores), millicores, "{spec}");
        }
    }
}
