//! Compiles a GPUBudget: whom the budget charges, over which periods, and up to what limit.

pub mod spec;
pub mod status;

use serde_json::Value;

use self::spec::{BudgetSpec, GrantSpec, OnExhausted};
use super::validation::{ValidationErrors, decode, decode_field_or_default, in_spec};
use crate::model::account::{Account, Allocation};
use crate::model::amount::{Amount, Measure};
use crate::model::calendar::{Period, Window, Zone};
use crate::model::duration::Seconds;
use crate::model::field::Malformed;
use crate::model::gpus::GpuTime;
use crate::model::labels::{self, Labels};
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::model::time::Time;

pub const KIND: &str = "GPUBudget";
/// How far ahead a budget reserves for a service, or for a job with no run time.
pub const ROLLING_RESERVATION: Seconds = Seconds(3600);
const MONTHS: std::ops::RangeInclusive<i8> = 1..=12;
pub(super) const EXPECTED_TIME: &str = "a time such as 2027-01-04T08:00:00Z, or a date";

#[derive(Debug)]
pub struct Budget {
    pub name: String,
    pub source: Value,
    pub spec: BudgetSpec,
    /// The validation errors. A budget with errors blocks the work that it would charge, unless the
    /// budget only warns.
    pub errors: Vec<Malformed>,
    pub zone: Zone,
    /// When the budget begins. Earlier usage is not charged to this budget.
    pub start: Time,
    /// When the budget ends, or [`Time::NEVER`]. All later time is one period, with a limit of zero.
    pub end: Time,
    /// What the budget limits: GPU-hours, cost or both.
    pub measures: Vec<Measure>,
    /// The limit for one period, without carry-over and grants.
    pub base: Amount,
    pub grants: Vec<Grant>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub name: String,
    /// The GPU-hours in thousandths, because the journal's numbers must fit a double.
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
        let mut errors = ValidationErrors::default();
        let spec = decode(source, FieldPath::of("spec")).unwrap_or_else(|error| {
            errors.0.push(error);
            let (scope, on_exhausted) = (
                decode_field_or_default(source, "scope"),
                decode_field_or_default(source, "onExhausted"),
            );
            BudgetSpec { scope, on_exhausted, gpu_hours: Some(0.0), ..BudgetSpec::default() }
        });
        check_scope(&spec, &mut errors);
        if source.pointer("/scope/users").is_some_and(|users| *users == Value::Array(Vec::new())) {
            errors.add(in_spec("scope.users"), "is empty, and would charge everyone");
        }
        check_percentages(&spec, &mut errors);
        let expected = "a time zone such as Europe/Berlin";
        let zone = errors.parse(in_spec("timeZone"), &spec.time_zone, Zone::named, expected);
        let zone = zone.unwrap_or(Zone::UTC);
        let start =
            errors.parse(in_spec("start"), &spec.start, |text| zone.parse(text), EXPECTED_TIME);
        if (spec.period == Period::Once) != spec.start.is_some() {
            errors.add(
                in_spec("start"),
                "is required with period Once, and not allowed with other periods",
            );
        }
        let end = errors.parse(in_spec("end"), &spec.end, |text| zone.parse(text), EXPECTED_TIME);
        if end.is_some() && end <= start {
            errors.add(in_spec("end"), "is not after start");
        }
        check_fiscal_year(&spec, &mut errors);
        let measures = measures(spec.gpu_hours, &spec.cost);
        if measures.is_empty() {
            errors.add(FieldPath::of("spec"), "has neither gpuHours nor cost");
        }
        let hours = errors.parse_hours(in_spec("gpuHours"), spec.gpu_hours).unwrap_or_default();
        let base =
            Amount::new(hours, errors.parse_money(in_spec("cost"), &spec.cost).unwrap_or_default());
        let mut grants: Vec<Grant> = Vec::new();
        for (index, written) in spec.grants.iter().flatten().enumerate() {
            let field = in_spec("grants").key(index);
            if grants.iter().any(|earlier| earlier.name == written.name) {
                errors.add(field.at("name"), "is also the name of an earlier grant");
            }
            grants.push(compile_grant(written, &field, &measures, &zone, &mut errors));
        }
        Self {
            name: name.to_owned(),
            source: source.clone(),
            errors: errors.0,
            start: start.unwrap_or(Time(i64::MIN)),
            end: end.filter(|end| Some(*end) > start).unwrap_or(Time::NEVER),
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

    /// Returns whether both budgets charge the same usage to the same periods.
    pub fn counts_like(&self, other: &Self) -> bool {
        let periods = |it: &Self| (it.spec.period, it.spec.year_starts_in, it.start, it.end);
        (&self.spec.scope, &self.zone, periods(self))
            == (&other.spec.scope, &other.zone, periods(other))
    }

    pub fn covers(&self, account: &Account) -> bool {
        let (scope, consumer) = (&self.spec.scope, &account.consumer);
        (scope.team.is_none() || scope.team == consumer.team)
            && scope.has_namespace(&consumer.namespace)
            && (scope.users.is_empty()
                || consumer.user.as_ref().is_some_and(|user| scope.users.contains(user)))
            && scope.labels.iter().all(|(key, value)| account.labels.get(key) == Some(value))
    }

    /// Returns whether the budget covers some possible job in a namespace that has this `team` and these
    /// `labels`. A job can have any submitter, and any team or label that its namespace does not set.
    pub fn may_cover(&self, namespace: &str, team: Option<&str>, labels: &Labels) -> bool {
        let scope = &self.spec.scope;
        let of_labels =
            scope.labels.iter().map(|(key, wanted)| (wanted, labels::value(labels, key)));
        let mut pairs = scope.team.iter().map(|wanted| (wanted, team)).chain(of_labels);
        scope.has_namespace(namespace)
            && pairs.all(|(wanted, set)| set.is_none_or(|set| set == wanted))
    }

    pub fn charges(&self, allocation: &Allocation) -> bool {
        let flavors = &self.spec.scope.flavors;
        (flavors.is_empty() || flavors.contains(&allocation.flavor)) && !allocation.is_best_effort()
    }

    /// Returns what the budget charges for each second of these allocations.
    pub fn rate(&self, allocations: &[Allocation]) -> Amount {
        allocations.iter().filter(|allocation| self.charges(allocation)).map(Allocation::rate).sum()
    }

    /// Returns the most that a run of this length can use in one period.
    pub fn use_in_one_period(
        &self,
        allocations: &[Allocation],
        length: Seconds,
        now: Time,
    ) -> Amount {
        self.rate(allocations).times(length.min(self.period(now).length()).0)
    }

    /// Returns whether the budget limits cost, and charges one of these allocations that has no
    /// price.
    pub fn lacks_price(&self, allocations: &[Allocation]) -> bool {
        self.measures.contains(&Measure::Cost)
            && allocations
                .iter()
                .any(|allocation| self.charges(allocation) && allocation.price.is_none())
    }

    pub fn period(&self, time: Time) -> Window {
        if self.has_ended(time) {
            return Window { start: self.end, end: Time::NEVER };
        }
        let first_month = self.spec.year_starts_in.filter(|it| MONTHS.contains(it)).unwrap_or(1);
        let window = self.zone.fiscal_window(self.spec.period, first_month, time);
        window.intersect(Window { start: self.start, end: self.end })
    }

    pub fn has_ended(&self, time: Time) -> bool {
        self.finite_end().is_some_and(|end| end <= time)
    }

    pub fn finite_end(&self) -> Option<Time> {
        (self.end != Time::NEVER).then_some(self.end)
    }

    /// Returns the base limit of the period that contains `time`.
    pub fn base_at(&self, time: Time) -> Amount {
        if self.has_ended(time) { Amount::ZERO } else { self.base }
    }

    pub fn max_carry_over(&self) -> Amount {
        if self.spec.period == Period::Once {
            return Amount::ZERO;
        }
        self.base.percent(self.spec.carry_over_percent.unwrap_or(0))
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
        let in_force = |grant: &&Grant| time < grant.end() && !self.has_ended(time);
        self.grants.iter().filter(in_force).map(Grant::amount).sum()
    }

    /// Returns the highest possible limit for one period: the base, a full carry-over and every
    /// grant.
    pub fn highest_limit(&self, now: Time) -> Amount {
        self.base + self.max_carry_over() + self.grants_in_force(now)
    }

    /// Returns a message about the first validation error, unless the budget only warns.
    pub fn error(&self) -> Option<String> {
        if !self.is_enforced() {
            return None;
        }
        let error = self.errors.first()?;
        Some(format!("GPU budget {} is malformed: {error}", quoted(&self.name)))
    }
}

/// Returns the measures for which a budget or a grant sets an amount.
fn measures(hours: Option<f64>, cost: &Option<String>) -> Vec<Measure> {
    let mut measures = Vec::new();
    if hours.is_some() {
        measures.push(Measure::Hours);
    }
    if cost.is_some() {
        measures.push(Measure::Cost);
    }
    measures
}

fn compile_grant(
    spec: &GrantSpec,
    field: &FieldPath,
    budget_measures: &[Measure],
    zone: &Zone,
    errors: &mut ValidationErrors,
) -> Grant {
    let grant_measures = measures(spec.gpu_hours, &spec.cost);
    if grant_measures.is_empty()
        || grant_measures.iter().any(|measure| !budget_measures.contains(measure))
    {
        errors.add(field.clone(), "must give gpuHours or cost, and only what the budget limits");
    }
    let hours = errors.parse_hours(field.at("gpuHours"), spec.gpu_hours).unwrap_or_default();
    Grant {
        name: spec.name.clone(),
        milli_gpu_hours: u64::try_from(hours.0 * 1000 / GpuTime::HOUR.0).unwrap_or(u64::MAX),
        cost: errors.parse_money(field.at("cost"), &spec.cost).unwrap_or_default(),
        expires: errors.parse(
            field.at("expires"),
            &spec.expires,
            |text| zone.parse(text),
            EXPECTED_TIME,
        ),
    }
}

/// Rejects names that no label or object can have. Such a scope would silently charge nobody.
fn check_scope(spec: &BudgetSpec, errors: &mut ValidationErrors) {
    let scope = &spec.scope;
    errors.check_team_and_labels(in_spec("scope"), scope.team.as_ref(), &scope.labels);
    for (index, user) in scope.users.iter().enumerate() {
        if user.trim().is_empty() || user == "*" {
            errors.add(in_spec("scope.users").key(index), "must be the name of one user");
        }
    }
    for (list, names) in
        [("scope.namespaces", &scope.namespaces), ("scope.flavors", &scope.flavors)]
    {
        for (index, name) in names.iter().enumerate() {
            errors.check_object_name(in_spec(list).key(index), name);
        }
    }
}

fn check_fiscal_year(spec: &BudgetSpec, errors: &mut ValidationErrors) {
    let Some(month) = spec.year_starts_in else { return };
    if !MONTHS.contains(&month) {
        errors.add(in_spec("yearStartsIn"), "must be a month's number, from 1 to 12");
    }
    if ![Period::Quarterly, Period::Yearly].contains(&spec.period) {
        errors.add(in_spec("yearStartsIn"), "is allowed only with period Quarterly or Yearly");
    }
}

fn check_percentages(spec: &BudgetSpec, errors: &mut ValidationErrors) {
    if spec.carry_over_percent > Some(100) {
        errors.add(in_spec("carryOverPercent"), "is more than 100");
    }
    if spec.warn_at_percent.iter().flatten().any(|percent| !(1..=1000).contains(percent)) {
        errors.add(in_spec("warnAtPercent"), "must hold numbers from 1 to 1000");
    }
}
