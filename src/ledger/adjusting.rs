//! Deciding on new GPUAdjustments: whether each can be applied, and for what amount.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::adjustments::{Adjustment, Adjustments, Correction};
use super::run::UsageRecord;
use super::state::LedgerState;
use super::unknown::UnknownKeys;
use crate::model::calendar::{Window, Zone};
use crate::model::money::Money;
use crate::model::prose::{joined, quoted};
use crate::model::signed_amount::SignedAmount;
use crate::model::time::Time;
use crate::policy::adjustment::{AdjustmentTerms, Change};

/// One GPUAdjustment.
#[derive(Clone, Debug)]
pub struct AdjustmentRequest {
    pub name: String,
    /// Who created it, as the webhook has recorded.
    pub author: Option<String>,
    pub spec: Value,
    /// When its status says that it was applied. If the ledger lacks it all the same, the journal has
    /// been restored from a backup, and it is applied again as of that time.
    pub applied_at: Option<Time>,
}

/// Why an adjustment changes nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// The cause as one word, for a condition.
    pub reason: &'static str,
    pub message: String,
}

pub type AdjustmentOutcome = Result<Arc<Adjustment>, Failure>;

/// The parts of the past that can no longer be corrected.
#[derive(Clone, Debug, Default)]
pub struct ClosedTimes {
    /// The end of the usage that has expired.
    pub expired_until: Option<Time>,
    /// The months that have been archived, with the archive's URL.
    pub archived: Vec<(String, Window)>,
}

/// What to do about a batch of requests.
#[derive(Default)]
pub struct AdjustmentPlan {
    /// By the request's name. A request that is missing here is for the next batch.
    pub outcomes: Vec<(String, AdjustmentOutcome)>,
    /// The adjustments to add to the ledger, in order.
    pub new: Vec<Arc<Adjustment>>,
    /// The flavors on which running work goes on at another price, in order, each with the time
    /// from which it does.
    pub running_prices: Vec<(String, Money, Time)>,
}

/// Some requests, which are tried together in one reading of the usage.
pub struct AdjustmentBatch {
    now: Time,
    expired_until: Time,
    plan: AdjustmentPlan,
    /// The ledger's adjustments, and then the candidates.
    trial: Adjustments,
    candidates: Vec<Candidate>,
    /// By the candidate's name.
    matches: HashMap<String, Matched>,
}

/// A valid request with a new name.
struct Candidate {
    adjustment: Arc<Adjustment>,
    /// Whether the spec gives no end.
    is_open_ended: bool,
}

/// The use that a candidate is about.
struct Matched {
    window: Window,
    amount: SignedAmount,
}

impl AdjustmentBatch {
    /// `requests` are in the order of their creation.
    pub fn new(
        requests: Vec<AdjustmentRequest>,
        ledger: &LedgerState,
        closed: &ClosedTimes,
        now: Time,
    ) -> Self {
        let mut batch = Self {
            now,
            expired_until: closed.expired_until.unwrap_or(Window::ALL.start),
            plan: AdjustmentPlan::default(),
            trial: (*ledger.adjustments).clone(),
            candidates: Vec::new(),
            matches: HashMap::new(),
        };
        for request in requests {
            let name = request.name.clone();
            if let Some(applied) = ledger.adjustments.named(&name) {
                batch.plan.outcomes.push((name, repeated(applied, &request)));
                continue;
            }
            match batch.candidate(request, &closed.archived) {
                Ok(candidate) => {
                    batch.trial.push(Arc::clone(&candidate.adjustment));
                    batch.candidates.push(candidate);
                }
                Err(failure) => batch.plan.outcomes.push((name, Err(failure))),
            }
        }
        batch
    }

    fn candidate(
        &self,
        request: AdjustmentRequest,
        archived: &[(String, Window)],
    ) -> Result<Candidate, Failure> {
        let AdjustmentRequest { name, author, spec, applied_at } = request;
        let archived = if applied_at.is_some() { &[] } else { archived };
        let applied_at = applied_at.unwrap_or(self.now).min(self.now);
        let AdjustmentTerms { reason, change, mut window, amount } =
            AdjustmentTerms::compile(&spec, self.now)
                .map_err(|errors| failure("Malformed", joined(errors, "and")))?;
        let author = author.filter(|author| !author.is_empty()).ok_or_else(|| {
            let message = "gpugate's webhook has not recorded who created it. Run gpugate doctor";
            failure("NoAuthor", message.to_owned())
        })?;
        if window.start != Window::ALL.start {
            self.ensure_retained(window.start)?;
        }
        let is_open_ended = window.end == Time::NEVER;
        if !matches!(change, Change::Charge { .. }) {
            window.end = window.end.min(applied_at);
        } else if let Some((url, months)) =
            archived.iter().find(|(_, it)| it.contains(window.start))
        {
            let message = format!(
                "spec.charge.at lies in a month that {url} has. Date it at {} or later",
                months.end
            );
            return Err(failure("MonthArchived", message));
        }
        let unknown_keys = UnknownKeys::new();
        let adjustment = Adjustment {
            name,
            author,
            reason,
            spec,
            applied_at,
            change,
            window,
            amount,
            unknown_keys,
        };
        Ok(Candidate { adjustment: adjustment.into(), is_open_ended })
    }

    fn ensure_retained(&self, from: Time) -> Result<(), Failure> {
        if from >= self.expired_until {
            return Ok(());
        }
        let expired_until = self.expired_until;
        let message =
            format!("It reaches back to {from}, and usage before {expired_until} has expired");
        Err(failure("NotRetained", message))
    }

    /// Returns the time whose ended use [`Self::add`] has to be given, if there is any.
    pub fn use_needed(&self) -> Option<Window> {
        let corrections =
            self.candidates.iter().map(|it| &it.adjustment).filter(|it| !it.is_charge());
        corrections.map(|adjustment| adjustment.window).reduce(Window::spanning)
    }

    pub fn add(&mut self, record: &UsageRecord) {
        let UsageRecord { account, owner, intervals, .. } = record;
        let (candidates, matches) = (&self.candidates, &mut self.matches);
        self.trial.apply(account, owner, intervals, |Correction { adjustment, before, after }| {
            if candidates.iter().any(|it| Arc::ptr_eq(&it.adjustment, adjustment)) {
                let window = after.window;
                let none = Matched { window, amount: SignedAmount::ZERO };
                let matched = matches.entry(adjustment.name.clone()).or_insert(none);
                matched.window = matched.window.spanning(window);
                matched.amount +=
                    SignedAmount::from(after.amount_in(window)) - before.amount_in(window).into();
            }
        });
    }

    /// Adds the use that has not ended, and decides.
    pub fn finish(mut self, ledger: &LedgerState) -> AdjustmentPlan {
        for record in ledger.open_use(self.now) {
            self.add(&record);
        }
        for candidate in std::mem::take(&mut self.candidates) {
            let outcome = self.decide(&candidate, ledger);
            if let Ok(adjustment) = &outcome {
                self.plan.new.push(Arc::clone(adjustment));
                if let Change::Reprice { flavor, price } = &adjustment.change
                    && candidate.is_open_ended
                {
                    self.plan.running_prices.push((flavor.clone(), *price, adjustment.applied_at));
                }
            }
            // The later candidates were tried on top of this one, so they have to be tried again.
            let name = candidate.adjustment.name.clone();
            let spoils_the_rest = outcome.is_err() && self.matches.contains_key(&name);
            self.plan.outcomes.push((name, outcome));
            if spoils_the_rest {
                break;
            }
        }
        self.plan
    }

    fn decide(&self, candidate: &Candidate, ledger: &LedgerState) -> AdjustmentOutcome {
        let mut adjustment = (*candidate.adjustment).clone();
        let matched = self.matches.get(&adjustment.name);
        match (&adjustment.change, matched) {
            (Change::Charge { .. }, _) => {}
            (Change::Refund { workload, .. }, Some(matched)) => {
                self.ensure_retained(matched.window.start)?;
                if matched.amount == SignedAmount::ZERO {
                    let message =
                        format!("All of that use by {workload} has been refunded already");
                    return Err(failure("AlreadyRefunded", message));
                }
                adjustment.window.start = adjustment.window.start.max(matched.window.start);
            }
            (Change::Reprice { .. }, Some(_)) => {}
            // A run that has been allowed has a price before it has any use.
            (Change::Reprice { flavor, .. }, None)
                if candidate.is_open_ended
                    && ledger
                        .runs()
                        .flat_map(|run| &run.allocations)
                        .any(|it| it.flavor == *flavor) => {}
            (Change::Reprice { flavor, .. }, None) => {
                return Err(self.no_use(
                    &format!("of flavor {}", quoted(flavor)),
                    "flavor",
                    &adjustment,
                ));
            }
            (Change::Refund { namespace, workload, .. }, None) => {
                let whose = format!("by {} in namespace {namespace}", quoted(workload));
                return Err(self.no_use(&whose, "workload", &adjustment));
            }
        }
        adjustment.amount = matched.map_or(adjustment.amount, |matched| matched.amount);
        Ok(adjustment.into())
    }

    /// `by` is the grouping under which `usage` shows the names that would match.
    fn no_use(&self, whose: &str, by: &str, adjustment: &Adjustment) -> Failure {
        let Window { start, end } = adjustment.window;
        let start = start.max(self.expired_until);
        let (since, from) = match start {
            Time(i64::MIN) => (String::new(), String::new()),
            _ => (format!(" from {start}"), format!(" --from {}", Zone::UTC.date(start))),
        };
        let message = format!(
            "No use {whose} is recorded{since} up to {end}. `gpugate usage --by {by}{from}` lists what is"
        );
        failure("NoUse", message)
    }
}

/// Answers a request whose name has been applied before.
fn repeated(applied: &Arc<Adjustment>, request: &AdjustmentRequest) -> AdjustmentOutcome {
    if applied.spec == request.spec {
        return Ok(Arc::clone(applied));
    }
    let message = format!(
        "{} applied another adjustment of this name at {}. Give this one a new name",
        quoted(&applied.author),
        applied.applied_at
    );
    Err(failure("NameUsed", message))
}

fn failure(reason: &'static str, message: String) -> Failure {
    Failure { reason, message }
}
