//! A pod template reduced to what the rules read.

use std::collections::BTreeMap;

use serde_json::Value;

use super::catalogue::Catalogue;
use super::duration::Seconds;
use super::field::{Field, Malformed, Read};
use super::gpus::Gpus;
use super::labels::{Labels, Requirement};
use super::path::FieldPath;
use super::placement::Placement;
use super::pod_request::{PodRequest, UnclearResource};
use super::prose::quoted;
use super::requests::Requests;
use super::written::JsonText;
use super::{quantity, shutdown};

const TOO_MANY: &str = "asks for more GPUs than can be counted";

/// A number of pods that are made from one template.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodSet {
    /// Kueue's name for the pod set, which stays the same when a list is reordered.
    pub name: String,
    pub count: u64,
    /// The fewest pods with which Kueue may admit the set, if the job allows partial admission.
    pub min_count: Option<u64>,
    /// The pods that have finished for good. They are not in `count`.
    pub finished_count: u64,
    pub template: FieldPath,
    /// The pod template itself, if a house rule reads it.
    pub written_template: Option<JsonText>,
    pub layout: Layout,
    pub labels: Labels,
    /// The fields of those labels that an operator takes from outside the pod template.
    pub label_fields: BTreeMap<String, FieldPath>,
    /// It is set for a TrainJob and for a SparkApplication.
    pub inherited: Option<Box<Inherited>>,
    /// What one pod asks for, by resource name.
    pub accelerators: Accelerators,
    pub unclear_resources: Vec<UnclearResource>,
    /// None if a quantity cannot be read, a journal entry has none, or the review has no house rule to need them.
    pub requests: Option<Requests>,
    /// DRA claims that `accelerators` does not cover.
    pub claims: Vec<Claim>,
    pub images: Vec<ImageUse>,
    pub placement: Placement,
    /// The pods' `terminationGracePeriodSeconds` if that is more than a minute, and otherwise zero.
    pub long_grace_period: Seconds,
    /// Their grace period if that is a minute or less, and otherwise zero.
    pub short_grace_period: Seconds,
    /// It is empty if the pods name no class.
    pub priority_class_name: String,
    /// See [`shutdown::longer_probe_grace_period`].
    pub longer_probe_grace_period: Option<FieldPath>,
    /// The total GPUs of all the pods in the set.
    pub gpus: Gpus,
}

/// How an object describes the pods of a set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Layout {
    #[default]
    Template,
    /// The object is the pod, so its labels are the object's.
    Pod,
    /// The labels and the pod spec's fields are side by side, as in a Spark driver or executor.
    Flat,
    /// The template is in a TrainJob's runtime, which the job can only patch.
    Runtime,
}

/// What the pods get from a source that gpugate cannot add to, but only override: a TrainJob's runtime and
/// other managers' patches, or a Spark role's `template`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inherited {
    /// A TrainJob's pod labels. Spark merges labels, so it needs none here.
    pub labels: Labels,
    /// The affinity as it is written, and its required terms.
    pub affinity: Value,
    pub terms: Vec<Vec<Requirement>>,
    /// The affinity that overrides it: that of gpugate's patch, or of the Spark role.
    pub overriding_affinity: Option<Value>,
}

/// A pod set's total is more than [`Gpus`] can count.
#[derive(Debug)]
pub struct TooManyGpus;

pub type Accelerators = BTreeMap<String, Gpus>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageUse {
    pub field: FieldPath,
    pub image: String,
}

impl ImageUse {
    /// Returns None if the field names no image. In that case an operator fills the image in, or
    /// Kubernetes refuses the pod.
    pub fn read(field: &Field<'_>) -> Read<Option<Self>> {
        let image = field.text()?.filter(|image| !image.is_empty());
        Ok(image.map(|image| Self { field: field.path(), image: image.to_owned() }))
    }
}

/// One of a pod's `resourceClaims`.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub field: FieldPath,
    pub name: String,
    /// Whether `name` is a ResourceClaim, which all pods that name it share. Otherwise `name` is a
    /// ResourceClaimTemplate, from which each pod gets a claim of its own.
    pub is_shared: bool,
}

impl Claim {
    pub fn read(claim: &Field<'_>) -> Read<Self> {
        let shared = claim.string("resourceClaimName")?;
        let is_shared = !shared.is_empty();
        let name = if is_shared { shared } else { claim.string("resourceClaimTemplateName")? };
        Ok(Self { field: claim.path(), name, is_shared })
    }
}

impl PodSet {
    /// Returns a set of one pod, of which only the labels and the accelerators are known.
    pub fn single(labels: Labels, accelerators: Accelerators) -> Self {
        Self {
            count: 1,
            gpus: accelerators.values().copied().sum(),
            labels,
            accelerators,
            ..Self::default()
        }
    }

    /// Reads all but `requests`, which most reviews do not need.
    pub fn read(name: &str, count: u64, template: &Field<'_>, catalogue: &Catalogue) -> Read<Self> {
        let (spec, annotations) = (template.at("spec")?, template.at("metadata.annotations")?);
        let set = Self::read_spec(name, count, &spec, "containers", &annotations, catalogue)?;
        let mut set =
            Self { template: template.path(), labels: template.labels("metadata.labels")?, ..set };
        set.update_gpus().map_err(|_| too_many(template))?;
        Ok(set)
    }

    /// Reads a pod spec. The caller must still set `template`, `labels`, `gpus` and `requests`. `containers` is
    /// the name of the field that lists the main containers.
    pub fn read_spec(
        name: &str,
        count: u64,
        spec: &Field<'_>,
        containers: &str,
        annotations: &Field<'_>,
        catalogue: &Catalogue,
    ) -> Read<Self> {
        let request = PodRequest::read(spec, containers, annotations, catalogue)?;
        Ok(Self {
            name: name.to_owned(),
            count,
            min_count: None,
            finished_count: 0,
            template: FieldPath::default(),
            written_template: None,
            layout: Layout::Template,
            labels: Labels::new(),
            label_fields: BTreeMap::new(),
            inherited: None,
            accelerators: request.accelerators,
            unclear_resources: request.unclear,
            requests: None,
            claims: spec.list("resourceClaims", Claim::read)?,
            images: images(spec, containers)?,
            placement: Placement::read(spec)?,
            long_grace_period: shutdown::long_grace_period(spec)?,
            short_grace_period: shutdown::short_grace_period(spec)?,
            priority_class_name: spec.string("priorityClassName")?,
            longer_probe_grace_period: shutdown::longer_probe_grace_period(spec, containers)?,
            gpus: Gpus::ZERO,
        })
    }

    /// Recomputes `gpus` from `accelerators` and `count`. On an error, `gpus` keeps its old value.
    pub fn update_gpus(&mut self) -> Result<(), TooManyGpus> {
        let per_pod: Gpus = self.accelerators.values().copied().sum();
        self.gpus = per_pod.times(self.count).ok_or(TooManyGpus)?;
        Ok(())
    }

    /// Returns the fewest pods with which Kueue may admit the set.
    pub fn least_count(&self) -> u64 {
        self.min_count.map_or(self.count, |least| least.min(self.count))
    }

    /// Returns whether the pods ask for accelerators or have claims. A set with a count of zero is
    /// included, because it can be scaled up.
    pub fn is_accelerated(&self) -> bool {
        !(self.claims.is_empty()
            && self.accelerators.is_empty()
            && self.unclear_resources.is_empty())
    }

    /// Gives the pods labels that are written in these fields, outside their template.
    pub fn add_outside_labels<'a>(
        &mut self,
        fields: impl IntoIterator<Item = (&'a str, Field<'a>)>,
    ) -> Read<()> {
        let mut labels = Vec::new();
        for (key, field) in fields {
            labels.push((key.to_owned(), field.text()?.unwrap_or_default().to_owned()));
            self.label_fields.insert(key.to_owned(), field.path());
        }
        self.labels.extend(labels);
        Ok(())
    }

    /// Returns the path of the pod spec's fields.
    pub fn spec_path(&self) -> FieldPath {
        match self.layout {
            Layout::Template | Layout::Pod => self.template.at("spec"),
            Layout::Flat | Layout::Runtime => self.template.clone(),
        }
    }

    pub fn label_path(&self, key: &str) -> FieldPath {
        if let Some(field) = self.label_fields.get(key) {
            return field.clone();
        }
        match self.layout {
            Layout::Template | Layout::Pod => self.template.at("metadata.labels").key(key),
            Layout::Flat | Layout::Runtime => self.template.at("labels").key(key),
        }
    }
}

pub fn too_many(field: &Field<'_>) -> Malformed {
    field.malformed(TOO_MANY)
}

fn images(spec: &Field<'_>, containers: &str) -> Read<Vec<ImageUse>> {
    let places = [
        ("initContainers", "image"),
        (containers, "image"),
        ("ephemeralContainers", "image"),
        ("volumes", "image.reference"),
    ];
    let mut images = Vec::new();
    for (list, image) in places {
        for item in spec.at(list)?.items()? {
            images.extend(ImageUse::read(&item.at(image)?)?);
        }
    }
    Ok(images)
}

/// Returns the accelerators in a map of resource names to quantities.
pub fn resources(map: &Field<'_>, catalogue: &Catalogue) -> Read<Accelerators> {
    let mut found = Accelerators::new();
    for (name, amount) in map.members()? {
        let Some(weight) = catalogue.weight(name) else { continue };
        let Some(text) = amount.scalar()? else { continue };
        if let Some(gpus) = weigh(&text, weight).map_err(|problem| amount.malformed(problem))? {
            found.insert(name.to_owned(), gpus);
        }
    }
    Ok(found)
}

/// Returns the GPUs that a quantity of a resource with this weight stands for, or None for a quantity
/// of zero. The error completes a sentence about the quantity's field.
pub fn weigh(quantity: &str, weight: Gpus) -> Result<Option<Gpus>, String> {
    match quantity::whole(quantity) {
        Ok(0) => Ok(None),
        Ok(count) => weight.times(count).map(Some).ok_or_else(|| TOO_MANY.to_owned()),
        Err(error) => Err(format!("{} {error}", quoted(quantity))),
    }
}

pub fn add(total: &mut Accelerators, more: Accelerators) {
    merge(total, more, |a, b| a + b);
}

/// Raises each resource in `total` to at least its amount in `floor`.
pub fn raise(total: &mut Accelerators, floor: Accelerators) {
    merge(total, floor, Gpus::max);
}

fn merge(total: &mut Accelerators, other: Accelerators, combine: fn(Gpus, Gpus) -> Gpus) {
    for (name, amount) in other {
        let entry = total.entry(name).or_default();
        *entry = combine(*entry, amount);
    }
}
