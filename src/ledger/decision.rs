//! ALLOW, HOLD or DENY, from inputs that the journal keeps, so that anyone can decide again.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::budget::pressure::{Fit, Pressure};
use super::note::Figures;
use crate::model::facts::Namespace;
use crate::model::gpus::Gpus;
use crate::model::prose::{joined, printable, quoted};
use crate::model::workload::Workload;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::caps::{Cap, CapId, Scope};
use crate::policy::finding::{Action, Code, Finding, Verdict};
use crate::policy::route::Offer;

/// Kubernetes cuts an Event's message at 1,024 bytes, and the decision's id must follow.
const MOST_MESSAGE: usize = 950;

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    #[serde(rename = "decision")]
    pub outcome: Outcome,
    /// On an ALLOW, what it was let past.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    pub message: String,
    #[serde(flatten)]
    pub figures: Option<Figures>,
}

/// Everything that a decision rests on, but for the policies' own text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inputs {
    pub workload: Workload,
    pub offers: Vec<Offer>,
    pub namespace: Option<Namespace>,
    /// The specs of the exceptions that were for it, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub exceptions: BTreeMap<String, Value>,
    /// The model labels that the settings add.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub model_labels: Vec<String>,
    #[serde(flatten)]
    pub situation: Situation,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Situation {
    pub standing: Standing,
    /// What is wrong with the policy that the AdmissionCheck names, or with a budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check_fault: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_past_grace: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub loads: Vec<Load>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<Pressure>,
    /// Whether it takes the place of a running service's pod or group, and so is no new spending.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_replacement: bool,
    /// The GPUs in use by its namespace, team and submitter. They stand in for the load on a cap
    /// that did not exist then, when another policy is tried.
    pub in_use: [Gpus; 3],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Standing {
    #[default]
    New,
    /// It was preempted, resized or replaced. Rules that it passed once are not applied again.
    HasRun,
    /// Its pods are running now, so any answer but ALLOW would stop them.
    Running,
    /// Its pods are running, and a budget that says `Stop` is spent.
    Overdrawn,
}

/// How full one cap was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    #[serde(flatten)]
    pub cap: CapId,
    /// Running, or just let through.
    pub used: Gpus,
    pub limit: Gpus,
    /// Whether work ahead of this one waits for the same cap.
    pub is_blocked: bool,
}

/// A limit that has no room for the Workload now.
struct Shortage {
    code: Code,
    sentence: String,
    figures: Figures,
    /// None for a limit that only warns.
    outcome: Option<Outcome>,
}

/// `verdict` is the rules' answer for a workload that asks for `gpus` and counts against `caps`.
pub fn decide(situation: &Situation, verdict: &Verdict, gpus: Gpus, caps: &[Cap]) -> Decision {
    let of_caps = caps.iter().filter_map(|cap| over_cap(situation, cap, gpus));
    let of_budgets = situation.budgets.iter().filter_map(|budget| over_budget(situation, budget));
    // Budgets first: their wait is the longer one, and has a date.
    let shortages: Vec<Shortage> = of_budgets.chain(of_caps).collect();
    let with =
        |wanted: Option<Outcome>| shortages.iter().find(|shortage| shortage.outcome == wanted);
    let binding = with(Some(Outcome::Deny)).or(with(Some(Outcome::Hold)));
    let is_new = situation.standing == Standing::New;
    let refuse = if is_new { Outcome::Deny } else { Outcome::Hold };

    if situation.standing == Standing::Running {
        return allow("Allowed, because its pods are running already.", binding, verdict);
    }
    let denials =
        || verdict.with_action(Action::Deny).filter(|_| situation.standing != Standing::Overdrawn);
    let malformed =
        denials().find(|finding| finding.code == Code::MalformedPolicy).map(Finding::line);
    let fault =
        situation.check_fault.as_ref().map(|fault| format!("{}: {fault}.", Code::MalformedPolicy));
    if let Some(fault) = fault.or(malformed) {
        let (outcome, next) = match situation.is_past_grace && is_new {
            true => (Outcome::Deny, "It was not mended in time; submit the job again once it is."),
            false => {
                (Outcome::Hold, "The job waits, and starts by itself once the policy is mended.")
            }
        };
        return Decision::new(
            outcome,
            Some(Code::MalformedPolicy),
            format!("{fault} {next}"),
            None,
        );
    }
    if let Some(cause) = &situation.unreadable {
        return Decision::new(
            refuse,
            Some(Code::Undecidable),
            format!("{}: the Workload's {cause}.", Code::Undecidable),
            None,
        );
    }
    let broken: Vec<&Finding> =
        denials().filter(|finding| is_new || still_binds(finding.code)).collect();
    if let Some(first) = broken.first() {
        let next = if is_new {
            "Mend the job and submit it again."
        } else {
            "It has run before, so it waits for the policy to allow it."
        };
        let lines: Vec<String> = broken.iter().map(|finding| finding.line()).collect();
        let figures = shortages
            .iter()
            .find(|shortage| shortage.code == first.code)
            .map(|s| s.figures.clone());
        let help = if verdict.help.is_empty() {
            String::new()
        } else {
            format!(" Help: {}", joined(&verdict.help, "and"))
        };
        return Decision::new(
            refuse,
            Some(first.code),
            format!("{} {next}{help}", lines.join(" ")),
            figures,
        );
    }
    match binding {
        Some(Shortage { code, sentence, figures, outcome }) => {
            let (outcome, next) = match outcome {
                Some(Outcome::Deny) if is_new && *code == Code::OverBudget => {
                    (Outcome::Deny, "Use fewer GPUs or a shorter run time, or ask for a grant.")
                }
                _ if *code == Code::Undecidable => (refuse, "Ask an administrator to set one."),
                Some(Outcome::Deny) if is_new => {
                    (Outcome::Deny, "Submit it again when there is room.")
                }
                _ => (Outcome::Hold, "It starts by itself when there is room."),
            };
            Decision::new(
                outcome,
                Some(*code),
                format!("{code}: {sentence} {next}"),
                Some(figures.clone()),
            )
        }
        None => allow("Allowed.", with(None), verdict),
    }
}

/// The caps and budgets that a held Workload keeps others off, so that a large job is not starved
/// by small ones. One that can never fit must not stop the line.
pub fn blocks<'a>(
    situation: &'a Situation,
    decision: &Decision,
    gpus: Gpus,
    caps: &'a [Cap],
) -> (Vec<&'a CapId>, Vec<&'a String>) {
    let is_hopeless = |budget: &Pressure| {
        budget.on_exhausted != OnExhausted::Warn && !budget.keeps_place() && budget.fit != Fit::Fits
    };
    let waits = decision.outcome == Outcome::Hold
        && decision.figures.is_some()
        && caps.iter().all(|cap| !cap.binds || gpus <= cap.limit)
        && !situation.budgets.iter().any(is_hopeless);
    let caps =
        caps.iter().filter(|cap| waits && cap.binds && over_cap(situation, cap, gpus).is_some());
    let budgets = situation.budgets.iter().filter(|budget| waits && budget.keeps_place());
    (caps.map(|cap| &cap.id).collect(), budgets.map(|pressure| &pressure.budget).collect())
}

fn over_budget(situation: &Situation, pressure: &Pressure) -> Option<Shortage> {
    let (code, sentence) = pressure.complaint()?;
    let outcome = match (pressure.on_exhausted, pressure.fit) {
        (OnExhausted::Warn, _) => None,
        (OnExhausted::Hold | OnExhausted::Deny, _) if situation.is_replacement => None,
        (OnExhausted::Deny, _) | (_, Fit::Never | Fit::Unpriced) => Some(Outcome::Deny),
        _ => Some(Outcome::Hold),
    };
    Some(Shortage { code, sentence, figures: pressure.figures.clone(), outcome })
}

fn still_binds(code: Code) -> bool {
    let is_cap = |scope: &Scope| code == scope.over() || code == scope.not_listed();
    matches!(code, Code::DisallowedFlavor | Code::DisallowedGpuModel)
        || Scope::ALL.iter().any(is_cap)
}

fn over_cap(situation: &Situation, cap: &Cap, asked: Gpus) -> Option<Shortage> {
    let load = situation
        .loads
        .iter()
        .find(|load| (&load.cap.policy, load.cap.scope) == (&cap.id.policy, cap.id.scope));
    let in_use = Scope::ALL.iter().zip(situation.in_use).find(|(scope, _)| **scope == cap.id.scope);
    let used = load.map(|load| load.used).or(in_use.map(|(_, gpus)| gpus)).unwrap_or_default();
    let (pool, limit) = (load.map_or(&cap.id, |load| &load.cap), cap.limit);
    let cause = match used + asked > limit {
        _ if asked == Gpus::ZERO => return None,
        true => format!("{pool} has no room for {}", asked.counted()),
        // Under a policy on trial with a higher cap, the work ahead may not have had to wait.
        false if load.is_some_and(|load| load.is_blocked && limit <= load.limit) => {
            format!("work ahead of this waits for the cap of {pool}")
        }
        false => return None,
    };
    let [used, asked, limit] = [used, asked, limit].map(|gpus| gpus.to_string());
    Some(Shortage {
        code: cap.id.scope.over(),
        sentence: format!(
            "{cause}: used {used}, asked {asked}, limit {limit} (GPU policy {}).",
            quoted(&cap.id.policy)
        ),
        figures: Figures { used, asked, limit, unit: "GPUs".to_owned(), resets_at: None },
        outcome: cap.binds.then_some(if cap.holds { Outcome::Hold } else { Outcome::Deny }),
    })
}

/// An ALLOW that reports the first thing that it was let past.
fn allow(text: &str, past: Option<&Shortage>, verdict: &Verdict) -> Decision {
    let (code, note) =
        match (past, verdict.with_action(Action::Waived).chain(&verdict.findings).next()) {
            (Some(shortage), _) => {
                (Some(shortage.code), format!(" Note {}: {}", shortage.code, shortage.sentence))
            }
            (None, Some(finding)) => (Some(finding.code), format!(" Note {}", finding.line())),
            (None, None) => (None, String::new()),
        };
    Decision::new(
        Outcome::Allow,
        code,
        format!("{text}{note}"),
        past.map(|shortage| shortage.figures.clone()),
    )
}

impl Decision {
    /// Whether it gives the same reason. Use rises and falls all the time, and is no news.
    pub fn is_like(&self, other: &Self) -> bool {
        let stable = |d: &Self| {
            (d.outcome, d.code, d.figures.as_ref().map(|f| (f.asked.clone(), f.resets_at)))
        };
        stable(self) == stable(other)
    }

    fn new(
        outcome: Outcome,
        code: Option<Code>,
        message: String,
        figures: Option<Figures>,
    ) -> Self {
        let mut message = printable(&message);
        if message.len() > MOST_MESSAGE {
            message.truncate(message.floor_char_boundary(MOST_MESSAGE));
            message.push('…');
        }
        Self { outcome, code, message, figures }
    }
}
