//! Compiles a GPUAdjustment: what it changes, and for which time.

pub mod spec;
mod warnings;

use serde_json::Value;

use self::spec::{AdjustmentSpec, ChargeSpec, MAX_REASON_LENGTH, RefundSpec, RepriceSpec};
use super::budget::EXPECTED_TIME;
use super::validation::{ValidationErrors, decode, in_spec};
use crate::model::account::{Account, Consumer};
use crate::model::amount::Measure;
use crate::model::calendar::{Window, Zone};
use crate::model::decimal;
use crate::model::duration::Seconds;
use crate::model::field::Malformed;
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::model::signed_amount::SignedAmount;
use crate::model::time::Time;

pub const KIND: &str = "GPUAdjustment";
/// A share of use is counted in hundredths of a percent.
pub const WHOLE_SHARE: u64 = 10_000;
/// How far ahead of gpugate's clock a time may lie, since the author's clock can differ from it.
const CLOCK_TOLERANCE: Seconds = Seconds(60);

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Gives back a `share` of what the job, as `Kind/name`, has used.
    Refund {
        namespace: String,
        workload: String,
        share: u64,
    },
    Reprice {
        flavor: String,
        price: Money,
    },
    /// The flavor is empty if the charge names none, and so is the account's namespace.
    Charge {
        account: Account,
        flavor: String,
    },
}

impl Change {
    /// Returns the name of its field in the spec.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Refund { .. } => "refund",
            Self::Reprice { .. } => "reprice",
            Self::Charge { .. } => "charge",
        }
    }
}

/// A valid GPUAdjustment's spec.
#[derive(Clone, Debug)]
pub struct AdjustmentTerms {
    pub reason: String,
    pub change: Change,
    /// The time whose use is changed, with an open side where the spec gives none. A charge has the
    /// one second of its `at`.
    pub window: Window,
    /// A charge's amount. That of any other change depends on the use.
    pub amount: SignedAmount,
}

impl AdjustmentTerms {
    pub fn compile(source: &Value, now: Time) -> Result<Self, Vec<Malformed>> {
        let spec: AdjustmentSpec = decode(source, FieldPath::of("spec")).map_err(|it| vec![it])?;
        let mut compiler = Compiler { errors: ValidationErrors::default(), now };
        if spec.reason.trim().is_empty() || spec.reason.chars().count() > MAX_REASON_LENGTH {
            let problem = format!("must say why, in up to {MAX_REASON_LENGTH} characters");
            compiler.errors.add(in_spec("reason"), problem);
        }
        let mut amount = SignedAmount::ZERO;
        let (change, window) = match (spec.refund, spec.reprice, spec.charge) {
            (Some(refund), None, None) => compiler.refund(refund),
            (None, Some(reprice), None) => compiler.reprice(reprice),
            (None, None, Some(charge)) => {
                amount = compiler.amount(&charge);
                compiler.charge(charge)
            }
            _ => {
                let problem = "must have exactly one of refund, reprice and charge";
                compiler.errors.add(FieldPath::of("spec"), problem);
                return Err(compiler.errors.0);
            }
        };
        match compiler.errors.0 {
            errors if errors.is_empty() => Ok(Self { reason: spec.reason, change, window, amount }),
            errors => Err(errors),
        }
    }
}

struct Compiler {
    errors: ValidationErrors,
    now: Time,
}

impl Compiler {
    fn refund(&mut self, spec: RefundSpec) -> (Change, Window) {
        let RefundSpec { namespace, workload, percent, from, to } = spec;
        self.errors.check_object_name(in_spec("refund.namespace"), &namespace);
        let is_job = |(kind, name): (&str, &str)| !(kind.is_empty() || name.contains('/'));
        if !workload.split_once('/').is_some_and(is_job) {
            let problem =
                format!("{} is not a kind and a name, such as Job/train", quoted(&workload));
            self.errors.add(in_spec("refund.workload"), problem);
        }
        let share = self.errors.parse(
            in_spec("refund.percent"),
            &percent.map(|percent| percent.to_string()),
            |text| decimal::parse(text, 2).filter(|share| (1..=WHOLE_SHARE).contains(share)),
            "a number above 0 and up to 100, with at most two decimals",
        );
        let window = self.window("refund", &from, &to);
        (Change::Refund { namespace, workload, share: share.unwrap_or(WHOLE_SHARE) }, window)
    }

    fn reprice(&mut self, spec: RepriceSpec) -> (Change, Window) {
        let RepriceSpec { flavor, price, from, to } = spec;
        self.errors.check_object_name(in_spec("reprice.flavor"), &flavor);
        let price = self.errors.parse_money(in_spec("reprice.price"), &Some(price));
        let window = self.window("reprice", &Some(from), &to);
        if window.finite_end().is_some_and(|end| self.is_future(end)) {
            let problem = "lies in the future. Leave it out to reprice running work too";
            self.errors.add(in_spec("reprice.to"), problem);
        }
        (Change::Reprice { flavor, price: price.unwrap_or_default() }, window)
    }

    fn charge(&mut self, spec: ChargeSpec) -> (Change, Window) {
        let ChargeSpec { team, namespace, user, labels, flavor, at, .. } = spec;
        if [&team, &namespace, &user].iter().all(|it| it.is_none()) && labels.is_empty() {
            self.errors
                .add(in_spec("charge"), "must say who pays: team, namespace, user or labels");
        }
        for (field, name) in [("charge.namespace", &namespace), ("charge.flavor", &flavor)] {
            if let Some(name) = name {
                self.errors.check_object_name(in_spec(field), name);
            }
        }
        if user.as_ref().is_some_and(|user| user.trim().is_empty()) {
            self.errors.add(in_spec("charge.user"), "is empty");
        }
        self.errors.check_team_and_labels(in_spec("charge"), team.as_ref(), &labels);
        let at = self.past_time(in_spec("charge.at"), &Some(at)).unwrap_or_default();
        let consumer = Consumer { namespace: namespace.unwrap_or_default(), team, user };
        let account = Account { consumer, labels };
        let window = Window { start: at, end: at.plus(Seconds(1)) };
        (Change::Charge { account, flavor: flavor.unwrap_or_default() }, window)
    }

    fn amount(&mut self, spec: &ChargeSpec) -> SignedAmount {
        let signed = |measure: Measure, text: &str| match text.trim().strip_prefix('-') {
            Some(magnitude) => measure.parse(magnitude).map(|it| -SignedAmount::from(it)),
            None => measure.parse(text).map(SignedAmount::from),
        };
        let errors_before = self.errors.0.len();
        let hours = self.errors.parse(
            in_spec("charge.gpuHours"),
            &spec.gpu_hours.map(|hours| hours.to_string()),
            |text| signed(Measure::Hours, text),
            "a number of hours with at most three decimals",
        );
        let cost = self.errors.parse(
            in_spec("charge.cost"),
            &spec.cost,
            |text| signed(Measure::Cost, text),
            "an amount with up to six decimals, such as \"52500.00\"",
        );
        let amount = hours.unwrap_or_default() + cost.unwrap_or_default();
        if amount == SignedAmount::ZERO && self.errors.0.len() == errors_before {
            self.errors.add(in_spec("charge"), "needs gpuHours or cost, other than 0");
        }
        amount
    }

    fn window(&mut self, parent: &str, from: &Option<String>, to: &Option<String>) -> Window {
        let start = self.past_time(in_spec(parent).at("from"), from);
        let end = self.time(in_spec(parent).at("to"), to);
        if end.is_some() && end <= start {
            self.errors.add(in_spec(parent).at("to"), "is not after from");
        }
        Window { start: start.unwrap_or(Window::ALL.start), end: end.unwrap_or(Window::ALL.end) }
    }

    fn time(&mut self, field: FieldPath, text: &Option<String>) -> Option<Time> {
        let parse = |text: &str| Zone::UTC.parse(text).filter(|time| *time >= Time(0));
        self.errors.parse(field, text, parse, EXPECTED_TIME)
    }

    fn past_time(&mut self, field: FieldPath, text: &Option<String>) -> Option<Time> {
        let time = self.time(field.clone(), text)?;
        if self.is_future(time) {
            self.errors.add(field, "lies in the future");
        }
        Some(time)
    }

    fn is_future(&self, time: Time) -> bool {
        time > self.now.plus(CLOCK_TOLERANCE)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use xtask::merged;

    use super::*;

    #[test]
    fn each_mistake_is_named_with_its_field() {
        let refund = |more| json!({"refund": merged(json!({"namespace": "ml", "workload": "Job/a"}), &more)});
        let reprice = |more| json!({"reprice": merged(json!({"flavor": "h100", "price": "1", "from": "2026-12"}), &more)});
        let charge = |more| json!({"charge": merged(json!({"team": "a", "cost": "1", "at": "2026-07-01"}), &more)});
        let cases = [
            (json!({}), "spec must have exactly one"),
            (merged(refund(json!({})), &charge(json!({}))), "spec must have exactly one"),
            (merged(refund(json!({})), &json!({"reason": " "})), "spec.reason must say why"),
            (refund(json!({"workload": "train"})), "spec.refund.workload \"train\" is not a kind"),
            (refund(json!({"workload": "ml/Job/a"})), "spec.refund.workload \"ml/Job/a\" is not"),
            (refund(json!({"percent": 33.333})), "spec.refund.percent \"33.333\" is not"),
            (refund(json!({"percent": 0})), "spec.refund.percent \"0\" is not"),
            (refund(json!({"from": "2026-12", "to": "2026-11"})), "spec.refund.to is not after"),
            (reprice(json!({"price": "3,80"})), "spec.reprice.price \"3,80\" is not"),
            (reprice(json!({"from": "12/01/2026"})), "spec.reprice.from \"12/01/2026\" is not"),
            (reprice(json!({"to": "2027-02"})), "spec.reprice.to lies in the future"),
            (charge(json!({"team": null})), "spec.charge must say who pays"),
            (charge(json!({"team": "a b"})), "spec.charge.team \"a b\" cannot be"),
            (charge(json!({"cost": "0"})), "spec.charge needs gpuHours or cost"),
            (charge(json!({"gpuHours": 0.0001})), "spec.charge.gpuHours \"0.0001\" is not"),
            (charge(json!({"at": "2027-02"})), "spec.charge.at lies in the future"),
        ];
        for (spec, start) in cases {
            let spec = merged(json!({"reason": "why"}), &spec);
            let now = Time::parse("2027-01-01T00:00:00Z").unwrap();
            let errors = AdjustmentTerms::compile(&spec, now).unwrap_err();
            assert!(errors.len() == 1 && errors[0].to_string().starts_with(start), "{errors:?}");
        }
    }
}
