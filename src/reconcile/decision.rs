//! ALLOW, HOLD or DENY, from the rules' verdict and the fit to the limits.
//!
//! The journal keeps every input of [`decide`], so that anyone can decide again.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::limits::budget::fit::BudgetFit;
use crate::limits::caps::CapFit;
use crate::limits::fit::Fit;
use crate::limits::limit::FitStatus;
use crate::limits::planner::{JobName, Passed};
use crate::model::facts::Namespace;
use crate::model::gpus::Gpus;
use crate::model::priority::{ClassRef, PriorityClass};
use crate::model::prose::{joined, printable, quoted};
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::caps::{CapId, Scope};
use crate::policy::finding::{Action, Code, Finding, Verdict};
use crate::policy::route::FlavorOffer;

/// Kubernetes cuts an Event's message at 1,024 bytes, and a deadline and the decision's id may follow.
const MAX_MESSAGE_BYTES: usize = 920;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Outcome {
    Allow,
    Hold,
    Deny,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A decision as people read it. Its JSON form is API, in the Workload's annotation and in the
/// output of commands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    #[serde(rename = "decision")]
    pub outcome: Outcome,
    /// The reason. For an ALLOW, the first finding or limit that did not stop the Workload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "Code::deserialize_if_known")]
    pub code: Option<Code>,
    /// The house rule, if the code comes from one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    pub message: String,
    #[serde(flatten)]
    pub figures: Option<LimitFigures>,
}

/// The limit that a decision names, printed. Amounts are strings, so that no reader rounds them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LimitFigures {
    pub used: String,
    pub asked: String,
    pub limit: String,
    pub unit: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<Time>,
}

/// Everything that a decision rests on, except the text of the policies.
#[derive(Clone, Debug, PartialEq)]
pub struct DecisionInputs {
    pub workload: Workload,
    pub offers: Vec<FlavorOffer>,
    pub namespace: Option<Namespace>,
    /// The workload's priority class, and the cluster's default one.
    pub priority_classes: Vec<(ClassRef, PriorityClass)>,
    /// The specs of the exceptions that covered the workload, by name.
    pub exceptions: BTreeMap<String, Value>,
    /// The node labels for GPU models that the settings add to the built-in ones.
    pub model_labels: Vec<String>,
    pub state: LimitState,
    /// The GPUs in use by the workload's namespace, team and submitter. A replay under another policy
    /// needs them for any cap that did not exist at the time.
    pub gpus_by_scope: [Gpus; 3],
}

/// All that [`decide`] needs beside the rules' verdict.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LimitState {
    pub fit: Fit,
    pub history: RunHistory,
    /// Whether the Workload takes the place of a running service's pod or group, and so is no new
    /// spending.
    pub is_replacement: bool,
    /// Whether the Workload is a MultiKueue manager's copy, which asks the limits for nothing.
    pub is_trusted_copy: bool,
    /// What is wrong with the policy that the AdmissionCheck names, or with a budget.
    pub config_error: Option<String>,
    /// Whether the Workload has been held for a malformed policy for the whole `policyGracePeriod`.
    pub is_past_grace: bool,
    /// Why the Workload's pods could not be read.
    pub unreadable: Option<String>,
    /// The price that cannot be read, if a cost budget or a cost ceiling needs it.
    pub price_error: Option<String>,
    /// The end of the grace period in which waiting work is held where it would be rejected.
    pub held_until: Option<Time>,
    /// The first held job on each limit that an ALLOW lets the Workload start before.
    pub passed: Vec<Passed>,
    /// When such a Workload is sure to have released its GPUs, if its run time is enforced.
    pub ends_by: Option<Time>,
    pub preemption: Option<Preemption>,
}

/// Why a running job is stopped for another.
#[derive(Clone, Debug, PartialEq)]
pub struct Preemption {
    pub by: JobName,
    pub priority: i64,
    pub victim_priority: i64,
    /// A cap that the two share, and that has no room for both.
    pub cap: CapId,
}

/// Whether the job has run, which limits what a decision may do to it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RunHistory {
    /// The job has never run. Only such a job is ever rejected.
    #[default]
    New,
    /// The job was preempted, resized or replaced, or a CronJob made it.
    /// Most rules that it once passed no longer apply.
    HasRun,
    /// Its pods are running now, so any answer but ALLOW would stop them.
    Running,
    /// Its pods are running, and a budget that says `Stop` is spent.
    Overdrawn,
}

/// A limit that the Workload does not fit.
struct Shortage {
    code: Code,
    sentence: String,
    figures: LimitFigures,
    /// What the limit asks for. A limit that only warns asks for ALLOW.
    outcome: Outcome,
}

/// The message names no job outside `namespace`, which is the Workload's.
pub fn decide(state: &LimitState, verdict: &Verdict, namespace: &str) -> Decision {
    if let Some(preemption) = &state.preemption {
        return for_preemption(state, preemption, namespace);
    }
    // Budgets come first, because their wait is the longer one and has a date.
    let of_budgets = state.fit.budgets.iter().filter_map(|fit| budget_shortage(fit, state));
    let shortages: Vec<Shortage> =
        of_budgets.chain(state.fit.caps.iter().filter_map(cap_shortage)).collect();
    let first_with = |outcome| shortages.iter().find(|shortage| shortage.outcome == outcome);
    let binding = first_with(Outcome::Deny).or(first_with(Outcome::Hold));

    if state.history == RunHistory::Running {
        return allowed("Allowed, because its pods are running already.", binding, verdict);
    }
    // Only the spent budget stops running work, whatever the rules now say of it.
    let denials: Vec<&Finding> = match state.history {
        RunHistory::Overdrawn => Vec::new(),
        _ => verdict.with_action(Action::Deny).collect(),
    };
    for_config_error(state, &denials)
        .or_else(|| for_unreadable_workload(state))
        .or_else(|| for_unreadable_price(state, &denials))
        .or_else(|| for_broken_rules(state, denials, &shortages, &verdict.help))
        .or_else(|| binding.map(|shortage| for_shortage(state, shortage)))
        .unwrap_or_else(|| {
            allowed(&how_it_starts(state, namespace), first_with(Outcome::Allow), verdict)
        })
}

/// A job that has run is held where a new one would be rejected, so that its work is not lost.
fn refusal_outcome(state: &LimitState) -> Outcome {
    if state.history == RunHistory::New && state.held_until.is_none() {
        Outcome::Deny
    } else {
        Outcome::Hold
    }
}

/// What a hold by a cap or a budget says last.
pub const HELD_BY_PODS: &str = "Lingering or unqueued pods hold";
pub const STARTS_BY_ITSELF: &str = "It starts by itself when there is room.";
/// The words by which `why` knows a hold by a budget that ends.
pub const PAST_BUDGET_END: &str = "has no room after its end";
/// What a hold in the grace period says. The deadline follows it.
const IN_GRACE_PERIOD: &str =
    "It was accepted earlier, so it is held in case an administrator undoes the change.";

fn for_preemption(state: &LimitState, preemption: &Preemption, namespace: &str) -> Decision {
    let Preemption { by, priority, victim_priority, cap } = preemption;
    let code = cap.scope.over_quota_code();
    let urgent = if by.namespace == namespace { &by.name } else { "a job of its team" };
    let message = format!(
        "{code}: it was stopped for {urgent}, which has priority {priority} to its {victim_priority}, because the \
         cap of {cap} has no room for both (GPU policy {}, preemptWithinCaps). It starts again by itself, from \
         the beginning.",
        quoted(&cap.policy)
    );
    let fit = state.fit.caps.iter().find(|fit| fit.cap.id == *cap);
    Decision::new(Outcome::Hold, Some(code), &message, fit.map(LimitFigures::of_cap))
}

/// Holds the Workload with no deadline, unless it breaks a rule that has nothing to do with prices.
fn for_unreadable_price(state: &LimitState, denials: &[&Finding]) -> Option<Decision> {
    let (code, error) = (Code::Undecidable, state.price_error.as_ref()?);
    let message =
        format!("{code}: {error}. The job waits, and starts by itself once that is corrected.");
    let is_only_cause = denials.iter().all(|finding| finding.code == code);
    is_only_cause.then(|| Decision::new(Outcome::Hold, Some(code), &message, None))
}

/// Returns the first sentences of an ALLOW, which say why it could pass any held work.
fn how_it_starts(state: &LimitState, namespace: &str) -> String {
    let Some(Passed { limit, job, planned_start }) = state.passed.first() else {
        return "Allowed.".to_owned();
    };
    let passed = if job.namespace == namespace {
        job.name.clone()
    } else {
        format!("earlier work under {limit}")
    };
    let cause = match (state.ends_by, planned_start) {
        (Some(end), Some(start)) if end <= *start => {
            format!("this job ends by {end}, and that work is planned for {start}")
        }
        _ => "there is room for both".to_owned(),
    };
    format!("Allowed before {passed}, because {cause}.")
}

fn for_config_error(state: &LimitState, denials: &[&Finding]) -> Option<Decision> {
    let code = Code::MalformedPolicy;
    let problem = match &state.config_error {
        Some(error) => format!("{code}: {error}."),
        None => denials.iter().find(|finding| finding.code == code)?.line(),
    };
    let (outcome, next) = if state.is_past_grace && state.history == RunHistory::New {
        (Outcome::Deny, "It was not fixed in time. Submit the job again once it is.")
    } else {
        (Outcome::Hold, "The job waits, and starts by itself once the policy is fixed.")
    };
    Some(Decision::new(outcome, Some(code), &format!("{problem} {next}"), None))
}

fn for_unreadable_workload(state: &LimitState) -> Option<Decision> {
    let message = format!("{}: the Workload's {}.", Code::Undecidable, state.unreadable.as_ref()?);
    Some(Decision::new(refusal_outcome(state), Some(Code::Undecidable), &message, None))
}

fn for_broken_rules(
    state: &LimitState,
    mut denials: Vec<&Finding>,
    shortages: &[Shortage],
    help_urls: &[String],
) -> Option<Decision> {
    let next = if state.held_until.is_some() {
        IN_GRACE_PERIOD
    } else if state.history == RunHistory::New {
        "Fix the job and submit it again."
    } else {
        denials.retain(|finding| applies_after_first_run(finding));
        "It has run before, so it waits for the policy to allow it."
    };
    let first = *denials.first()?;
    let code = first.code;
    let lines: Vec<String> = denials.iter().map(|finding| finding.line()).collect();
    let mut message = format!("{} {next}", lines.join(" "));
    if !help_urls.is_empty() {
        message = format!("{message} Help: {}", joined(help_urls, "and"));
    }
    let figures =
        shortages.iter().find(|shortage| shortage.code == code).map(|s| s.figures.clone());
    Some(Decision::for_finding(refusal_outcome(state), first, &message, figures))
}

/// Returns whether the finding's rule is applied again to a job that has run.
fn applies_after_first_run(finding: &Finding) -> bool {
    let code = finding.code;
    let is_of_cap =
        |scope: &Scope| code == scope.over_quota_code() || code == scope.not_listed_code();
    matches!(
        code,
        Code::DisallowedFlavor | Code::DisallowedGpuModel | Code::DisallowedPriorityClass
    ) || Scope::ALL.iter().any(is_of_cap)
        || finding.rule.as_ref().is_some_and(|rule| rule.reads_flavor)
}

fn for_shortage(state: &LimitState, shortage: &Shortage) -> Decision {
    let Shortage { code, sentence, figures, .. } = shortage;
    let outcome =
        if shortage.outcome == Outcome::Deny { refusal_outcome(state) } else { Outcome::Hold };
    let next = match (outcome, code) {
        _ if state.held_until.is_some() => IN_GRACE_PERIOD,
        (_, Code::Undecidable) => "Ask an administrator to set one.",
        (Outcome::Deny, Code::OverBudget) => {
            "Use fewer GPUs or a shorter run time, or ask for a grant."
        }
        (Outcome::Deny, _) => "Submit it again when there is room.",
        _ => STARTS_BY_ITSELF,
    };
    Decision::new(
        outcome,
        Some(*code),
        &format!("{code}: {sentence} {next}"),
        Some(figures.clone()),
    )
}

/// Returns an ALLOW that notes the shortage, or else the first finding, that did not stop it.
fn allowed(text: &str, shortage: Option<&Shortage>, verdict: &Verdict) -> Decision {
    if let Some(Shortage { code, sentence, figures, .. }) = shortage {
        let message = format!("{text} Note {code}: {sentence}");
        return Decision::new(Outcome::Allow, Some(*code), &message, Some(figures.clone()));
    }
    match verdict.with_action(Action::Waived).chain(&verdict.findings).next() {
        Some(finding) => Decision::for_finding(
            Outcome::Allow,
            finding,
            &format!("{text} Note {}", finding.line()),
            None,
        ),
        None => Decision::new(Outcome::Allow, None, text, None),
    }
}

fn cap_shortage(fit: &CapFit) -> Option<Shortage> {
    let id = &fit.cap.id;
    let cause = match fit.status() {
        FitStatus::Fits => return None,
        FitStatus::Behind => format!("work ahead of this waits for the cap of {id}"),
        _ => format!("{id} has no room for {}", fit.asked.counted()),
    };
    let figures = LimitFigures::of_cap(fit);
    let LimitFigures { used, asked, limit, .. } = &figures;
    // Release 0.1.0 recorded no planned peak, and rejected such work too.
    let waits_for_turn = fit.status() == FitStatus::Behind && fit.planned_peak.is_some();
    let of_pods = if fit.used_by_pods == Gpus::ZERO {
        String::new()
    } else {
        format!(" {HELD_BY_PODS} {} of those in use.", fit.used_by_pods)
    };
    Some(Shortage {
        code: id.scope.over_quota_code(),
        sentence: format!(
            "{cause}: used {used}, asked {asked}, limit {limit} (GPU policy {}).{of_pods}",
            quoted(&id.policy)
        ),
        figures,
        outcome: match fit.cap.on_exhausted {
            OnExhausted::Warn => Outcome::Allow,
            OnExhausted::Deny if !waits_for_turn => Outcome::Deny,
            OnExhausted::Deny | OnExhausted::Hold | OnExhausted::Stop => Outcome::Hold,
        },
    })
}

fn budget_shortage(fit: &BudgetFit, state: &LimitState) -> Option<Shortage> {
    if fit.status == FitStatus::Fits {
        return None;
    }
    let figures = LimitFigures::of_budget(fit);
    let LimitFigures { used, asked, limit, unit, resets_at } = &figures;
    let budget = format!("GPU budget {}", quoted(&fit.budget));
    let resets = resets_at.map(|time| format!(" It resets at {time}.")).unwrap_or_default();
    let amounts = format!("used {used}, asked {asked}, limit {limit} {unit}.{resets}");
    let (code, sentence) = match fit.status {
        _ if let Some(end) = fit.past_end.filter(|_| fit.status != FitStatus::Unpriced) => (
            Code::BudgetExhausted,
            format!("{budget} {PAST_BUDGET_END}, {end}, unless it is extended or deleted."),
        ),
        FitStatus::Behind => {
            (Code::BudgetExhausted, format!("work ahead of this waits for {budget}: {amounts}"))
        }
        FitStatus::Spent => (
            Code::BudgetExhausted,
            format!(
                "{budget} is spent, and stops running work: used {used}, limit {limit} {unit}.{resets}"
            ),
        ),
        FitStatus::Never => (
            Code::OverBudget,
            format!("this would use {asked} {unit} in one period, and all of {budget} is {limit}."),
        ),
        FitStatus::Unpriced => (
            Code::Undecidable,
            format!("{budget} limits cost, and these GPUs have no valid price."),
        ),
        _ => (Code::BudgetExhausted, format!("{budget} has no room for this: {amounts}")),
    };
    let outcome = match (fit.on_exhausted, fit.status) {
        (OnExhausted::Warn, _) => Outcome::Allow,
        (OnExhausted::Hold | OnExhausted::Deny, _) if state.is_replacement => Outcome::Allow,
        (OnExhausted::Deny, _) | (_, FitStatus::Never | FitStatus::Unpriced) => Outcome::Deny,
        _ => Outcome::Hold,
    };
    Some(Shortage { code, sentence, figures, outcome })
}

impl LimitFigures {
    fn of_cap(fit: &CapFit) -> Self {
        let [used, asked, limit] =
            [fit.used, fit.asked, fit.cap.limit].map(|gpus| gpus.to_string());
        Self { used, asked, limit, unit: "GPUs".to_owned(), resets_at: None }
    }

    pub fn of_budget(fit: &BudgetFit) -> Self {
        let [used, asked, limit] =
            [fit.used, fit.asked, fit.limit].map(|amount| fit.measure.show(amount));
        Self { used, asked, limit, unit: fit.unit.clone(), resets_at: fit.resets_at }
    }
}

impl Decision {
    /// Returns whether the two decisions give the same reason. How much of a limit is used changes all
    /// the time, and makes no new reason.
    pub fn has_same_reason(&self, other: &Self) -> bool {
        let reason = |d: &Self| {
            (
                d.outcome,
                d.code,
                d.rule.clone(),
                d.figures.as_ref().map(|f| (f.asked.clone(), f.resets_at)),
            )
        };
        reason(self) == reason(other)
    }

    fn new(
        outcome: Outcome,
        code: Option<Code>,
        message: &str,
        figures: Option<LimitFigures>,
    ) -> Self {
        let mut message = printable(message);
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            message.push('…');
        }
        Self { outcome, code, rule: None, message, figures }
    }

    fn for_finding(
        outcome: Outcome,
        finding: &Finding,
        message: &str,
        figures: Option<LimitFigures>,
    ) -> Self {
        let rule = finding.rule_name().map(str::to_owned);
        Self { rule, ..Self::new(outcome, Some(finding.code), message, figures) }
    }
}
