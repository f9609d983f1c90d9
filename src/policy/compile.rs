//! Compiles a GPUAdmissionPolicy: parses its values once, and collects every validation error.

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use super::finding::Action;
use super::house_rules::HouseRules;
use super::spec::{LabelValues, Mode, PolicySpec};
use super::validation::{ValidationErrors, decode, decode_field_or_default, in_spec};
use crate::model::duration::Seconds;
use crate::model::field::Malformed;
use crate::model::gpus::GpuTime;
use crate::model::image::Registry;
use crate::model::keys;
use crate::model::kinds::{KINDS, Kind};
use crate::model::labels::{self, Operator, Selector};
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::model::workload::Workload;

pub const KIND: &str = "GPUAdmissionPolicy";
const DEFAULT_TEAM_KEY: &str = "team";

#[derive(Debug, Default)]
pub struct Policy {
    pub name: String,
    /// The spec as it was given.
    pub source: Value,
    pub spec: PolicySpec,
    /// The validation errors. A policy with errors applies no rule, and refuses whatever it
    /// matches.
    pub errors: Vec<Malformed>,
    pub label_values: BTreeMap<String, AllowedValues>,
    pub registries: Vec<Registry>,
    pub max_gpu_time: Option<GpuTime>,
    pub max_cost: Option<Money>,
    pub default_price: Option<Money>,
    pub default_run_time: Option<Seconds>,
    pub max_run_time: Option<Seconds>,
    pub house_rules: HouseRules,
}

/// The values that `labelValues` allows for one label.
#[derive(Debug)]
pub enum AllowedValues {
    Pattern { written: String, anchored: Regex },
    OneOf(Vec<String>),
}

impl AllowedValues {
    pub fn admits(&self, value: &str) -> bool {
        match self {
            Self::Pattern { anchored, .. } => anchored.is_match(value),
            Self::OneOf(values) => values.iter().any(|allowed| allowed == value),
        }
    }
}

impl Policy {
    pub fn compile(name: &str, source: &Value) -> Self {
        let blank = Self { name: name.to_owned(), source: source.clone(), ..Self::default() };
        match decode::<PolicySpec>(source, FieldPath::of("spec")) {
            Ok(spec) => compile_spec(spec, blank),
            Err(error) => {
                // Keep the mode and the match, so that a broken policy refuses only the workloads
                // that it was meant to govern.
                let spec = PolicySpec {
                    mode: decode_field_or_default(source, "mode"),
                    scope: decode_field_or_default(source, "match"),
                    help_url: decode_field_or_default(source, "helpURL"),
                    ..PolicySpec::default()
                };
                Self { spec, errors: vec![error], ..blank }
            }
        }
    }

    pub fn is_valid(&self) -> bool {
        self.errors.is_empty()
    }

    pub fn enforces(&self) -> bool {
        self.spec.mode == Mode::Enforce
    }

    /// Returns whether work must pass the AdmissionCheck. Unless the policy says, work must if it
    /// `is_limited`, as by a cap or a budget.
    pub fn requires_queue(&self, is_limited: impl FnOnce() -> bool) -> bool {
        self.spec.queue.as_ref().and_then(|queue| queue.required).unwrap_or_else(is_limited)
    }

    /// Returns what the policy's mode does about a violation.
    pub fn action(&self) -> Action {
        match self.spec.mode {
            Mode::Enforce => Action::Deny,
            Mode::Warn => Action::Warn,
            Mode::Audit => Action::Audit,
        }
    }

    pub fn required_labels(&self) -> &[String] {
        self.spec.required_labels.as_deref().unwrap_or_default()
    }

    pub fn team_key(&self) -> &str {
        self.spec
            .team_label_key
            .as_deref()
            .filter(|key| !key.is_empty())
            .unwrap_or(DEFAULT_TEAM_KEY)
    }

    pub fn flavors(&self) -> &[String] {
        self.spec.allowed_flavors.as_deref().unwrap_or_default()
    }

    pub fn models(&self) -> &[String] {
        self.spec.allowed_gpu_models.as_deref().unwrap_or_default()
    }

    pub fn priority_classes(&self) -> &[String] {
        self.spec.allowed_priority_classes.as_deref().unwrap_or_default()
    }

    /// Returns whether the policy gives the workload a run time, and holds it to its limits on that.
    pub fn has_run_time_for(&self, workload: &Workload) -> bool {
        !workload.is_service
            || self.spec.run_time.as_ref().is_some_and(|it| it.services == Some(true))
    }

    pub fn enforces_run_time_of(&self, workload: &Workload) -> bool {
        self.spec.run_time.as_ref().is_some_and(|run_time| run_time.enforce == Some(true))
            && self.has_run_time_for(workload)
    }

    pub fn kinds(&self) -> &[String] {
        self.spec.scope.kinds.as_deref().unwrap_or_default()
    }

    /// Returns whether `match.selector` or `match.kinds` leaves out some of a namespace's workloads.
    pub fn is_selective(&self) -> bool {
        !self.kinds().is_empty()
            || self.spec.scope.selector.as_ref().is_some_and(|it| it.keys().next().is_some())
    }

    /// Returns whether the workload fits `match.selector` and `match.kinds`. `of_namespace` gives the value of a
    /// billing label that the Namespace fills in.
    pub fn selects<'a>(
        &self,
        workload: &'a Workload,
        of_namespace: impl Fn(&str) -> Option<&'a str>,
    ) -> bool {
        // A selector that asks whether a label exists also finds one with an empty value.
        let own = |key: &str| {
            workload.label(key).or_else(|| workload.labels.get(key).map(String::as_str))
        };
        let label = |key: &str| of_namespace(key).or_else(|| own(key));
        (self.kinds().is_empty() || workload.is_one_of(self.kinds()))
            && self.spec.scope.selector.as_ref().is_none_or(|selector| selector.matches(label))
    }
}

/// Returns the team key under these policies, which are in order of precedence. A selective policy has no say,
/// because a tenant could choose by a label whether it applies.
pub fn team_key_of<'a>(policies: impl IntoIterator<Item = &'a Policy>) -> &'a str {
    policies.into_iter().find(|it| !it.is_selective()).map_or(DEFAULT_TEAM_KEY, Policy::team_key)
}

/// Validates a decoded spec, and fills in `blank`, which has only a name and a source.
fn compile_spec(spec: PolicySpec, blank: Policy) -> Policy {
    let mut errors = ValidationErrors::default();
    check_names(&spec, &mut errors);
    let mut label_values = BTreeMap::new();
    for (key, values) in spec.label_values.iter().flatten() {
        if let Some(allowed) = compile_label_values(key, values, &mut errors) {
            label_values.insert(key.clone(), allowed);
        }
    }
    let mut registries = Vec::new();
    for (index, entry) in spec.allowed_image_registries.iter().flatten().enumerate() {
        match Registry::parse(entry.trim()) {
            Ok(registry) => registries.push(registry),
            Err(cause) => errors.add(
                in_spec("allowedImageRegistries").key(index),
                format!("{} is not a registry: {cause}", quoted(entry)),
            ),
        }
    }

    let max_gpu_time =
        errors.parse_hours(in_spec("maxGPUHoursPerWorkload"), spec.max_gpu_hours_per_workload);
    let max_cost = parse_decimal_or_micros(
        ("maxCostPerWorkload", &spec.max_cost_per_workload),
        ("maxBudgetUSDMicros", spec.max_budget_usd_micros),
        &mut errors,
    );
    let default_price = parse_decimal_or_micros(
        ("defaultGPUHourPrice", &spec.default_gpu_hour_price),
        ("gpuHourPriceMicros", spec.gpu_hour_price_micros),
        &mut errors,
    );

    let (default, max) = spec.run_time.clone().map_or((None, None), |t| (t.default, t.max));
    let duration = "a length of time above zero, such as 90m, 24h or 7d";
    let default_run_time =
        errors.parse(in_spec("runTime.default"), &default, Seconds::parse, duration);
    let max_run_time = errors.parse(in_spec("runTime.max"), &max, Seconds::parse, duration);
    if max_run_time.is_some() && default_run_time > max_run_time {
        errors.add(FieldPath::of("spec.runTime.default"), "is longer than runTime.max");
    }

    let house_rules = HouseRules::compile(&spec, &mut errors);

    let mut policy = Policy {
        spec,
        house_rules,
        label_values,
        registries,
        max_gpu_time,
        max_cost,
        default_price,
        default_run_time,
        max_run_time,
        ..blank
    };
    check_selective(&policy, &mut errors);
    policy.errors = errors.0;
    policy
}

/// Caps, prices and the team must be the same for all of a namespace's work, whatever labels it has.
fn check_selective(policy: &Policy, errors: &mut ValidationErrors) {
    let spec = &policy.spec;
    let has_entries =
        |map: &Option<BTreeMap<String, u32>>| map.as_ref().is_some_and(|it| !it.is_empty());
    let fields = [
        ("namespaceGPUQuota", has_entries(&spec.namespace_gpu_quota)),
        ("teamGPUQuota", has_entries(&spec.team_gpu_quota)),
        ("userGPUQuota", has_entries(&spec.user_gpu_quota)),
        ("defaultGPUHourPrice", spec.default_gpu_hour_price.is_some()),
        ("gpuHourPriceMicros", spec.gpu_hour_price_micros.is_some()),
        // The API server writes the default into every policy.
        ("teamLabelKey", policy.team_key() != DEFAULT_TEAM_KEY),
    ];
    for (field, _) in fields.into_iter().filter(|(_, is_set)| *is_set && policy.is_selective()) {
        let problem = "cannot be set together with match.selector or match.kinds, which a tenant can \
                       avoid; put it in a policy without them";
        errors.add(in_spec(field), problem);
    }
    let sets_queue =
        spec.queue.as_ref().is_some_and(|it| it.default.is_some() || it.rules.is_some());
    if sets_queue
        && spec.scope.selector.iter().flat_map(Selector::keys).any(|key| key == keys::QUEUE)
    {
        errors.add(
            in_spec("match.selector"),
            "is on the queue label, which this policy's own queue would change",
        );
    }
    // A kind that the settings declare is not known here, so only a near miss of a built-in one is refused.
    for (index, name) in policy.kinds().iter().enumerate() {
        let is_meant =
            |it: &&Kind| [it.name, it.plural].iter().any(|it| it.eq_ignore_ascii_case(name));
        if let Some(meant) = KINDS.iter().find(is_meant).filter(|it| it.name != name) {
            errors.add(
                in_spec("match.kinds").key(index),
                format!("{} is not a kind; write {}", quoted(name), meant.name),
            );
        }
    }
}

fn check_selector(field: &str, selector: Option<&Selector>, errors: &mut ValidationErrors) {
    for (index, requirement) in selector.iter().flat_map(|it| &it.match_expressions).enumerate() {
        let field = in_spec(field).at("matchExpressions").key(index);
        errors.check_label_key(field.at("key"), &requirement.key);
        match (requirement.operator, requirement.values.is_empty()) {
            (Operator::In | Operator::NotIn, false) => {}
            (Operator::Exists | Operator::DoesNotExist, true) => {}
            _ => errors
                .add(field, "must be In or NotIn with values, or Exists or DoesNotExist without"),
        }
    }
}

fn check_names(spec: &PolicySpec, errors: &mut ValidationErrors) {
    if spec.version.trim().is_empty() {
        errors.add(in_spec("version"), "is empty");
    }
    for (index, key) in spec.required_labels.iter().flatten().enumerate() {
        errors.check_label_key(in_spec("requiredLabels").key(index), key);
    }
    if let Some(key) = spec.team_label_key.as_ref().filter(|key| !key.is_empty()) {
        errors.check_label_key(in_spec("teamLabelKey"), key);
    }
    for (index, name) in spec.allowed_priority_classes.iter().flatten().enumerate() {
        errors.check_object_name(in_spec("allowedPriorityClasses").key(index), name);
    }
    check_selector("match.namespaceSelector", spec.scope.namespace_selector.as_ref(), errors);
    check_selector("match.selector", spec.scope.selector.as_ref(), errors);
    let Some(queue) = &spec.queue else { return };
    let rules = queue.rules.iter().flatten().enumerate();
    let named =
        rules.map(|(index, rule)| (in_spec("queue.rules").key(index).at("queue"), &rule.queue));
    for (field, name) in named.chain(queue.default.iter().map(|q| (in_spec("queue.default"), q))) {
        if !labels::is_name(name) || !labels::is_dns_name(name) {
            errors.add(field, format!("{} cannot be the name of a queue", quoted(name)));
        }
    }
}

fn compile_label_values(
    key: &str,
    values: &LabelValues,
    errors: &mut ValidationErrors,
) -> Option<AllowedValues> {
    let field = FieldPath::of("spec.labelValues").key(key);
    errors.check_label_key(field.clone(), key);
    match (&values.pattern, &values.one_of) {
        (Some(pattern), None) => match compile_anchored(pattern) {
            Ok(anchored) => {
                return Some(AllowedValues::Pattern { written: pattern.clone(), anchored });
            }
            Err(cause) => errors.add(field.at("pattern"), format!("is not a pattern: {cause}")),
        },
        (None, Some(values)) if !values.is_empty() => {
            return Some(AllowedValues::OneOf(values.clone()));
        }
        _ => errors.add(field, "must have either a pattern or a oneOf with at least one value"),
    }
    None
}

/// Parses an amount of money that the spec may give in one of two fields: as a decimal, or in
/// millionths. Each argument is a field's name and its value.
fn parse_decimal_or_micros(
    (decimal_field, decimal): (&str, &Option<String>),
    (micros_field, micros): (&str, Option<u64>),
    errors: &mut ValidationErrors,
) -> Option<Money> {
    if decimal.is_some() && micros.is_some() {
        errors.add(in_spec(micros_field), format!("cannot be set together with {decimal_field}"));
    }
    errors.parse_money(in_spec(decimal_field), decimal).or(micros.map(Money))
}

/// Compiles a regular expression that must match the whole value.
fn compile_anchored(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > 1024 {
        return Err("it is longer than 1,024 bytes".to_owned());
    }
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(4 << 20).build();
    // Compile the pattern alone first, because `a)|(b` would be valid inside the group and would
    // escape the anchors.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map_err(|error| {
        let text = error.to_string();
        text.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}
