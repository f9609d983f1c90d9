//! All of the journal's decisions in memory, and the console's views of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::export::JournalExport;
use super::summary::{DecisionContext, DecisionSummary};
use crate::cluster::client::NamespacedClient;
use crate::evidence::stored::{Body, Entry};
use crate::evidence::verify::{Summary, Verifier};
use crate::journal;
use crate::model::prose::{counted, quoted};
use crate::model::time::Time;
use crate::views::filter::{HiddenBy, Suggestions, ViewFilter};
use crate::views::installation;
use crate::views::job_ref::{JobIdentity, JobRef};
use crate::views::listing::{self, Listing, PAGE_SIZE, Paged, Unavailable, distinct};

/// The fewest characters that are taken for the start of a decision's id.
const MIN_ID_LENGTH: usize = 8;
const AT_APPLY: &str = "A decision made at kubectl apply is in gpugate's log instead.";

#[derive(Clone)]
pub struct DecisionLog {
    /// The decisions up to the first damaged entry, oldest first.
    decisions: Arc<[(DecisionSummary, Arc<DecisionContext>)]>,
    integrity: Result<Arc<Summary>, Unavailable>,
    /// The version of each of the journal's ConfigMaps, just before they were read.
    versions: BTreeMap<String, String>,
}

pub struct DecisionsView {
    pub suggestions: Suggestions,
    /// The decisions that pass the filter, newest first.
    pub decisions: Result<Paged<DecisionSummary>, Unavailable>,
    pub hidden_by: Vec<HiddenBy>,
    /// Whether the search is an id or a job's whole name, and so was made whatever the other filters.
    pub ignores_filters: bool,
}

/// The decisions on a job's name, newest first.
pub struct JobDecisions {
    pub own: Listing<DecisionSummary>,
    /// Those on earlier jobs that had its name.
    pub of_namesakes: Vec<DecisionSummary>,
}

impl DecisionLog {
    /// Reads and verifies the journal, unless none of its ConfigMaps has changed since `earlier` was read.
    pub async fn read(
        cluster: &NamespacedClient,
        earlier: Option<Arc<Self>>,
    ) -> Result<Self, Unavailable> {
        let versions = read_versions(cluster).await?;
        if let Some(earlier) = earlier.filter(|earlier| earlier.versions == versions) {
            return Ok(Self::clone(&earlier));
        }
        let export = JournalExport::from_cluster(cluster).await.map_err(Unavailable::from_error);
        let export = export
            .map_err(|reason| if versions.is_empty() { reason } else { without_head(reason) })?;
        let usage =
            installation::read_journal(cluster, async |it| it.check_usage(cluster).await).await;
        let (mut decisions, mut contexts) = (Vec::new(), BTreeSet::<Arc<DecisionContext>>::new());
        let mut verifier = Verifier::new(export.trusted_keys.clone(), None);
        let read = export.for_each_value(|line, value| {
            verifier.take(line, &value)?;
            if let Ok(entry) = serde_json::from_value::<Entry>(value)
                && let Body::Decision(evidence) = &entry.body
            {
                // Most decisions have the same context as many others, and share it.
                let (summary, context) = DecisionSummary::with_context(&entry, evidence);
                let context = contexts.get(&context).cloned().unwrap_or_else(|| context.into());
                contexts.insert(Arc::clone(&context));
                decisions.push((summary, context));
            }
            Ok(())
        });
        let verified = read.and_then(|()| Ok(verifier.finish()?.into()));
        let integrity = match usage.map_err(Unavailable::from_error) {
            Ok(()) => verified.map_err(|error| Unavailable::Damaged(error.to_string())),
            Err(damage @ Unavailable::Damaged(_)) => Err(damage),
            Err(other) => return Err(other),
        };
        Ok(Self { decisions: decisions.into(), integrity, versions })
    }

    /// Returns whether the journal is intact now. Verifying a large one takes long, so the verdict is that of
    /// this reading, for as long as every part that the journal needs is there and none has been replaced.
    pub async fn integrity(&self, cluster: &NamespacedClient) -> Result<Arc<Summary>, Unavailable> {
        let is_unchanged = installation::read_journal(cluster, async |journal| {
            let (present, mut is_unchanged) = (journal::versions(cluster).await?, true);
            for name in journal.part_names() {
                let missing =
                    || journal::JournalError::Damaged(format!("ConfigMap {name} is missing"));
                let version = present.get(&name).ok_or_else(missing)?;
                is_unchanged &= self.versions.get(&name).is_none_or(|verified| verified == version);
            }
            Ok(is_unchanged)
        });
        match is_unchanged.await.map_err(Unavailable::from_error).map_err(without_head)? {
            true => self.integrity.clone(),
            false => Err(Unavailable::Loading("the parts of the journal that have changed")),
        }
    }

    fn newest_first(&self) -> impl Iterator<Item = &DecisionSummary> {
        self.decisions.iter().rev().map(|(summary, _)| summary)
    }

    /// `identity` is None if the job does not exist.
    pub fn of_job(&self, job: &JobRef, identity: Option<&JobIdentity>) -> JobDecisions {
        let owner = format!("{}/{}", job.kind, job.name);
        let is_of_workload = |it: &DecisionSummary| {
            let mut workloads = identity.iter().flat_map(|identity| &identity.workloads);
            workloads.any(|(name, created)| *name == it.workload && *created <= it.time)
        };
        let has_name = |it: &DecisionSummary| {
            it.owner == owner || (job.kind == "Workload" && it.workload == job.name)
        };
        // Release 0.1.0 recorded no uid, and a Workload's decisions have that of its job.
        let is_own =
            |it: &DecisionSummary| match (identity.map(|identity| &identity.uid), &it.owner_uid) {
                (None, _) => true,
                (Some(Some(uid)), Some(recorded)) if it.owner == owner => uid == recorded,
                _ => is_of_workload(it),
            };
        let found = self
            .newest_first()
            .filter(|it| it.namespace == job.namespace && (has_name(it) || is_of_workload(it)));
        let (own, of_namesakes) = found.take(PAGE_SIZE).cloned().partition(is_own);
        JobDecisions {
            own: listing::non_empty(own, "The journal has no decision on it."),
            of_namesakes,
        }
    }

    /// Finds the one decision whose id starts with `id`.
    pub fn find(&self, id: &str) -> Result<(&DecisionSummary, &DecisionContext), Unavailable> {
        let mut found = self.decisions.iter().filter(|(summary, _)| summary.id.starts_with(id));
        match (found.next(), found.next()) {
            (Some((summary, context)), None) => Ok((summary, context)),
            (Some(_), Some(_)) => {
                Err(Unavailable::Missing(format!("Several decisions start with {}.", quoted(id))))
            }
            (None, _) => Err(Unavailable::Missing(format!(
                "The journal has no decision {}. {AT_APPLY}",
                quoted(id)
            ))),
        }
    }

    pub fn view(&self, filter: &ViewFilter, now: Time) -> DecisionsView {
        let search = filter.search.as_deref().unwrap_or_default().to_lowercase();
        let is_exact = |it: &&DecisionSummary| {
            let of_job = search.strip_prefix(&it.namespace).and_then(|rest| rest.strip_prefix('/'));
            let is_name = |name: &str| {
                it.owner.eq_ignore_ascii_case(name)
                    || it.kind_and_name().1 == name
                    || it.workload == name
            };
            (search.len() >= MIN_ID_LENGTH && it.id.starts_with(&search))
                || of_job.is_some_and(is_name)
        };
        let matching = |filter: &ViewFilter| -> Vec<&DecisionSummary> {
            let is_wanted = |it: &&DecisionSummary| {
                let (kind, name) = it.kind_and_name();
                let is_found = filter.includes_name(&it.namespace, kind, name)
                    || it.id.starts_with(&search)
                    || it.workload.contains(&search);
                is_found
                    && filter.includes_owner(&it.namespace, it.team.as_deref())
                    && filter.includes_time(it.time, now)
            };
            self.newest_first().filter(is_wanted).collect()
        };
        let exact: Vec<&DecisionSummary> = self.newest_first().filter(is_exact).collect();
        let ignores_filters = !exact.is_empty();
        let wanted = if ignores_filters { exact } else { matching(filter) };
        let if_empty = format!(
            "None of the {} in the journal fits. {AT_APPLY}",
            counted(self.decisions.len(), "decision")
        );
        DecisionsView {
            suggestions: Suggestions {
                namespaces: distinct(self.newest_first().map(|summary| summary.namespace.as_str())),
                teams: distinct(self.newest_first().filter_map(|summary| summary.team.as_deref())),
                ..Suggestions::default()
            },
            decisions: listing::non_empty(wanted, &if_empty)
                .map(|found| Paged::new(&found, filter.page)),
            hidden_by: if ignores_filters {
                Vec::new()
            } else {
                filter.hidden_by(|it| matching(it).len())
            },
            ignores_filters,
        }
    }
}

/// A journal that is not found, although it was or has parts, has lost its head.
fn without_head(reason: Unavailable) -> Unavailable {
    match reason {
        Unavailable::Empty(_) => Unavailable::Damaged("the journal's head is missing".to_owned()),
        other => other,
    }
}

async fn read_versions(
    cluster: &NamespacedClient,
) -> Result<BTreeMap<String, String>, Unavailable> {
    journal::versions(cluster)
        .await
        .map_err(|error| Unavailable::from_error(journal::JournalError::Api(error).into()))
}
