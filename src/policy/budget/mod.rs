//! A GPUBudget made ready to apply: whom it charges, over which periods, and up to what.

pub mod spec;
pub mod status;

use serde_json::Value;

use self::spec::{BudgetSpec, GrantSpec, OnExhausted};
use super::validation::{ValidationErrors, decode, in_spec, salvage};
use crate::model::account::{Account, Allocation};
use crate::model::amount::{Amount, Measure};
use crate::model::calendar::{Period, Window, Zone};
use crate::model::duration::Seconds;
use crate::model::field::Malformed;
use crate::model::gpus::GpuTime;
use crate::model::labels;
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::model::time::Time;

pub const KIND: &str = "GPUBudget";
/// What a service, or a job with no run time, keeps reserved ahead of itself.
pub const ROLLING_RESERVATION: Seconds = Seconds(3600);
const A_TIME: &str = "a time such as 2027-01-04T08:00:00Z, or a date";

#[derive(Debug)]
pub struct Budget {
    pub name: String,
    pub source: Value,
    pub spec: BudgetSpec,
    /// A budget with mistakes stops whatever it would charge, unless it only warns.
    pub errors: Vec<Malformed>,
    pub zone: Zone,
    /// Use before this is not its affair.
    pub start: Time,
    /// What it limits.
    pub measures: Vec<Measure>,
    pub base: Amount,
    pub grants: Vec<Grant>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub name: String,
    /// In thousandths, because the journal's numbers must fit a double.
    pub milli_gpu_hours: u64,
    pub cost: Money,
    pub expires: Option<Time>,
}

impl Grant {
    pub fn amount(&self) -> Amount {
        Amount::new(GpuTime(u128::from(self.milli_gpu_hours) * GpuTime::HOUR.0 / 1000), self.cost)
    }

    pub fn end(&self) -> Time {
        self.expires.unwrap_or(Time::NEVER)
    }
}

impl Budget {
    pub fn compile(name: &str, source: &Value) -> Self {
        let mut found = ValidationErrors::default();
        let spec = decode(source, FieldPath::of("spec")).unwrap_or_else(|error| {
            found.0.push(error);
            let (scope, on_exhausted) = (salvage(source, "scope"), salvage(source, "onExhausted"));
            BudgetSpec { scope, on_exhausted, gpu_hours: Some(0.0), ..BudgetSpec::default() }
        });
        check_names(&spec, &mut found);
        let wanted = "a time zone such as Europe/Berlin";
        let zone = found.parse(in_spec("timeZone"), &spec.time_zone, Zone::named, wanted);
        let zone = zone.unwrap_or(Zone::UTC);
        let start = found.parse(in_spec("start"), &spec.start, |text| zone.parse(text), A_TIME);
        if (spec.period == Period::Once) != spec.start.is_some() {
            found.add(in_spec("start"), "is needed with period Once, and only with it");
        }
        let measures = measures(spec.gpu_hours, &spec.cost);
        if measures.is_empty() {
            found.add(FieldPath::of("spec"), "has neither gpuHours nor cost");
        }
        let hours = found.hours(in_spec("gpuHours"), spec.gpu_hours).unwrap_or_default();
        let base =
            Amount::new(hours, found.amount(in_spec("cost"), &spec.cost).unwrap_or_default());
        let mut grants: Vec<Grant> = Vec::new();
        for (index, written) in spec.grants.iter().flatten().enumerate() {
            let field = in_spec("grants").key(index);
            if grants.iter().any(|earlier| earlier.name == written.name) {
                found.add(field.at("name"), "is also the name of an earlier grant");
            }
            grants.push(grant(written, &field, &measures, &zone, &mut found));
        }
        Self {
            name: name.to_owned(),
            source: source.clone(),
            errors: found.0,
            start: start.unwrap_or(Time(i64::MIN)),
            spec,
            zone,
            measures,
            base,
            grants,
        }
    }

    pub fn is_enforced(&self) -> bool {
        self.spec.on_exhausted != OnExhausted::Warn
    }

    /// Whether the same use falls into the same periods for both.
    pub fn counts_like(&self, other: &Self) -> bool {
        (&self.spec.scope, self.spec.period, &self.zone, self.start)
            == (&other.spec.scope, other.spec.period, &other.zone, other.start)
    }

    pub fn covers(&self, account: &Account) -> bool {
        let (scope, consumer) = (&self.spec.scope, &account.consumer);
        (scope.team.is_none() || scope.team == consumer.team)
            && (scope.namespaces.is_empty() || scope.namespaces.contains(&consumer.namespace))
            && scope.labels.iter().all(|(key, value)| account.labels.get(key) == Some(value))
    }

    pub fn charges(&self, allocation: &Allocation) -> bool {
        self.spec.scope.flavors.is_empty() || self.spec.scope.flavors.contains(&allocation.flavor)
    }

    /// What it charges for each second of these allocations.
    pub fn rate(&self, allocations: &[Allocation]) -> Amount {
        allocations.iter().filter(|allocation| self.charges(allocation)).map(Allocation::rate).sum()
    }

    /// Whether it limits money, and one of these allocations has no price.
    pub fn lacks_price(&self, allocations: &[Allocation]) -> bool {
        self.measures.contains(&Measure::Cost)
            && allocations
                .iter()
                .any(|allocation| self.charges(allocation) && allocation.price.is_none())
    }

    pub fn period(&self, time: Time) -> Window {
        let window = self.zone.window(self.spec.period, time);
        Window { start: window.start.max(self.start), ..window }
    }

    pub fn max_carry_over(&self) -> Amount {
        let recurs = self.spec.period != Period::Once;
        self.base.percent(self.spec.carry_over_percent.filter(|_| recurs).unwrap_or(0))
    }

    pub fn thresholds(&self) -> &[u32] {
        self.spec.warn_at_percent.as_deref().unwrap_or(&[80, 100])
    }

    /// Returns the highest of `warnAtPercent` that `used` has reached in this measure.
    pub fn threshold_reached(&self, measure: Measure, used: Amount, limit: Amount) -> Option<u32> {
        let thresholds = self.thresholds().iter().copied();
        thresholds.filter(|percent| measure.of(used) >= measure.of(limit.percent(*percent))).max()
    }

    /// Returns the sum of the grants in the spec that have not expired at `time`.
    pub fn grants_in_force(&self, time: Time) -> Amount {
        self.grants.iter().filter(|grant| time < grant.end()).map(Grant::amount).sum()
    }

    /// Returns the most that one period could have: the base, a full carry-over and every grant.
    pub fn highest_limit(&self, now: Time) -> Amount {
        self.base + self.max_carry_over() + self.grants_in_force(now)
    }

    /// The rest of a sentence about the budget, if it cannot be applied.
    pub fn error(&self) -> Option<String> {
        let error = self.errors.first().filter(|_| self.is_enforced())?;
        Some(format!("GPU budget {} is malformed: {error}", quoted(&self.name)))
    }
}

fn measures(hours: Option<f64>, cost: &Option<String>) -> Vec<Measure> {
    let hours = hours.map(|_| Measure::Hours);
    hours.into_iter().chain(cost.as_ref().map(|_| Measure::Cost)).collect()
}

fn grant(
    spec: &GrantSpec,
    field: &FieldPath,
    limited: &[Measure],
    zone: &Zone,
    found: &mut ValidationErrors,
) -> Grant {
    let given = measures(spec.gpu_hours, &spec.cost);
    if given.is_empty() || given.iter().any(|measure| !limited.contains(measure)) {
        found.add(field.clone(), "must give gpuHours or cost, and only what the budget limits");
    }
    let hours = found.hours(field.at("gpuHours"), spec.gpu_hours).unwrap_or_default();
    Grant {
        name: spec.name.clone(),
        milli_gpu_hours: u64::try_from(hours.0 * 1000 / GpuTime::HOUR.0).unwrap_or(u64::MAX),
        cost: found.amount(field.at("cost"), &spec.cost).unwrap_or_default(),
        expires: found.parse(field.at("expires"), &spec.expires, |text| zone.parse(text), A_TIME),
    }
}

/// A scope with a name that nothing can have would charge nobody, in silence.
fn check_names(spec: &BudgetSpec, found: &mut ValidationErrors) {
    let scope = &spec.scope;
    let values = scope.labels.iter().map(|(key, value)| (in_spec("scope.labels").key(key), value));
    for (field, value) in scope.team.iter().map(|team| (in_spec("scope.team"), team)).chain(values)
    {
        if !labels::is_name(value) {
            found.add(field, format!("{} cannot be the value of a label", quoted(value)));
        }
    }
    scope.labels.keys().for_each(|key| found.label_key(in_spec("scope.labels").key(key), key));
    for (list, names) in
        [("scope.namespaces", &scope.namespaces), ("scope.flavors", &scope.flavors)]
    {
        names
            .iter()
            .enumerate()
            .for_each(|(index, name)| found.name(in_spec(list).key(index), name));
    }
    if spec.carry_over_percent > Some(100) {
        found.add(in_spec("carryOverPercent"), "is more than 100");
    }
    if spec.warn_at_percent.iter().flatten().any(|percent| !(1..=1000).contains(percent)) {
        found.add(in_spec("warnAtPercent"), "must hold numbers from 1 to 1000");
    }
}
