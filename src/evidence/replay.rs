//! Making a decision again from the inputs that the journal kept.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::stored::{CapLoad, Evidence, Inputs, StoredAs};
use crate::limits::caps::CapFit;
use crate::model::gpus::Gpus;
use crate::policy::assess::assess;
use crate::policy::caps::{Cap, CapResolver, Scope};
use crate::policy::compile::Policy;
use crate::policy::exception::{Exception, ExceptionSpec};
use crate::policy::finding::{Code, Skipped};
use crate::policy::settings::Settings;
use crate::policy::snapshot::{FactSource, Snapshot};
use crate::policy::spec::PolicySpec;
use crate::policy::validation::without_unknown;
use crate::reconcile::decision::{self, Decision, RunHistory};

#[derive(Default)]
pub struct Replayer {
    /// The policies' specs, by digest.
    specs: HashMap<String, Value>,
    /// The compiled policies, by name, digest and what becomes of their unknown fields.
    compiled: HashMap<(String, String, UnknownFields), Arc<Policy>>,
    /// Policies to try. Each takes the place of the one with its name, or joins the others.
    trial: Vec<Arc<Policy>>,
}

#[derive(Debug)]
pub enum ReplayError {
    /// The digest of a policy that a decision names, and that no earlier entry holds.
    MissingPolicy(String),
    /// A house rule reads something that the entry does not have.
    LacksInput(Skipped),
}

/// What a replay does with the fields of a policy that this version does not know.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum UnknownFields {
    /// A newer version made the decision, and knew them.
    Skip,
    /// The decision was that a policy is malformed, and they may be why.
    Refuse,
}

impl Replayer {
    pub fn new(trial: Vec<Arc<Policy>>) -> Self {
        Self { trial, ..Self::default() }
    }

    pub fn add_policy(&mut self, digest: String, spec: Value) {
        self.specs.insert(digest, spec);
    }

    pub fn decide(&mut self, evidence: &Evidence) -> Result<Decision, ReplayError> {
        let stored = &evidence.inputs;
        let unknown = match Decision::from_stored(evidence.decision.clone()).code {
            Some(Code::MalformedPolicy) => UnknownFields::Refuse,
            _ => UnknownFields::Skip,
        };
        let mut inputs = stored.clone().without_caps();
        let settings = Settings::recorded(inputs.model_labels, stored.currency.clone());
        let mut snapshot = Snapshot::new(FactSource::Cluster, Arc::new(settings));
        snapshot.set_policies(self.policies_for(stored, unknown)?);
        let exceptions = inputs.exceptions.iter();
        snapshot.exceptions = exceptions
            .map(|(name, spec)| {
                Arc::new(Exception::compile(name, &without_unknown::<ExceptionSpec>(spec)))
            })
            .collect();
        snapshot.facts.namespaces.set(&inputs.workload.namespace, inputs.namespace);
        if let Some(class) = &inputs.workload.assigned_class {
            snapshot.facts.set_class(class, None);
        }
        for (class, object) in inputs.priority_classes {
            snapshot.facts.set_class(&class, Some(object));
        }

        let (verdict, demand) = assess(&snapshot, &inputs.workload, &inputs.offers);
        if let Some(skipped) = verdict.skipped.iter().find(|skipped| skipped.is_house_rule()) {
            return Err(ReplayError::LacksInput(skipped.clone()));
        }
        // A spent budget stops running work without asking the caps.
        if inputs.state.history != RunHistory::Overdrawn {
            let caps = CapResolver::of(&snapshot).caps_for(&snapshot, &demand.account.consumer);
            let asked =
                if inputs.state.is_trusted_copy { Gpus::ZERO } else { demand.capped_gpus() };
            let fit_of = |cap| cap_fit(cap, asked, &stored.loads, inputs.gpus_by_scope);
            inputs.state.fit.caps = caps.into_iter().map(fit_of).collect();
        }
        Ok(decision::decide(&inputs.state, &verdict, &inputs.workload.namespace))
    }

    fn policies_for(
        &mut self,
        stored: &Inputs,
        unknown: UnknownFields,
    ) -> Result<Vec<Arc<Policy>>, ReplayError> {
        let mut policies = self.trial.clone();
        for (name, digest) in &stored.policies {
            if self.trial.iter().any(|policy| policy.name == *name) {
                continue;
            }
            let spec =
                self.specs.get(digest).ok_or_else(|| ReplayError::MissingPolicy(digest.clone()))?;
            let compiled = self.compiled.entry((name.clone(), digest.clone(), unknown));
            let compile = || match unknown {
                UnknownFields::Skip => Policy::compile(name, &without_unknown::<PolicySpec>(spec)),
                UnknownFields::Refuse => Policy::compile(name, spec),
            };
            policies.push(Arc::clone(compiled.or_insert_with(|| compile().into())));
        }
        Ok(policies)
    }
}

/// Returns how `asked` stood with the cap. A cap that a trial policy adds has no recorded load, so it
/// gets the GPUs that the workload's namespace, team or submitter had in use.
fn cap_fit(cap: Cap, asked: Gpus, loads: &[CapLoad], gpus_by_scope: [Gpus; 3]) -> CapFit {
    for load in loads {
        let id = load.cap_id();
        if id.policy == cap.id.policy && id.scope == cap.id.scope {
            // Under a trial policy with a higher cap, the work ahead may not have had to wait.
            let has_work_ahead = load.is_blocked && cap.limit <= load.limit;
            let (cap, used_by_pods) = (Cap { id, ..cap }, load.used_by_pods.unwrap_or_default());
            let planned_peak = load.planned_peak;
            return CapFit {
                cap,
                used: load.used,
                used_by_pods,
                asked,
                has_work_ahead,
                planned_peak,
            };
        }
    }
    let in_scope =
        Scope::ALL.into_iter().zip(gpus_by_scope).find(|(scope, _)| *scope == cap.id.scope);
    CapFit {
        cap,
        used: in_scope.map_or(Gpus::ZERO, |(_, gpus)| gpus),
        used_by_pods: Gpus::ZERO,
        asked,
        has_work_ahead: false,
        planned_peak: None,
    }
}
