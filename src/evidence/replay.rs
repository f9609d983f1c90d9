//! Deciding again from what the journal kept.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::entry::Recorded;
use crate::ledger::decision::{self, Decision};

use crate::policy::assess::assess;
use crate::policy::caps::Caps;
use crate::policy::compile::Policy;
use crate::policy::exception::Exception;
use crate::policy::settings::Settings;
use crate::policy::snapshot::{Snapshot, Source};

#[derive(Default)]
pub struct Replayer {
    specs: HashMap<String, Value>,
    compiled: HashMap<(String, String), Arc<Policy>>,
    /// Policies to try. Each takes the place of the one with its name, or joins the others.
    trial: Vec<Arc<Policy>>,
}

impl Replayer {
    pub fn new(trial: Vec<Arc<Policy>>) -> Self {
        Self { trial, ..Self::default() }
    }

    pub fn learn(&mut self, digest: String, spec: Value) {
        self.specs.insert(digest, spec);
    }

    /// The error is the digest of a policy that no earlier entry held.
    pub fn decide(&mut self, recorded: &Recorded) -> Result<Decision, String> {
        let mut policies = self.trial.clone();
        for (name, digest) in
            recorded.policies.iter().filter(|(name, _)| self.trial.iter().all(|p| p.name != **name))
        {
            let spec = self.specs.get(digest).ok_or(digest)?;
            let compiled = self.compiled.entry((name.clone(), digest.clone()));
            policies.push(Arc::clone(
                compiled.or_insert_with(|| Arc::new(Policy::compile(name, spec))),
            ));
        }
        let inputs = &recorded.inputs;
        let settings = Settings::recorded(inputs.model_labels.clone(), recorded.currency.clone());
        let mut snapshot = Snapshot::new(Source::Cluster, Arc::new(settings));
        snapshot.set_policies(policies);
        snapshot.exceptions = inputs
            .exceptions
            .iter()
            .map(|(name, spec)| Arc::new(Exception::compile(name, spec)))
            .collect();
        snapshot.facts.namespaces.set(&inputs.workload.namespace, inputs.namespace.clone());

        let (verdict, demand) = assess(&snapshot, &inputs.workload, &inputs.offers);
        let caps = Caps::of(&snapshot).on(&snapshot, &demand.account.holder);
        Ok(decision::decide(&inputs.situation, &verdict, demand.gpus(), &caps))
    }
}
