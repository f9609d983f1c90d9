//! What is in the cluster already and breaks policy.

mod inventory;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use serde::Serialize;
use serde_json::Number;

pub use self::inventory::ListProgress;
use self::inventory::{AuditTarget, Inventory};
use crate::api::POLICIES;
use crate::cluster::client::{ApiError, NamespacedClient};
use crate::cluster::now;
use crate::cluster::reader::ClusterReader;
use crate::manifest::{Document, ManifestError, load};
use crate::model::gpus::Gpus;
use crate::policy::engine;
use crate::policy::finding::{Action, Code, Finding, Skipped, Verdict};
use crate::views::pod_use::HeldByPods;

/// Which workloads to audit.
pub struct AuditScope<'a> {
    pub namespace: Option<&'a str>,
    pub team: Option<&'a str>,
    /// The namespaces to leave out, unless `namespace` names one.
    pub excluded: Vec<&'a str>,
}

/// The JSON form is the output of `audit -o json`, and must stay stable.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditReport {
    /// Whether every object could be listed and read.
    pub complete: bool,
    /// How many objects were listed.
    #[serde(skip)]
    pub objects: usize,
    /// How many top-level workloads a policy applies to.
    pub judged: usize,
    /// The workloads with a finding or a skipped rule, sorted by team. Those with no team come last.
    pub results: Vec<AuditResult>,
    /// The totals for each rule that is broken. Waived findings do not count.
    pub summary: Vec<RuleTotal>,
    /// The lingering and unqueued pods. None if the journal could not be read, or does not have them.
    pub held_by_pods: Option<Vec<HeldByPods>>,
    pub not_allowed: Vec<String>,
    /// The objects that could not be read, each with the cause.
    pub unreadable: Vec<String>,
}

#[derive(Serialize)]
pub struct AuditResult {
    pub team: Option<String>,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub gpus: Number,
    pub findings: Vec<Finding>,
    pub skipped: Vec<Skipped>,
}

#[derive(Serialize)]
pub struct RuleTotal {
    pub code: Code,
    /// The house rule, if the findings come from one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    pub workloads: usize,
    pub gpus: Number,
}

impl AuditResult {
    /// The codes of its findings that no exception waives, each with its house rule.
    fn broken_rules(&self) -> BTreeSet<(Code, Option<String>)> {
        let unwaived = self.findings.iter().filter(|finding| finding.action != Action::Waived);
        unwaived.map(|finding| (finding.code, finding.rule_name().map(str::to_owned))).collect()
    }
}

impl AuditScope<'_> {
    fn includes(&self, namespace: &str, team: Option<&str>) -> bool {
        self.namespace.is_none_or(|wanted| wanted == namespace)
            && self.includes_namespace(namespace)
            && (self.team.is_none() || self.team == team)
    }

    fn includes_namespace(&self, namespace: &str) -> bool {
        self.namespace.is_some() || !self.excluded.contains(&namespace)
    }
}

/// Reads the cluster's rules and facts, and replaces those that `trial` has with the same name.
pub async fn read_rules(
    reader: &mut ClusterReader,
    scope: &AuditScope<'_>,
    trial: &[Document],
    errors: &mut Vec<ManifestError>,
) -> Result<(), ApiError> {
    reader.read_rules(scope.namespace).await?;
    load::add_rules(&mut reader.snapshot, trial, errors);
    load::add_facts(&mut reader.snapshot, trial, scope.namespace.unwrap_or("default"), errors);
    Ok(())
}

impl AuditReport {
    /// Judges the cluster's workloads by the rules that [`read_rules`] gave the reader.
    pub async fn read(
        cluster: &NamespacedClient,
        mut reader: ClusterReader,
        scope: &AuditScope<'_>,
        on_page: &dyn Fn(ListProgress),
    ) -> anyhow::Result<Self> {
        if reader.snapshot.policies().is_empty() {
            let cause = if reader.forbidden.iter().any(|what| what == POLICIES.plural) {
                "you are not allowed to list gpuadmissionpolicies"
            } else {
                "the cluster has no GPUAdmissionPolicy"
            };
            bail!("{cause}; name a file that has one with --policy");
        }
        let inventory = Inventory::read(&mut reader, scope.namespace, on_page).await?;
        let mut judged = 0;
        let mut results = Vec::new();
        let mut gpus_by_rule = BTreeMap::<_, Vec<Gpus>>::new();
        for target in inventory.targets() {
            if !scope.includes_namespace(&target.workload.namespace) {
                continue;
            }
            let mut verdict = judge(&mut reader, &target).await?;
            if verdict.policies.is_empty()
                || (scope.team.is_some() && scope.team != verdict.team.as_deref())
            {
                continue;
            }
            judged += 1;
            if verdict.findings.is_empty() && verdict.skipped.is_empty() {
                continue;
            }
            for finding in verdict.findings.iter_mut().filter(|it| it.code == Code::MissingQueue) {
                if target.kind == "Pod" {
                    finding.fix +=
                        " A pod's queue cannot change, so delete it and create it again.";
                }
            }
            let result = AuditResult {
                team: verdict.team,
                namespace: target.workload.namespace,
                kind: target.kind,
                name: target.name,
                gpus: target.gpus.number(),
                findings: verdict.findings,
                skipped: verdict.skipped,
            };
            for rule in result.broken_rules() {
                gpus_by_rule.entry(rule).or_default().push(target.gpus);
            }
            results.push(result);
        }
        results.sort_by_cached_key(|AuditResult { team, namespace, kind, name, .. }| {
            (team.is_none(), team.clone(), namespace.clone(), kind.clone(), name.clone())
        });
        let summary = gpus_by_rule.into_iter().map(|((code, rule), gpus)| RuleTotal {
            code,
            rule,
            workloads: gpus.len(),
            gpus: gpus.into_iter().sum::<Gpus>().number(),
        });
        let held_by_pods = HeldByPods::read(cluster, &reader.snapshot.settings, now()).await;
        let mut held_by_pods = held_by_pods.ok().flatten();
        if let Some(all) = &mut held_by_pods {
            all.retain(|held| scope.includes(&held.job.namespace, held.team.as_deref()));
        }
        Ok(Self {
            held_by_pods,
            complete: reader.forbidden.is_empty() && inventory.unreadable.is_empty(),
            objects: inventory.object_count,
            judged,
            results,
            summary: summary.collect(),
            not_allowed: reader.forbidden,
            unreadable: inventory.unreadable,
        })
    }

    /// How many workloads break at least one rule.
    pub fn in_breach(&self) -> usize {
        self.results.iter().filter(|result| !result.broken_rules().is_empty()).count()
    }
}

/// Evaluates the target, and does so again each time that a fact which it needs has been read.
async fn judge(reader: &mut ClusterReader, target: &AuditTarget) -> Result<Verdict, ApiError> {
    loop {
        let verdict =
            engine::audit(&reader.snapshot, &target.workload, target.has_no_kueue_workload, now());
        if !reader.read_missing(verdict.missing_facts.clone()).await? {
            return Ok(verdict);
        }
    }
}
