//! What a cap or a spent budget means for an update of a Deployment.

use super::Limits;
use super::fit::FitRequest;
use super::limit::FitStatus;
use crate::model::path::FieldPath;
use crate::model::prose::{counted, quoted};
use crate::policy::budget::spec::OnExhausted;
use crate::policy::caps::CapResolver;
use crate::policy::demand::Demand;
use crate::policy::engine::{self, Submission};
use crate::policy::finding::{Action, BUDGET_PREFIX, Code, Finding};
use crate::policy::snapshot::Snapshot;

/// An update of a queued Deployment with GPUs.
pub struct Rollout<'a> {
    snapshot: &'a Snapshot,
    replicas: u64,
    /// What one new pod asks for, and what one old pod did.
    new: Demand,
    old: Demand,
    submission: Submission<'a>,
}

impl<'a> Rollout<'a> {
    pub fn of(snapshot: &'a Snapshot, submission: &Submission<'a>) -> Option<Self> {
        let (new, old) = (submission.workload, submission.old?);
        let applies = new.kind == "Deployment"
            && new.is_accelerated()
            && new.queue().is_some()
            && new.groups > 0
            && !submission.is_exempt(snapshot);
        applies.then(|| Self {
            snapshot,
            replicas: new.groups,
            new: engine::demand(snapshot, submission),
            old: engine::demand(snapshot, &Submission { workload: old, ..*submission }),
            submission: *submission,
        })
    }

    pub fn is_scale_up(&self) -> bool {
        self.submission.old.is_some_and(|old| self.replicas > old.groups)
    }

    /// Returns the refusal of a scale-up under a spent budget, for a Deployment that is rolling out.
    /// Its surge has been let in as a replacement, and would stay on as growth.
    pub fn scale_up_refusal(&self) -> Option<Finding> {
        let budget = self.spent_budget()?;
        let text = format!(
            "is raised during a rollout, and budget {} has no room for more pods.",
            quoted(&budget)
        );
        let policy = format!("{BUDGET_PREFIX}{budget}");
        let fix =
            "Raise it once the rollout has ended. If that is stuck, `gpugate why` has the fix.";
        let finding =
            warning(Code::BudgetExhausted, policy, "spec.replicas", &text, fix.to_owned());
        Some(Finding { action: Action::Deny, ..finding })
    }

    /// Returns a warning for each cap that the Deployment's own pods leave no room in for one more.
    /// It applies to a Deployment that stops no old pod until a new one is ready.
    pub fn cap_warnings(&self) -> Vec<Finding> {
        let held = self.old.gpus().times(self.replicas).unwrap_or_default();
        let mut warnings = Vec::new();
        for cap in
            CapResolver::of(self.snapshot).caps_for(self.snapshot, &self.new.account.consumer)
        {
            if cap.on_exhausted == OnExhausted::Warn || held + self.new.gpus() <= cap.limit {
                continue;
            }
            let fitting = cap.limit.units() / self.new.gpus().units().max(1);
            let scale = if (1..self.replicas).contains(&fitting) {
                format!("Scale it to {}. ", counted(fitting as usize, "replica"))
            } else {
                String::new()
            };
            let text = format!(
                "stops no old pod until a new one is ready, but {} may have only {}, and its pods \
                 ask for {held} already. It cannot roll out.",
                cap.id,
                cap.limit.counted()
            );
            let fix = format!("{scale}Set rollingUpdate to maxSurge: 0 and maxUnavailable: 1.");
            let code = cap.id.scope.over_quota_code();
            warnings.push(warning(code, cap.id.policy, "spec.strategy", &text, fix));
        }
        warnings
    }

    /// Returns the name of a budget that has no room for one more pod, and lets only replacements in.
    pub fn spent_budget(&self) -> Option<String> {
        let now = self.submission.now;
        let limits = Limits::from_published(self.snapshot, &self.new.account, now);
        let request = FitRequest { demand: &self.new, caps: &[], running_on: &[], start: now };
        let mut budgets = limits.fit(request).budgets.into_iter();
        let spent = budgets.find(|fit| {
            fit.status == FitStatus::Short
                && matches!(fit.on_exhausted, OnExhausted::Hold | OnExhausted::Deny)
        });
        Some(spent?.budget)
    }

    /// Returns a warning if the rollout would end at more than the `running` pods use now.
    pub fn budget_warning(&self, budget: &str, running: u64) -> Option<Finding> {
        let had = self.old.estimate.lowest_rate().times(running.min(self.replicas));
        let fits = |replicas: &u64| self.new.estimate.lowest_rate().times(*replicas).is_within(had);
        if running == 0 || fits(&self.replicas) {
            return None;
        }
        let text = format!(
            "cannot roll out without growing past the {} that it runs, and budget {} has no room for that.",
            counted(running as usize, "replica"),
            quoted(budget)
        );
        let fix = match (1..=running).rfind(fits) {
            Some(replicas) => format!("Scale it back to {replicas}, and it will roll."),
            None => "Keep the GPUs and the flavor that it has, or ask for a grant.".to_owned(),
        };
        Some(warning(Code::BudgetExhausted, format!("{BUDGET_PREFIX}{budget}"), "spec", &text, fix))
    }
}

fn warning(code: Code, policy: String, field: &str, text: &str, fix: String) -> Finding {
    let field = FieldPath::of(field);
    let message = format!("{field} {text}");
    Finding { code, action: Action::Warn, policy, field, message, fix, exception: None, rule: None }
}
