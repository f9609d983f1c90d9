//! The devices that a ResourceClaim or a ResourceClaimTemplate asks for.

use super::catalogue::{Catalogue, DEVICE_CLASS};
use super::field::{Field, Read};
use super::gpus::Gpus;
use super::pod::Accelerators;
use super::prose::quoted;

/// The device requests of a claim or a claim template. Any one of a request's choices satisfies
/// that request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Devices(Vec<Vec<Choice>>);

#[derive(Clone, Debug, PartialEq)]
struct Choice {
    class: String,
    /// The number of devices, or None for all the devices that a node has.
    count: Option<u64>,
    mig_profile: Option<String>,
}

impl Devices {
    pub fn read(object: &Field<'_>) -> Read<Self> {
        let is_template = object.at("spec.spec")?.is_present();
        let requests =
            if is_template { "spec.spec.devices.requests" } else { "spec.devices.requests" };
        let choices = |request: &Field<'_>| {
            let exactly = request.at("exactly")?;
            // Before v1beta2, the request held these fields itself.
            let single = if exactly.is_present() { &exactly } else { request };
            let alternatives = request.list("firstAvailable", Choice::read)?;
            if single.flag("adminAccess")? {
                // A request with admin access monitors devices that other pods hold, and takes none.
                Ok(Vec::new())
            } else if alternatives.is_empty() {
                Ok(vec![Choice::read(single)?])
            } else {
                Ok(alternatives)
            }
        };
        Ok(Self(object.list(requests, choices)?))
    }

    /// Returns the GPUs requested, by resource name. A request with several choices counts as its
    /// largest choice.
    pub fn accelerators(&self, catalogue: &Catalogue) -> Result<Accelerators, String> {
        let mut found = Accelerators::new();
        for choices in &self.0 {
            let amounts: Result<Vec<_>, _> =
                choices.iter().map(|choice| choice.amount(catalogue)).collect();
            if let Some((gpus, resource)) = amounts?.into_iter().max()
                && gpus > Gpus::ZERO
            {
                *found.entry(resource).or_default() += gpus;
            }
        }
        Ok(found)
    }
}

impl Choice {
    fn read(request: &Field<'_>) -> Read<Self> {
        let selectors = request.list("selectors", |selector| selector.string("cel.expression"))?;
        let is_all = request.string("allocationMode")? == "All";
        let class = request.string("deviceClassName")?;
        let count = request.count("count")?.unwrap_or(1);
        Ok(Self {
            class,
            count: if is_all { None } else { Some(count) },
            mig_profile: selectors.iter().find_map(|expression| mig_profile(expression)),
        })
    }

    /// Returns the GPUs that this choice counts as, and their resource name. The error completes a
    /// sentence about the claim.
    fn amount(&self, catalogue: &Catalogue) -> Result<(Gpus, String), String> {
        let resource = format!("{DEVICE_CLASS}{}", self.class);
        let class = quoted(&self.class);
        let slice_weight = match &self.mig_profile {
            Some(profile) if self.class == "mig.nvidia.com" => {
                catalogue.weight(&format!("nvidia.com/mig-{profile}"))
            }
            _ => None,
        };
        let amount = match (slice_weight.or(catalogue.listed_weight(&resource)), self.count) {
            (None, _) => {
                Err(format!("asks for devices of class {class}, which gpugate does not know"))
            }
            (Some(Gpus::ZERO), _) => Ok(Gpus::ZERO),
            (_, None) => Err(format!("asks for all of a node's devices of class {class}")),
            (Some(weight), Some(count)) => {
                weight.times(count).ok_or("asks for too many devices".to_owned())
            }
        };
        Ok((amount?, resource))
    }
}

/// Returns the MIG profile that a CEL selector asks for. The selector must test the profile and
/// nothing else, because any other clause could let a larger slice match.
fn mig_profile(expression: &str) -> Option<String> {
    let normalised = expression.replace(char::is_whitespace, "").replace('"', "'");
    let profile = normalised
        .strip_prefix("device.attributes['gpu.nvidia.com'].profile=='")?
        .strip_suffix('\'')?;
    (!profile.contains('\'')).then(|| profile.to_owned())
}
