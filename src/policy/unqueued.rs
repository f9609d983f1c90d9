//! Who pays for a pod that never passed the AdmissionCheck, and for which flavor.

use std::cmp::Reverse;

use super::assess::assess;
use super::finding::{Action, Code};
use super::snapshot::Snapshot;
use crate::model::account::Account;
use crate::model::labels::Labels;
use crate::model::placement::Flavor;
use crate::model::workload::Workload;

/// An exception for one of these codes lets work run without passing the check.
const QUEUE_CODES: [Code; 3] = [Code::MissingQueue, Code::QueueNotGated, Code::NotQueueable];
const LABEL_CODES: [Code; 4] = [
    Code::MissingRequiredLabel,
    Code::InvalidLabelValue,
    Code::LabelMismatch,
    Code::MissingTeamLabel,
];

/// Returns the account of an unqueued job. Its own labels and submitter count only if an enforcing
/// policy has judged it, since its owner could otherwise bill anyone.
pub fn account(snapshot: &Snapshot, job: &Workload) -> Account {
    let (verdict, demand) = assess(snapshot, job, &[]);
    // The webhook writes the submitter whenever an enforcing policy judges an object. Anyone could
    // have written it while the webhook was away, so the labels must also pass now.
    let was_judged = job.submitter().is_some()
        && snapshot.policies_for(job, None).any(|(it, _)| it.enforces() && it.is_valid())
        && verdict.with_action(Action::Deny).all(|finding| !LABEL_CODES.contains(&finding.code));
    if was_judged {
        return demand.account;
    }
    let mut unlabelled =
        Workload { labels: Labels::new(), annotations: Labels::new(), ..job.clone() };
    for set in &mut unlabelled.pod_sets {
        set.labels.clear();
    }
    assess(snapshot, &unlabelled, &[]).1.account
}

/// Returns whether an exception let the job skip the queue.
pub fn is_excepted(snapshot: &Snapshot, job: &Workload) -> bool {
    snapshot.exceptions.iter().any(|exception| {
        exception.covers(job, job.created)
            && exception.spec.codes.iter().any(|code| QUEUE_CODES.contains(code))
    })
}

/// Returns the flavor that fits a node with these labels, for a pod that asks for `resource`.
///
/// Of several, one that a ClusterQueue offers for the resource comes first, and then the one with the
/// most labels. A flavor with no labels fits every node, so it counts only if it is so offered.
pub fn flavor_of_node<'a>(
    snapshot: &'a Snapshot,
    node_labels: &Labels,
    resource: &str,
) -> Option<&'a Flavor> {
    let (facts, catalogue) = (&snapshot.facts, &snapshot.settings.catalogue);
    let is_offered = |flavor: &Flavor| {
        facts.cluster_queues.iter().flat_map(|(_, queue)| &queue.groups).any(|group| {
            group.flavors.contains(&flavor.name)
                && !catalogue.queue_resource_names(resource, group.resources.iter()).is_empty()
        })
    };
    let flavors = facts.flavors.iter().map(|(_, flavor)| flavor);
    flavors
        .filter(|it| it.node_labels.iter().all(|(key, value)| node_labels.get(key) == Some(value)))
        .map(|flavor| (is_offered(flavor), flavor))
        .filter(|(is_offered, flavor)| *is_offered || !flavor.node_labels.is_empty())
        .max_by_key(|(is_offered, it)| (*is_offered, it.node_labels.len(), Reverse(&it.name)))
        .map(|(_, flavor)| flavor)
}
