//! A pod template reduced to what the rules read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::catalogue::Catalogue;
use super::field::{Field, Malformed, Read};
use super::gpus::Gpus;
use super::labels::Labels;
use super::path::FieldPath;
use super::placement::Placement;
use super::prose::quoted;
use super::quantity;

/// Some pods made from one template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSet {
    /// Kueue's name for it, which stays the same when a list is reordered.
    pub name: String,
    pub count: u64,
    pub template: FieldPath,
    pub labels: Labels,
    /// What one pod asks for, by resource name.
    pub accelerators: Accelerators,
    /// Whether it has DRA claims. They may stand for any number of devices.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_claims: bool,
    pub images: Vec<ImageUse>,
    pub placement: Placement,
    /// Over all its pods.
    pub gpus: Gpus,
}

pub type Accelerators = BTreeMap<String, Gpus>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageUse {
    pub field: FieldPath,
    pub image: String,
}

impl ImageUse {
    /// None where no image is named: an operator fills it in, or Kubernetes refuses the pod.
    pub fn read(field: &Field<'_>) -> Read<Option<Self>> {
        let image = field.text()?.filter(|image| !image.is_empty());
        Ok(image.map(|image| Self { field: field.path(), image: image.to_owned() }))
    }
}

impl PodSet {
    pub fn read(name: &str, count: u64, template: &Field<'_>, catalogue: &Catalogue) -> Read<Self> {
        let spec = template.at("spec")?;
        let accelerators = accelerators(&spec, catalogue)?;
        let gpus = accelerators.values().copied().sum::<Gpus>().times(count);
        Ok(Self {
            name: name.to_owned(),
            count,
            template: template.path(),
            labels: template.labels("metadata.labels")?,
            has_claims: spec.at("resourceClaims")?.items()?.next().is_some(),
            images: images(&spec)?,
            placement: Placement::read(template)?,
            gpus: gpus.ok_or_else(|| too_many(template))?,
            accelerators,
        })
    }

    /// Also true while its count is zero: it can be scaled up.
    pub fn is_accelerated(&self) -> bool {
        self.has_claims || !self.accelerators.is_empty()
    }
}

pub fn too_many(field: &Field<'_>) -> Malformed {
    field.malformed("asks for more GPUs than can be counted")
}

fn images(spec: &Field<'_>) -> Read<Vec<ImageUse>> {
    const PLACES: [(&str, &str); 4] = [
        ("initContainers", "image"),
        ("containers", "image"),
        ("ephemeralContainers", "image"),
        ("volumes", "image.reference"),
    ];
    let mut images = Vec::new();
    for (list, image) in PLACES {
        for item in spec.at(list)?.items()? {
            images.extend(ImageUse::read(&item.at(image)?)?);
        }
    }
    Ok(images)
}

/// Kubernetes' arithmetic. A sidecar runs beside everything that starts after it; the pod needs
/// the most that runs at any one time, plus its overhead.
fn accelerators(spec: &Field<'_>, catalogue: &Catalogue) -> Read<Accelerators> {
    let asked = |container: &Field<'_>| {
        let mut asked = resources(&container.at("resources.limits")?, catalogue)?;
        raise(&mut asked, resources(&container.at("resources.requests")?, catalogue)?);
        Ok(asked)
    };
    let mut running = Accelerators::new();
    let mut peak = Accelerators::new();
    for container in spec.at("initContainers")?.items()? {
        let mut own = asked(&container)?;
        if container.at("restartPolicy")?.text()? == Some("Always") {
            add(&mut running, own);
        } else {
            add(&mut own, running.clone());
            raise(&mut peak, own);
        }
    }
    for container in spec.at("containers")?.items()? {
        add(&mut running, asked(&container)?);
    }
    raise(&mut running, peak);
    add(&mut running, resources(&spec.at("overhead")?, catalogue)?);
    Ok(running)
}

/// The accelerators in a map of resource names to quantities.
pub fn resources(map: &Field<'_>, catalogue: &Catalogue) -> Read<Accelerators> {
    let mut found = Accelerators::new();
    for (name, amount) in map.members()? {
        let Some(weight) = catalogue.weight(name) else { continue };
        let Some(text) = amount.scalar()? else { continue };
        let count = quantity::whole(&text);
        let count =
            count.map_err(|error| amount.malformed(format!("{} {error}", quoted(&text))))?;
        if count > 0 {
            found.insert(name.to_owned(), weight.times(count).ok_or_else(|| too_many(&amount))?);
        }
    }
    Ok(found)
}

fn add(total: &mut Accelerators, more: Accelerators) {
    merge(total, more, |a, b| a + b);
}

pub fn raise(total: &mut Accelerators, floor: Accelerators) {
    merge(total, floor, Gpus::max);
}

fn merge(total: &mut Accelerators, other: Accelerators, combine: fn(Gpus, Gpus) -> Gpus) {
    for (name, amount) in other {
        let entry = total.entry(name).or_default();
        *entry = combine(*entry, amount);
    }
}
