//! Which resources are accelerators, what each counts as, and which node labels name a model.

use std::collections::BTreeMap;

use super::gpus::Gpus;

/// Resource names and their weights, as parts of a device. A trailing `*` matches any ending.
const RESOURCES: [(&str, u64, u64); 17] = [
    ("nvidia.com/gpu*", 1, 1),
    // HAMi's amounts of one GPU's memory and cores.
    ("nvidia.com/gpumem*", 0, 1),
    ("nvidia.com/gpucores", 0, 1),
    // A MIG name that gives no size still counts.
    ("nvidia.com/mig-*", 1, 1),
    // The A30 has four slices where other devices have seven.
    ("nvidia.com/mig-1g.6gb", 1, 4),
    ("nvidia.com/mig-2g.12gb", 2, 4),
    ("nvidia.com/mig-4g.24gb", 4, 4),
    ("amd.com/gpu", 1, 1),
    ("gpu.intel.com/i915", 1, 1),
    ("gpu.intel.com/xe", 1, 1),
    ("habana.ai/gaudi", 1, 1),
    ("google.com/tpu", 1, 1),
    ("cloud-tpus.google.com/*", 1, 1),
    ("aws.amazon.com/neuron", 1, 1),
    ("aws.amazon.com/neurondevice", 1, 1),
    ("aws.amazon.com/neuroncore", 1, 2),
    ("nvidia.com/pgpu", 1, 1),
];

const MODEL_LABELS: [&str; 9] = [
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
    "amd.com/gpu.product-name",
    "gpu.intel.com/product",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
];

#[derive(Clone, Debug)]
pub struct Catalogue {
    weights: BTreeMap<String, Gpus>,
    model_labels: Vec<String>,
}

impl Catalogue {
    /// The built-in names, with an administrator's added to them or put in their place.
    pub fn new(weights: BTreeMap<String, Gpus>, model_labels: Vec<String>) -> Self {
        let slices = (1..=7).map(|size| (format!("nvidia.com/mig-{size}g.*"), size, 7));
        let built_in = RESOURCES.map(|(name, parts, of)| (name.to_owned(), parts, of));
        let weights = slices
            .chain(built_in)
            .filter_map(|(name, parts, of)| Some((name, Gpus::share(parts, of)?)))
            .chain(weights)
            .collect();
        Self { weights, model_labels }
    }

    /// What one unit of the resource counts as, if it is an accelerator. The exact name wins, then
    /// the longest pattern.
    pub fn weight(&self, resource: &str) -> Option<Gpus> {
        // cpu, memory and the like: a device's name always has a domain.
        if !resource.contains('/') {
            return None;
        }
        let by_pattern = || {
            let matching = self.weights.iter().filter(|(name, _)| {
                name.strip_suffix('*').is_some_and(|prefix| resource.starts_with(prefix))
            });
            matching.max_by_key(|(name, _)| name.len()).map(|(_, weight)| weight)
        };
        self.weights.get(resource).or_else(by_pattern).copied().filter(|w| *w > Gpus::ZERO)
    }

    #[cfg(test)]
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.weights.keys()
    }

    pub fn model_labels(&self) -> impl Iterator<Item = &str> {
        self.model_labels.iter().map(String::as_str).chain(MODEL_LABELS)
    }

    pub fn added_model_labels(&self) -> &[String] {
        &self.model_labels
    }
}

impl Default for Catalogue {
    fn default() -> Self {
        Self::new(BTreeMap::new(), Vec::new())
    }
}
