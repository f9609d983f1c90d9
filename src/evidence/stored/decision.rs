//! A decision and its inputs. The working types in `reconcile::decision` say what each field means.
//! Some keys have older names: `standing` is `history`, `check_fault` is `config_error`, `loads` is
//! `fit.caps`, and `in_use` is `gpus_by_scope`.

use std::collections::BTreeMap;
use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::convert::{StoredAs, map_enum, map_struct};
use super::workload::{ClassRef, Namespace, Offer, PriorityClass, Workload};
use crate::limits::budget::fit;
use crate::limits::caps::CapFit;
use crate::limits::fit::Fit;
use crate::limits::{limit, planner};
use crate::model::amount::{Amount, Measure};
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::caps;
use crate::policy::finding::Code;
use crate::reconcile::decision::{self, DecisionInputs, LimitState};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub decision: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    pub message: String,
    #[serde(flatten)]
    pub figures: Option<LimitFigures>,
}

impl Decision {
    /// Returns the decision's code, if it is one that only a newer version knows.
    pub fn unknown_code(&self) -> Option<&str> {
        self.code.as_deref().filter(|name| Code::named(name).is_none())
    }
}

impl StoredAs<Decision> for decision::Decision {
    fn to_stored(&self) -> Decision {
        let Self { outcome, code, rule, message, figures } = self;
        Decision {
            decision: outcome.to_stored(),
            code: code.map(|code| code.to_string()),
            rule: rule.clone(),
            message: message.clone(),
            figures: figures.to_stored(),
        }
    }

    fn from_stored(stored: Decision) -> Self {
        Self {
            outcome: StoredAs::from_stored(stored.decision),
            code: stored.code.as_deref().and_then(Code::named),
            rule: stored.rule,
            message: stored.message,
            figures: StoredAs::from_stored(stored.figures),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Outcome {
    Allow,
    Hold,
    Deny,
}

map_enum!(Outcome, decision::Outcome { Allow: Allow, Hold: Hold, Deny: Deny });

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LimitFigures {
    used: String,
    asked: String,
    limit: String,
    unit: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    resets_at: Option<Time>,
}

map_struct!(
    LimitFigures,
    decision::LimitFigures {
        used: used,
        asked: asked,
        limit: limit,
        unit: unit,
        resets_at: resets_at,
    }
);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inputs {
    /// The digest of each matching policy's spec, by name.
    pub policies: BTreeMap<String, String>,
    pub currency: String,
    pub workload: Workload,
    offers: Vec<Offer>,
    namespace: Option<Namespace>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    exceptions: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    model_labels: Vec<String>,
    #[serde(default)]
    standing: RunHistory,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    check_fault: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    is_past_grace: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unreadable: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loads: Vec<CapLoad>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    budgets: Vec<BudgetFit>,
    #[serde(default, skip_serializing_if = "Not::not")]
    is_replacement: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    is_trusted_copy: bool,
    #[serde(default)]
    in_use: [Gpus; 3],
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    priority_classes: Vec<(ClassRef, PriorityClass)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    price_error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    held_until: Option<Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    passed: Vec<Passed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ends_by: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    preemption: Option<Preemption>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct JobName {
    namespace: String,
    name: String,
}

map_struct!(JobName, planner::JobName { namespace: namespace, name: name });

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Passed {
    limit: String,
    job: JobName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    planned_start: Option<Time>,
}

map_struct!(Passed, planner::Passed { limit: limit, job: job, planned_start: planned_start });

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Preemption {
    by: JobName,
    priority: i64,
    victim_priority: i64,
    cap: CapId,
}

map_struct!(
    Preemption,
    decision::Preemption { by: by, priority: priority, victim_priority: victim_priority, cap: cap }
);

impl Inputs {
    pub fn of(inputs: &DecisionInputs, policies: BTreeMap<String, String>, currency: &str) -> Self {
        let DecisionInputs {
            workload,
            offers,
            namespace,
            priority_classes,
            exceptions,
            model_labels,
            state,
            gpus_by_scope,
        } = inputs;
        let LimitState {
            fit,
            history,
            is_replacement,
            is_trusted_copy,
            config_error,
            is_past_grace,
            unreadable,
            price_error,
            held_until,
            passed,
            ends_by,
            preemption,
        } = state;
        let Fit { caps, budgets } = fit;
        Self {
            policies,
            currency: currency.to_owned(),
            workload: workload.to_stored(),
            offers: offers.to_stored(),
            namespace: namespace.to_stored(),
            exceptions: exceptions.clone(),
            model_labels: model_labels.clone(),
            standing: history.to_stored(),
            check_fault: config_error.clone(),
            is_past_grace: *is_past_grace,
            unreadable: unreadable.clone(),
            loads: caps.iter().map(CapLoad::of).collect(),
            budgets: budgets.to_stored(),
            is_replacement: *is_replacement,
            is_trusted_copy: *is_trusted_copy,
            in_use: *gpus_by_scope,
            priority_classes: priority_classes.to_stored(),
            price_error: price_error.clone(),
            held_until: *held_until,
            passed: passed.to_stored(),
            ends_by: *ends_by,
            preemption: preemption.to_stored(),
        }
    }

    /// Returns the working inputs, with no caps in their fit. The caps depend on the policies, so a
    /// replay works them out from those and from `loads`.
    pub fn without_caps(self) -> DecisionInputs {
        DecisionInputs {
            workload: StoredAs::from_stored(self.workload),
            offers: StoredAs::from_stored(self.offers),
            namespace: StoredAs::from_stored(self.namespace),
            priority_classes: StoredAs::from_stored(self.priority_classes),
            exceptions: self.exceptions,
            model_labels: self.model_labels,
            state: LimitState {
                fit: Fit { caps: Vec::new(), budgets: StoredAs::from_stored(self.budgets) },
                history: StoredAs::from_stored(self.standing),
                is_replacement: self.is_replacement,
                is_trusted_copy: self.is_trusted_copy,
                config_error: self.check_fault,
                is_past_grace: self.is_past_grace,
                unreadable: self.unreadable,
                price_error: self.price_error,
                held_until: self.held_until,
                passed: StoredAs::from_stored(self.passed),
                ends_by: self.ends_by,
                preemption: StoredAs::from_stored(self.preemption),
            },
            gpus_by_scope: self.in_use,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum RunHistory {
    #[default]
    New,
    HasRun,
    Running,
    Overdrawn,
}

map_enum!(
    RunHistory,
    decision::RunHistory { New: New, HasRun: HasRun, Running: Running, Overdrawn: Overdrawn }
);

/// How full one cap was.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CapLoad {
    #[serde(flatten)]
    cap: CapId,
    pub used: Gpus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_by_pods: Option<Gpus>,
    pub limit: Gpus,
    /// Whether a start could have delayed work that waited ahead.
    pub is_blocked: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned_peak: Option<Gpus>,
}

impl CapLoad {
    fn of(fit: &CapFit) -> Self {
        Self {
            cap: fit.cap.id.to_stored(),
            used: fit.used,
            used_by_pods: (fit.used_by_pods > Gpus::ZERO).then_some(fit.used_by_pods),
            limit: fit.cap.limit,
            is_blocked: fit.could_delay_others(),
            planned_peak: fit.planned_peak,
        }
    }

    pub fn cap_id(&self) -> caps::CapId {
        StoredAs::from_stored(self.cap.clone())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CapId {
    policy: String,
    scope: Scope,
    name: String,
}

map_struct!(CapId, caps::CapId { policy: policy, scope: scope, name: name });

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scope {
    Namespace,
    Team,
    User,
}

map_enum!(Scope, caps::Scope { Namespace: Namespace, Team: Team, User: User });

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct BudgetFit {
    budget: String,
    on_exhausted: OnExhausted,
    fit: FitStatus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    past_end: Option<Time>,
    #[serde(flatten)]
    figures: LimitFigures,
}

/// The amounts are stored as they were printed. A decision rests on the status, and only quotes them.
impl StoredAs<BudgetFit> for fit::BudgetFit {
    fn to_stored(&self) -> BudgetFit {
        BudgetFit {
            budget: self.budget.clone(),
            on_exhausted: self.on_exhausted,
            fit: self.status.to_stored(),
            past_end: self.past_end,
            figures: decision::LimitFigures::of_budget(self).to_stored(),
        }
    }

    fn from_stored(stored: BudgetFit) -> Self {
        let LimitFigures { used, asked, limit, unit, resets_at } = stored.figures;
        let measure = if unit == "GPU-hours" { Measure::Hours } else { Measure::Cost };
        let [used, asked, limit] =
            [used, asked, limit].map(|text| measure.parse(&text).unwrap_or_default());
        Self {
            budget: stored.budget,
            on_exhausted: stored.on_exhausted,
            status: StoredAs::from_stored(stored.fit),
            measure,
            unit,
            used,
            asked,
            asked_in_period: Amount::ZERO,
            limit,
            resets_at,
            past_end: stored.past_end,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum FitStatus {
    Fits,
    Short,
    Behind,
    Oversize,
    Never,
    Unpriced,
    Spent,
}

map_enum!(
    FitStatus,
    limit::FitStatus {
        Fits: Fits,
        Short: Short,
        Behind: Behind,
        Oversize: Oversize,
        Never: Never,
        Unpriced: Unpriced,
        Spent: Spent,
    }
);
