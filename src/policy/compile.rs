//! A policy made ready to apply, with every mistake in it found.

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use super::finding::Action;
use super::spec::{LabelValues, Mode, PolicySpec};
use super::validation::{ValidationErrors, decode, in_spec, salvage};
use crate::model::duration::Seconds;
use crate::model::field::Malformed;
use crate::model::gpus::GpuTime;
use crate::model::image::Registry;
use crate::model::labels::{self, Operator};
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;

pub const KIND: &str = "GPUAdmissionPolicy";

#[derive(Debug, Default)]
pub struct Policy {
    pub name: String,
    /// The spec as it was given.
    pub source: Value,
    pub spec: PolicySpec,
    /// A policy with mistakes applies no rule, and refuses whatever it matches.
    pub errors: Vec<Malformed>,
    pub label_values: BTreeMap<String, Allowed>,
    pub registries: Vec<Registry>,
    pub max_gpu_time: Option<GpuTime>,
    pub max_cost: Option<Money>,
    pub default_price: Option<Money>,
    pub default_run_time: Option<Seconds>,
    pub max_run_time: Option<Seconds>,
}

#[derive(Debug)]
pub enum Allowed {
    Pattern { written: String, whole: Regex },
    OneOf(Vec<String>),
}

impl Allowed {
    pub fn admits(&self, value: &str) -> bool {
        match self {
            Self::Pattern { whole, .. } => whole.is_match(value),
            Self::OneOf(values) => values.iter().any(|allowed| allowed == value),
        }
    }
}

impl Policy {
    pub fn compile(name: &str, source: &Value) -> Self {
        let blank = Self { name: name.to_owned(), source: source.clone(), ..Self::default() };
        match decode::<PolicySpec>(source, FieldPath::of("spec")) {
            Ok(spec) => {
                let mut mistakes = ValidationErrors::default();
                mistakes.check_names(&spec);
                mistakes.compile(spec, blank)
            }
            Err(error) => {
                // Keep what says whom it binds, so that one broken policy stops no more than it
                // was meant to govern.
                let spec = PolicySpec {
                    mode: salvage(source, "mode"),
                    scope: salvage(source, "match"),
                    help_url: salvage(source, "helpURL"),
                    ..PolicySpec::default()
                };
                Self { spec, errors: vec![error], ..blank }
            }
        }
    }

    pub fn enforces(&self) -> bool {
        self.spec.mode == Mode::Enforce
    }

    /// Returns what the policy's mode does about a violation.
    pub fn action(&self) -> Action {
        match self.spec.mode {
            Mode::Enforce => Action::Deny,
            Mode::Warn => Action::Warn,
            Mode::Audit => Action::Audit,
        }
    }

    pub fn has_caps(&self) -> bool {
        let PolicySpec { namespace_gpu_quota, team_gpu_quota, user_gpu_quota, .. } = &self.spec;
        [namespace_gpu_quota, team_gpu_quota, user_gpu_quota]
            .into_iter()
            .flatten()
            .any(|quota| !quota.is_empty())
    }

    pub fn required_labels(&self) -> &[String] {
        self.spec.required_labels.as_deref().unwrap_or_default()
    }

    pub fn team_key(&self) -> &str {
        self.spec.team_label_key.as_deref().filter(|key| !key.is_empty()).unwrap_or("team")
    }

    pub fn flavors(&self) -> &[String] {
        self.spec.allowed_flavors.as_deref().unwrap_or_default()
    }

    pub fn models(&self) -> &[String] {
        self.spec.allowed_gpu_models.as_deref().unwrap_or_default()
    }

    pub fn enforces_run_time(&self) -> bool {
        self.spec.run_time.as_ref().is_some_and(|run_time| run_time.enforce == Some(true))
    }
}

impl ValidationErrors {
    fn compile(mut self, spec: PolicySpec, blank: Policy) -> Policy {
        let values = spec.label_values.iter().flatten();
        let label_values =
            values.filter_map(|(key, v)| Some((key.clone(), self.allowed(key, v)?))).collect();
        let entries = spec.allowed_image_registries.iter().flatten().enumerate();
        let registries = entries.filter_map(|(index, entry)| self.registry(index, entry)).collect();

        let max_gpu_time =
            self.hours(in_spec("maxGPUHoursPerWorkload"), spec.max_gpu_hours_per_workload);
        let max_cost = self.money(
            ("maxCostPerWorkload", &spec.max_cost_per_workload),
            ("maxBudgetUSDMicros", spec.max_budget_usd_micros),
        );
        let default_price = self.money(
            ("defaultGPUHourPrice", &spec.default_gpu_hour_price),
            ("gpuHourPriceMicros", spec.gpu_hour_price_micros),
        );

        let (default, max) = spec.run_time.clone().map_or((None, None), |t| (t.default, t.max));
        let duration = "a length of time above zero, such as 90m, 24h or 7d";
        let default_run_time =
            self.parse(in_spec("runTime.default"), &default, Seconds::parse, duration);
        let max_run_time = self.parse(in_spec("runTime.max"), &max, Seconds::parse, duration);
        if max_run_time.is_some() && default_run_time > max_run_time {
            self.add(FieldPath::of("spec.runTime.default"), "is longer than runTime.max");
        }

        Policy {
            spec,
            errors: self.0,
            label_values,
            registries,
            max_gpu_time,
            max_cost,
            default_price,
            default_run_time,
            max_run_time,
            ..blank
        }
    }

    fn check_names(&mut self, spec: &PolicySpec) {
        let at = in_spec;
        if spec.version.trim().is_empty() {
            self.add(at("version"), "is empty");
        }
        for (index, key) in spec.required_labels.iter().flatten().enumerate() {
            self.label_key(at("requiredLabels").key(index), key);
        }
        if let Some(key) = spec.team_label_key.as_ref().filter(|key| !key.is_empty()) {
            self.label_key(at("teamLabelKey"), key);
        }
        let selector = spec.scope.namespace_selector.iter();
        for (index, wanted) in selector.flat_map(|s| &s.match_expressions).enumerate() {
            let field = at("match.namespaceSelector.matchExpressions").key(index);
            self.label_key(field.at("key"), &wanted.key);
            match (wanted.operator, wanted.values.is_empty()) {
                (Operator::In | Operator::NotIn, false) => {}
                (Operator::Exists | Operator::DoesNotExist, true) => {}
                _ => self.add(
                    field,
                    "must be In or NotIn with values, or Exists or DoesNotExist without",
                ),
            }
        }
        let Some(queue) = &spec.queue else { return };
        let rules = queue.rules.iter().flatten().enumerate();
        let named =
            rules.map(|(index, rule)| (at("queue.rules").key(index).at("queue"), &rule.queue));
        for (field, name) in named.chain(queue.default.iter().map(|q| (at("queue.default"), q))) {
            if !labels::is_name(name) || !labels::is_dns_name(name) {
                self.add(field, format!("{} cannot be the name of a queue", quoted(name)));
            }
        }
    }

    fn allowed(&mut self, key: &str, values: &LabelValues) -> Option<Allowed> {
        let field = FieldPath::of("spec.labelValues").key(key);
        self.label_key(field.clone(), key);
        match (&values.pattern, &values.one_of) {
            (Some(pattern), None) => match whole_value(pattern) {
                Ok(whole) => return Some(Allowed::Pattern { written: pattern.clone(), whole }),
                Err(cause) => self.add(field.at("pattern"), format!("is not a pattern: {cause}")),
            },
            (None, Some(values)) if !values.is_empty() => {
                return Some(Allowed::OneOf(values.clone()));
            }
            _ => self.add(field, "must have either a pattern or a oneOf with at least one value"),
        }
        None
    }

    fn registry(&mut self, index: usize, entry: &str) -> Option<Registry> {
        let field = FieldPath::of("spec.allowedImageRegistries").key(index);
        let problem = |cause| format!("{} is not a registry: {cause}", quoted(entry));
        Registry::parse(entry.trim()).map_err(|cause| self.add(field, problem(cause))).ok()
    }

    fn money(
        &mut self,
        (name, decimal): (&str, &Option<String>),
        (other, micros): (&str, Option<u64>),
    ) -> Option<Money> {
        if decimal.is_some() && micros.is_some() {
            self.add(FieldPath::of("spec").at(other), format!("cannot be set beside {name}"));
        }
        self.amount(in_spec(name), decimal).or(micros.map(Money))
    }
}

fn whole_value(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > 1024 {
        return Err("it is longer than 1,024 bytes".to_owned());
    }
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(4 << 20).build();
    // Alone first: `a)|(b` would be valid inside the group, and escape the anchors.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map_err(|error| {
        let text = error.to_string();
        text.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}
