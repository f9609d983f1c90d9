//! All of the journal's decisions in memory, and the console's view of them.

use serde::Serialize;

use super::export::JournalExport;
use super::summary::DecisionSummary;
use crate::evidence::stored::{Body, Entry};
use crate::evidence::verify::{Summary, Verifier};
use crate::model::time::Time;
use crate::views::filter::{Suggestions, ViewFilter};
use crate::views::job_ref::JobRef;
use crate::views::listing::{self, Listing, PAGE_SIZE, Paged, Unavailable, distinct};

pub struct DecisionLog {
    /// The decisions up to the first damaged entry, oldest first.
    decisions: Vec<DecisionSummary>,
    integrity: Result<Summary, Unavailable>,
}

#[derive(Serialize)]
pub struct DecisionsView<'a> {
    pub suggestions: Suggestions,
    /// Whether the chain verifies.
    pub integrity: &'a Result<Summary, Unavailable>,
    /// The decisions that pass the filter, newest first.
    pub decisions: Result<Paged<DecisionSummary>, Unavailable>,
}

impl DecisionLog {
    /// Verifies the export and collects its decisions in one pass.
    pub fn read(export: JournalExport) -> Self {
        let mut decisions = Vec::new();
        let mut verifier = Verifier::new(export.trusted_keys.clone(), None);
        let read = export.for_each_value(|line, value| {
            verifier.take(line, &value)?;
            if let Ok(entry) = serde_json::from_value::<Entry>(value)
                && let Body::Decision(evidence) = &entry.body
            {
                decisions.push(DecisionSummary::of(&entry, evidence));
            }
            Ok(())
        });
        let verified = read.and_then(|()| Ok(verifier.finish()?));
        Self {
            decisions,
            integrity: verified.map_err(|error| Unavailable::Damaged(error.to_string())),
        }
    }

    /// The latest decisions on a job or a Workload, newest first.
    pub fn of_job(&self, job: &JobRef) -> Listing<DecisionSummary> {
        let owner = format!("{}/{}", job.kind, job.name);
        let own = self.decisions.iter().rev().filter(|summary| {
            summary.namespace == job.namespace
                && (summary.owner == owner || summary.workload == job.name)
        });
        listing::non_empty(
            own.take(PAGE_SIZE).cloned().collect(),
            "The journal has no decision on it.",
        )
    }

    pub fn view(&self, filter: &ViewFilter, now: Time) -> DecisionsView<'_> {
        let search = filter.search.as_deref().unwrap_or_default().trim().to_lowercase();
        let is_wanted = |summary: &&DecisionSummary| {
            let matches_search = summary.id.starts_with(&search)
                || summary.owner.to_lowercase().contains(&search)
                || summary.workload.contains(&search);
            matches_search
                && filter.includes_owner(&summary.namespace, summary.team.as_deref())
                && filter.includes_time(summary.time, now)
        };
        let all = &self.decisions;
        let wanted: Vec<&DecisionSummary> = all.iter().rev().filter(is_wanted).collect();
        let if_empty = format!(
            "None of the {} decisions in the journal fits these filters. A decision made at \
             kubectl apply is in gpugate's log instead.",
            all.len()
        );
        DecisionsView {
            suggestions: Suggestions {
                namespaces: distinct(all.iter().map(|summary| summary.namespace.as_str())),
                teams: distinct(all.iter().filter_map(|summary| summary.team.as_deref())),
                ..Suggestions::default()
            },
            integrity: &self.integrity,
            decisions: listing::non_empty(wanted, &if_empty)
                .map(|found| Paged::new(&found, filter.page)),
        }
    }
}
