//! What `allowedFlavors` and `allowedGPUModels` say of a flavor.
//!
//! The rules, steering, prices and the views all ask `EvalContext::policy_allows_flavor`, which adds the house rules.

use super::compile::Policy;
use super::exception::Exception;
use super::finding::Code;
use crate::model::catalogue::Catalogue;
use crate::model::keys;
use crate::model::labels::{self, Operator, Requirement};
use crate::model::placement::{Flavor, Placement};

/// What one policy says of one flavor. A code names the rule that the flavor breaks.
#[derive(Clone, Copy, Debug)]
pub enum FlavorAccess<'a> {
    Allowed,
    /// The policy forbids the flavor, but this exception allows it.
    Waived(Code, &'a Exception),
    Forbidden(Code),
}

impl FlavorAccess<'_> {
    pub fn forbidden_for(self) -> Option<Code> {
        match self {
            Self::Forbidden(code) => Some(code),
            Self::Allowed | Self::Waived(..) => None,
        }
    }

    pub fn is_usable(self) -> bool {
        self.forbidden_for().is_none()
    }
}

/// Applies `allowedFlavors` and `allowedGPUModels` for one workload.
#[derive(Clone, Copy)]
pub struct FlavorRules<'r, 'a> {
    /// The exceptions that cover the workload.
    pub exceptions: &'r [&'a Exception],
    pub catalogue: &'a Catalogue,
}

impl<'a> FlavorRules<'_, 'a> {
    /// Returns whether `policy` lets pods with this placement have the flavor.
    pub fn access(
        self,
        policy: &Policy,
        flavor: &Flavor,
        placement: &Placement,
    ) -> FlavorAccess<'a> {
        let breaks_name = !policy.flavors().is_empty() && !policy.flavors().contains(&flavor.name);
        // A flavor with no known model could hold any, so the pods must name the model themselves.
        // The hardware rule checks the models that they name.
        let is_model_allowed = || match model_of(flavor, self.catalogue) {
            Some(model) => allows_model(policy, model),
            None => pins_model(placement, self.catalogue),
        };
        let breaks_model = !policy.models().is_empty() && !is_model_allowed();

        let mut access = FlavorAccess::Allowed;
        for (is_broken, code) in
            [(breaks_name, Code::DisallowedFlavor), (breaks_model, Code::DisallowedGpuModel)]
        {
            if !is_broken {
                continue;
            }
            let Some(exception) = self.exception_for(code, flavor) else {
                return FlavorAccess::Forbidden(code);
            };
            if let FlavorAccess::Allowed = access {
                access = FlavorAccess::Waived(code, exception);
            }
        }
        access
    }

    /// Returns the exception that waives `code` for this flavor, by its name or else by its model.
    fn exception_for(self, code: Code, flavor: &Flavor) -> Option<&'a Exception> {
        let for_value = |value| self.exceptions.iter().copied().find(|e| e.waives(code, value));
        for_value(Some(&flavor.name)).or_else(|| for_value(model_of(flavor, self.catalogue)))
    }
}

/// Returns the flavor's GPU model, from our annotation or else from a known node label.
pub fn model_of<'a>(flavor: &'a Flavor, catalogue: &Catalogue) -> Option<&'a str> {
    labels::value(&flavor.annotations, keys::GPU_MODEL).or_else(|| {
        catalogue.model_labels().find_map(|key| labels::value(&flavor.node_labels, key))
    })
}

/// Returns whether the policy lists the model. Case is ignored, because vendors and clouds write
/// one model differently: `NVIDIA-L4`, `nvidia-l4`.
pub fn allows_model(policy: &Policy, model: &str) -> bool {
    policy.models().iter().any(|allowed| allowed.eq_ignore_ascii_case(model))
}

/// Returns whether the pods can land only on a model that they name.
fn pins_model(placement: &Placement, catalogue: &Catalogue) -> bool {
    let is_model = |key: &str| catalogue.model_labels().any(|label| label == key);
    let pins = |term: &Vec<Requirement>| {
        term.iter()
            .any(|requirement| requirement.operator == Operator::In && is_model(&requirement.key))
    };
    placement.selector.keys().any(|key| is_model(key))
        || (!placement.terms.is_empty() && placement.terms.iter().all(pins))
}
