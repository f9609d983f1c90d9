//! What an installation knows about accelerators: which resources and devices they are, how many
//! GPUs each counts as, and which node labels name a model.
//!
//! The catalogue also carries the kinds that an administrator has declared. The methods that look
//! up a kind are in [`super::kinds`].

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::gpus::Gpus;
use super::kinds::Kind;

/// The prefix of Kubernetes' own resource name for the devices of a DRA class.
pub const DEVICE_CLASS: &str = "deviceclass.resource.kubernetes.io/";

/// Returns whether the resource is one of Kubernetes' own, and so stands for no accelerator.
pub fn is_standard_resource(name: &str) -> bool {
    ["cpu", "memory", "pods", "ephemeral-storage"].contains(&name) || name.starts_with("hugepages-")
}

/// DRA device classes, and how many GPUs one device of each class counts as.
const DEVICE_CLASSES: [(&str, u32); 13] = [
    ("gpu.nvidia.com", 1),
    ("mig.nvidia.com", 1),
    ("vfio.gpu.nvidia.com", 1),
    ("gpu.amd.com", 1),
    ("gpu.intel.com", 1),
    ("gpu-vfio.intel.com", 1),
    ("gaudi.intel.com", 1),
    ("tpu.google.com", 1),
    ("neuron.aws.com", 1),
    // These are not accelerators: a ComputeDomain's channel and daemon, and network cards.
    ("compute-domain-*", 0),
    ("mrdma.google.com", 0),
    ("efa.networking.k8s.aws", 0),
    ("dra.net", 0),
];

/// Resource names and their weights, as parts of a device. A trailing `*` matches any ending.
const RESOURCES: &[(&str, u64, u64)] = &[
    ("nvidia.com/gpu*", 1, 1),
    ("nvidia.com/pgpu", 1, 1),
    // A MIG name that gives no size counts as a whole device.
    ("nvidia.com/mig-*", 1, 1),
    // Most cards have seven MIG slices. The A30 and the RTX PRO 6000 have four.
    ("nvidia.com/mig-1g.6gb*", 1, 4),
    ("nvidia.com/mig-2g.12gb*", 2, 4),
    ("nvidia.com/mig-4g.24gb*", 4, 4),
    // Cards of seven slices have this name too. With 96 GB or less, four of it fill them as well.
    ("nvidia.com/mig-1g.24gb*", 1, 4),
    ("nvidia.com/mig-2g.48gb*", 2, 4),
    ("nvidia.com/mig-4g.96gb*", 4, 4),
    // The RTX PRO 4500 has two.
    ("nvidia.com/mig-1g.16gb*", 1, 2),
    ("nvidia.com/mig-2g.32gb*", 2, 2),
    ("amd.com/gpu", 1, 1),
    ("amd.com/gpu_*", 1, 1),
    ("amd.com/spx_*", 1, 1),
    ("amd.com/dpx_*", 1, 2),
    ("amd.com/tpx_*", 1, 3),
    ("amd.com/qpx_*", 1, 4),
    ("amd.com/cpx_*", 1, 8),
    ("gpu.intel.com/i915", 1, 1),
    ("gpu.intel.com/xe", 1, 1),
    ("gpu.intel.com/dxg", 1, 1),
    ("npu.intel.com/accel", 1, 1),
    ("intel.com/gpu", 1, 1),
    ("intel.com/gaudi", 1, 1),
    ("habana.ai/*", 1, 1),
    ("google.com/tpu", 1, 1),
    ("cloud-tpus.google.com/*", 1, 1),
    ("aws.amazon.com/neuron", 1, 1),
    ("aws.amazon.com/neurondevice", 1, 1),
    ("aws.amazon.com/neuroncore", 1, 2),
    // These are the device counts of HAMi's other vendors, and of Volcano.
    ("birentech.com/gpu", 1, 1),
    ("cambricon.com/vmlu", 1, 1),
    ("enflame.com/gcu", 1, 1),
    ("huawei.com/Ascend*", 1, 1),
    ("hygon.com/dcunum", 1, 1),
    ("iluvatar.ai/*", 1, 1),
    ("kunlunxin.com/xpu", 1, 1),
    ("kunlunxin.com/vxpu", 1, 1),
    ("metax-tech.com/gpu", 1, 1),
    ("metax-tech.com/sgpu", 1, 1),
    ("mthreads.com/vgpu", 1, 1),
    ("vastaitech.com/va", 1, 1),
    ("volcano.sh/vgpu-number", 1, 1),
    ("volcano.sh/gpu-number", 1, 1),
    // These are amounts of one device's memory and cores, so they add no devices.
    ("nvidia.com/gpumem*", 0, 1),
    ("nvidia.com/gpucores", 0, 1),
];

/// The endings that make one of Ascend's or Iluvatar's names an amount of memory or cores.
const AMOUNT_ENDINGS: [&str; 4] = ["-memory", "-core", ".vMem", ".vCore"];

/// The prefixes of amounts that get a container one device even if it gives no count, each with the
/// name of that count.
const IMPLIED_DEVICES: [(&str, &str); 5] = [
    ("nvidia.com/gpumem", "nvidia.com/gpu"),
    ("nvidia.com/gpucores", "nvidia.com/gpu"),
    ("volcano.sh/vgpu-memory", "volcano.sh/vgpu-number"),
    ("enflame.com/gcu-", "enflame.com/gcu"),
    ("enflame.com/drs-gcu", "enflame.com/gcu"),
];

/// The prefixes of names that may give a pod accelerators, in a unit that gpugate does not know.
const UNKNOWN_UNITS: [&str; 4] =
    [DEVICE_CLASS, "aliyun.com/gpu-", "koordinator.sh/gpu", "volcano.sh/gpu-memory"];

/// The names that have no weight, and still look like an accelerator: those that end in "gpu", those into which
/// NVIDIA's plugin renames a model, and those of other makers of accelerators.
static LIKELY_DEVICES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let names = [
        r"[^/]+\.[^/]+/[^/]*gpu$",
        r"nvidia\.com/(([abhltv]|g[bh])[0-9]|rtx|tesla)",
        r"(cambricon\.com/mlu|graphcore\.ai/|qualcomm\.com/qaic|tencent\.com/vcuda|tenstorrent\.com/)",
    ];
    Regex::new(&format!("^({})", names.join("|"))).ok()
});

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
    /// The name in ClusterQueues of a resource or device class that Kueue renames.
    pub queued_as: BTreeMap<String, String>,
    /// The kinds that an administrator has declared.
    pub declared: &'static [Kind],
}

impl Catalogue {
    /// Returns the built-in catalogue with an administrator's weights and model labels added. An
    /// administrator's weight replaces a built-in weight of the same name.
    pub fn new(weights: BTreeMap<String, Gpus>, model_labels: Vec<String>) -> Self {
        let slices = (1..=7).map(|size| (format!("nvidia.com/mig-{size}g.*"), size, 7));
        let built_in = RESOURCES.iter().map(|&(name, parts, of)| (name.to_owned(), parts, of));
        let classes = DEVICE_CLASSES
            .map(|(class, count)| (format!("{DEVICE_CLASS}{class}"), Gpus::whole(count)));
        let weights = slices
            .chain(built_in)
            .filter_map(|(name, parts, of)| Some((name, Gpus::share(parts, of)?)))
            .chain(classes)
            .chain(weights)
            .collect();
        Self { weights, model_labels, queued_as: BTreeMap::new(), declared: &[] }
    }

    /// Returns the GPUs that one unit of the resource counts as, or None if the resource is not an
    /// accelerator.
    pub fn weight(&self, resource: &str) -> Option<Gpus> {
        self.listed_weight(resource).filter(|weight| *weight > Gpus::ZERO)
    }

    /// Returns the resource's weight, which is zero if the resource is known not to be an
    /// accelerator, or None if it is not listed. An exact name wins, then the longest pattern.
    pub fn listed_weight(&self, resource: &str) -> Option<Gpus> {
        // Skip cpu, memory and the like: a device's name always has a domain.
        if !resource.contains('/') {
            return None;
        }
        let by_pattern = || {
            let matching = self.weights.iter().filter(|(name, _)| {
                name.strip_suffix('*').is_some_and(|prefix| resource.starts_with(prefix))
            });
            matching.max_by_key(|(name, _)| name.len()).map(|(_, weight)| weight)
        };
        if let Some(weight) = self.weights.get(resource) {
            return Some(*weight);
        }
        let is_amount = AMOUNT_ENDINGS.iter().any(|ending| resource.ends_with(ending))
            && ["huawei.com/", "iluvatar.ai/"].iter().any(|vendor| resource.starts_with(vendor));
        if is_amount {
            return Some(Gpus::ZERO);
        }
        // The longest pattern that could match is tried first, because it serves `nvidia.com/gpu`.
        let weight = self.weights.get(&[resource, "*"].concat()).or_else(by_pattern);
        weight.copied().or_else(|| is_passed_through(resource).then_some(Gpus::ONE))
    }

    /// Returns whether the resource may be an accelerator, and has no weight.
    pub fn is_uncountable(&self, resource: &str) -> bool {
        // HAMi's amounts for Cambricon, such as `mlu.smlu.vmemory`, go with a count that has a weight.
        let is_likely_device = || {
            !resource.contains(".smlu.")
                && LIKELY_DEVICES.as_ref().is_some_and(|it| it.is_match(resource))
        };
        self.listed_weight(resource).is_none()
            && (UNKNOWN_UNITS.iter().any(|prefix| resource.starts_with(prefix))
                || is_likely_device())
    }

    /// Returns the name of the device that a container gets by asking for this amount alone.
    pub fn implied_device(&self, resource: &str) -> Option<&'static str> {
        let (_, device) =
            IMPLIED_DEVICES.iter().find(|(amount, _)| resource.starts_with(amount))?;
        self.weight(resource).is_none().then_some(device)
    }

    /// Returns whether asking for the resource may give a pod an accelerator.
    pub fn may_be_accelerator(&self, resource: &str) -> bool {
        self.weight(resource).is_some()
            || self.is_uncountable(resource)
            || self.implied_device(resource).is_some()
    }

    /// Returns whether a resource in a ClusterQueue is an accelerator, under its own name or under Kueue's.
    pub fn is_queue_accelerator(&self, resource: &str) -> bool {
        self.weight(resource).is_some() || self.queued_as.values().any(|name| name == resource)
    }

    /// Returns those of a queue's resource `names` that may stand for this accelerator. That is
    /// normally one name. If Kueue renames the resource and no setting gives the new name, the
    /// result is every name that has no other meaning to gpugate.
    pub fn queue_resource_names<'a>(
        &self,
        resource: &str,
        names: impl Iterator<Item = &'a String> + Clone,
    ) -> Vec<&'a String> {
        let renamed = self.queued_as.get(resource.strip_prefix(DEVICE_CLASS).unwrap_or(resource));
        let exact = names.clone().find(|name| *name == resource || Some(*name) == renamed);
        let is_candidate = |name: &&String| {
            let is_standard = is_standard_resource(name);
            let is_network = ["rdma", "/efa", "networking"].iter().any(|part| name.contains(part));
            // A device class is often given the name of its device plugin.
            let is_taken =
                self.listed_weight(name).is_some() && !resource.starts_with(DEVICE_CLASS);
            renamed.is_none() && !is_standard && !is_network && !is_taken
        };
        match exact {
            Some(name) => vec![name],
            None => names.filter(is_candidate).collect(),
        }
    }

    #[cfg(test)]
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let others = IMPLIED_DEVICES.map(|(name, _)| name).into_iter().chain(UNKNOWN_UNITS);
        self.weights.keys().map(String::as_str).chain(others).chain([
            "nvidia.com/GA102GL_A10",
            "example.com/gpu",
            "nvidia.com/a100",
            "nvidia.com/gb200",
            "nvidia.com/rtx4090",
            "nvidia.com/tesla",
            "graphcore.ai/ipu",
            "qualcomm.com/qaic",
            "tencent.com/vcuda-core",
            "tenstorrent.com/n150",
        ])
    }

    pub fn model_labels(&self) -> impl Iterator<Item = &str> {
        self.model_labels.iter().map(String::as_str).chain(MODEL_LABELS)
    }

    pub fn added_model_labels(&self) -> &[String] {
        &self.model_labels
    }
}

/// Returns whether this is a card or a vGPU for a virtual machine. NVIDIA's plugin names those after the
/// model, in capitals, as in `nvidia.com/GA102GL_A10`.
fn is_passed_through(resource: &str) -> bool {
    resource.strip_prefix("nvidia.com/").is_some_and(|model| {
        model.starts_with(|c: char| c.is_ascii_uppercase()) && !model.contains("NVSWITCH")
    })
}

impl Default for Catalogue {
    fn default() -> Self {
        Self::new(BTreeMap::new(), Vec::new())
    }
}
