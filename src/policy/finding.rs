//! The findings and the verdict that the engine returns, and the text that users see for them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::{self, Write};

use serde::de::value::StrDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::grouping::grouped;
use crate::model::facts::MissingFact;
use crate::model::path::FieldPath;
use crate::model::prose::{counted, joined, printable, quoted};

/// The prefix of a finding's `policy` when the finding comes from a budget.
pub const BUDGET_PREFIX: &str = "gpubudget/";

/// The prefix of a skipped rule's name when that is a house rule.
pub const HOUSE_RULE_PREFIX: &str = "validations.";
/// The rule that is reported as skipped when a policy's namespace selector cannot be tested.
pub const SELECTOR_RULE: &str = "match.namespaceSelector";
/// What a skipped rule needs when no user is known.
pub const NEEDS_USER: &str = "the submitter's identity";
/// What all the rules need that an allowance does not have.
pub const NEEDS_DRY_RUN: &str = "the right to apply the object, for a dry run";

/// The kind of a finding. These names are API: scripts and dashboards match on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    MissingRequiredLabel,
    InvalidLabelValue,
    LabelMismatch,
    MissingTeamLabel,
    DisallowedImageRegistry,
    MissingImageDigest,
    InvalidImage,
    DisallowedFlavor,
    DisallowedGpuModel,
    MissingQueue,
    UnknownQueue,
    QueueNotGated,
    NotQueueable,
    OverWorkloadGpus,
    OverRunTime,
    OverGpuHours,
    OverBudget,
    OverNamespaceQuota,
    OverTeamQuota,
    OverUserQuota,
    NamespaceNotInQuotaMap,
    TeamNotInQuotaMap,
    UserNotInQuotaMap,
    BudgetExhausted,
    BudgetThreshold,
    MalformedPolicy,
    Undecidable,
    ShortenedGracePeriod,
    DisallowedPriorityClass,
    QueueTooSmall,
    NoMatchingFlavor,
    IdleReservation,
    IneffectiveEdit,
    IgnoredSetting,
    FailedValidation,
}

impl Code {
    /// Returns the code with this name. A newer version may have stored one that this does not know.
    pub fn named(name: &str) -> Option<Self> {
        Self::deserialize(StrDeserializer::<de::value::Error>::new(name)).ok()
    }

    /// Returns the code as a table shows it, followed by the house rule if it comes from one.
    pub fn with_rule(self, rule: Option<&str>) -> String {
        rule.map_or_else(|| self.to_string(), |rule| format!("{self}/{rule}"))
    }

    /// Deserialises an optional code, and takes an unknown one for none.
    pub fn deserialize_if_known<'de, D: Deserializer<'de>>(
        input: D,
    ) -> Result<Option<Self>, D::Error> {
        Ok(Option::<String>::deserialize(input)?.as_deref().and_then(Self::named))
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    Deny,
    Warn,
    Audit,
    Waived,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub code: Code,
    pub action: Action,
    pub policy: String,
    #[serde(serialize_with = "serialize_dotted")]
    pub field: FieldPath,
    /// A sentence that starts with the field.
    pub message: String,
    pub fix: String,
    /// The GPUPolicyException that waives the finding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
    /// The house rule that is broken, or cannot be evaluated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<HouseRuleRef>,
}

/// In JSON this is the rule's name.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct HouseRuleRef {
    pub name: String,
    #[serde(skip)]
    pub reads_flavor: bool,
}

fn serialize_dotted<S: Serializer>(field: &FieldPath, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(field)
}

impl Finding {
    /// Returns the finding on one line, as an admission warning must be.
    pub fn line(&self) -> String {
        let Self { code, message, fix, .. } = self;
        printable(&format!("{code}: {message} {fix} (GPU {})", self.authority()))
    }

    /// Reads what [`Self::line`] writes. The fix is taken to begin at the second sentence.
    pub fn from_line(line: &str, action: Action, field: FieldPath) -> Option<Self> {
        let (code, rest) = line.split_once(": ")?;
        let (text, authority) = rest.strip_suffix("\")")?.rsplit_once(" (GPU ")?;
        let policy = match authority.split_once(" \"")? {
            ("budget", name) => format!("{BUDGET_PREFIX}{name}"),
            (_, name) => name.to_owned(),
        };
        let (message, fix) = text.split_at(text.find(". ").map_or(text.len(), |stop| stop + 1));
        let (code, message, fix) = (Code::named(code)?, message.to_owned(), fix.trim().to_owned());
        Some(Self { code, action, policy, field, message, fix, exception: None, rule: None })
    }

    pub fn rule_name(&self) -> Option<&str> {
        self.rule.as_ref().map(|rule| rule.name.as_str())
    }

    /// Returns where the finding comes from, such as `policy "default"` or `budget "vision"`.
    pub fn authority(&self) -> String {
        match self.policy.strip_prefix(BUDGET_PREFIX) {
            Some(budget) => format!("budget {}", quoted(budget)),
            None => format!("policy {}", quoted(&self.policy)),
        }
    }

    /// Returns the message and the fix, with a long field path on a line of its own.
    pub fn lines(&self) -> Vec<String> {
        let field = self.field.to_string();
        let message = match self.message.strip_prefix(&field) {
            Some(rest) if field.len() > 36 => vec![&field, rest.trim_start()],
            _ => vec![&*self.message],
        };
        message.into_iter().chain([&*self.fix]).map(printable).collect()
    }
}

/// A rule that was not applied, because a fact is missing.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Skipped {
    pub policy: String,
    pub rule: Cow<'static, str>,
    pub needs: String,
}

impl Skipped {
    pub fn is_house_rule(&self) -> bool {
        self.rule.starts_with(HOUSE_RULE_PREFIX)
    }

    pub fn is_whole_policy(&self) -> bool {
        self.rule == SELECTOR_RULE
    }
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// The policies that applied.
    pub policies: Vec<String>,
    pub team: Option<String>,
    pub findings: Vec<Finding>,
    pub skipped: Vec<Skipped>,
    /// Facts that would make the answer more complete.
    pub missing_facts: Vec<MissingFact>,
    /// The help pages of the policies that refuse.
    pub help: Vec<String>,
}

impl Verdict {
    /// Adds a policy's finding. `help_url` is the policy's, and is shown if the finding refuses.
    pub fn add(&mut self, finding: Finding, help_url: Option<&String>) {
        if let Some(url) = help_url
            && finding.action == Action::Deny
            && !self.help.contains(url)
        {
            self.help.push(url.clone());
        }
        self.findings.push(finding);
    }

    /// Drops each warning that only repeats another policy's refusal.
    pub fn drop_repeated_warnings(&mut self) {
        let denied: HashSet<String> =
            self.with_action(Action::Deny).map(|f| f.message.clone()).collect();
        self.findings.retain(|f| f.action != Action::Warn || !denied.contains(&f.message));
    }

    pub fn with_action(&self, action: Action) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |finding| finding.action == action)
    }

    /// Returns the names of the exceptions that were used, each once.
    pub fn exceptions(&self) -> Vec<&str> {
        let mut names: Vec<&str> =
            self.findings.iter().filter_map(|f| f.exception.as_deref()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Returns the names of the house rules that have a finding, each once.
    pub fn house_rules(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.findings.iter().filter_map(Finding::rule_name).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn is_allowed(&self) -> bool {
        self.with_action(Action::Deny).next().is_none()
    }

    /// Returns the refusal message, with each reason and its fix. `subject` names the object, as in
    /// "Job ml/train".
    pub fn refusal(&self, subject: &str, decision: &str) -> String {
        /// This many reasons are more than anyone reads, and still fit an Event or a terminal.
        const MAX_REASONS: usize = 25;
        let mut policies: Vec<String> =
            self.with_action(Action::Deny).map(Finding::authority).collect();
        policies.dedup();
        // A problem that several policies find is listed once, because one change fixes it.
        let denials = grouped(self.with_action(Action::Deny).map(|f| ((&f.message, &f.fix), f)));
        let mut text = format!(
            "{} breaks GPU {} in {}:",
            printable(subject),
            joined(&policies, "and"),
            counted(denials.len(), "way")
        );
        for (number, (_, duplicates)) in (1..).zip(denials.iter().take(MAX_REASONS)) {
            let Some(finding) = duplicates.first() else { continue };
            let _ =
                write!(text, "\n  {number}. {}: {}", finding.code, finding.lines().join("\n     "));
            if duplicates.len() < policies.len() {
                let _ =
                    write!(text, " ({})", joined(duplicates.iter().map(|f| f.authority()), "and"));
            }
        }
        if denials.len() > MAX_REASONS {
            let _ = write!(text, "\n  … and {} more.", denials.len() - MAX_REASONS);
        }
        match self.help.as_slice() {
            [] => format!("{text}\n  (decision {decision})"),
            help => format!("{text}\n  Help: {} (decision {decision})", printable(&help.join(" "))),
        }
    }
}
