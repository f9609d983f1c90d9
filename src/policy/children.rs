//! Whether an object's ancestors cover it, so that it may pass as their child without being judged.
//!
//! An object with accelerators is stored only once it has been judged or found to be covered, or if
//! it is older than the policy. So a child needs to be compared only with its nearest template.

use super::snapshot::Snapshot;
use crate::model::gpus::Gpus;
use crate::model::kueue::KueueWorkload;
use crate::model::pod::PodSet;
use crate::model::prose::quoted;
use crate::model::workload::{NotAChild, Workload};
use crate::model::{claims, keys, labels};

/// The labels in which operators write the name of a child's pod set.
const POD_SET_LABELS: [&str; 4] = [
    "jobset.sigs.k8s.io/replicatedjob-name",
    "ray.io/group",
    "spark-role",
    "training.kubeflow.org/replica-type",
];

/// The chain of an object's controllers.
#[derive(Debug, Default)]
pub struct Ancestors {
    /// The object's own controller comes first.
    pub chain: Vec<Workload>,
    /// Whether the chain ends at an owner that is gone or unreadable.
    pub is_broken: bool,
    /// Whether the status of the chain's last object says that it has ended.
    pub has_top_ended: bool,
}

/// Why the ancestors do not cover a child.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap<'a> {
    /// An ancestor is gone or unreadable.
    Missing,
    Deleted(&'a Workload),
    /// This job has ended, though its TTL may keep its children.
    Ended(&'a Workload),
    /// The child would run although this ancestor is suspended.
    Suspended(&'a Workload),
    /// This ancestor has been taken from the job that it was queued with.
    Orphaned(&'a Workload),
    /// The child has accelerators that the templates of this, its controller, lack.
    MoreAccelerators(&'a Workload),
}

/// Returns whether the request could put accelerators to use, so that the ancestors must be read.
pub fn needs_ancestors(child: &Workload, old: Option<&Workload>) -> bool {
    child.is_accelerated()
        && old.is_none_or(|old| {
            child.controller != old.controller || child.resumes(old) || !covers(old, child)
        })
}

impl Ancestors {
    pub fn gap(&self, child: &Workload) -> Option<Gap<'_>> {
        let (Some(parent), false) = (self.chain.first(), self.is_broken) else {
            return Some(Gap::Missing);
        };
        for ancestor in &self.chain {
            if ancestor.is_deleting {
                return Some(Gap::Deleted(ancestor));
            }
            if ancestor.queueing.is_suspended() && !child.queueing.is_suspended() {
                return Some(Gap::Suspended(ancestor));
            }
        }
        if let Some(top) = self.chain.last().filter(|_| self.has_top_ended) {
            return Some(Gap::Ended(top));
        }
        let is_orphan =
            |ancestor: &&Workload| ancestor.annotations.contains_key(keys::ORPHANED_FROM);
        if let Some(orphan) = self.chain.iter().find(is_orphan) {
            return Some(Gap::Orphaned(orphan));
        }
        // A Spark driver and the leader of an LWS group own pods whose template is further up.
        let is_covered = if parent.kind == "Pod" {
            self.chain.iter().any(|ancestor| ancestor.kind != "Pod" && covers(ancestor, child))
        } else {
            covers(parent, child)
        };
        if is_covered { None } else { Some(Gap::MoreAccelerators(parent)) }
    }

    /// Returns the ancestor that Kueue makes Workloads for, which is the highest with a queue label.
    /// A Deployment has no Workload, because Kueue queues each of its pods.
    pub fn queued(&self) -> Option<&Workload> {
        let highest = self.chain.iter().rfind(|ancestor| ancestor.queue().is_some());
        highest.filter(|ancestor| !["Deployment", "ReplicaSet"].contains(&ancestor.kind.as_str()))
    }

    pub fn explain(&self, gap: Gap<'_>) -> NotAChild {
        let named = |ancestor: &Workload| format!("{} {}", ancestor.kind, quoted(&ancestor.name));
        let (problem, fix) = match gap {
            Gap::Missing => (
                "belongs to an owner that is gone or cannot be read".to_owned(),
                "Submit the job again.",
            ),
            Gap::Deleted(ancestor) => (
                format!("belongs to {}, which is being deleted", named(ancestor)),
                "Submit the job again.",
            ),
            Gap::Ended(ancestor) => (
                format!("belongs to {}, which has ended", named(ancestor)),
                "Submit the job again.",
            ),
            Gap::Suspended(ancestor) => (
                format!("belongs to {}, which is suspended", named(ancestor)),
                "Wait until Kueue starts it.",
            ),
            Gap::Orphaned(ancestor) => (
                format!("belongs to {}, which has left the job that was queued", named(ancestor)),
                "Delete it, and submit the job again.",
            ),
            Gap::MoreAccelerators(parent) => (
                format!("asks for accelerators that {} was not judged for", named(parent)),
                "Ask for them in its pod template, or remove the LimitRange or webhook that adds them.",
            ),
        };
        NotAChild { problem, fix: fix.to_owned(), has_queued_ancestor: self.queued().is_some() }
    }
}

impl Gap<'_> {
    /// Returns whether a Workload of the queued ancestor could still show that the child is covered.
    pub fn could_be_admitted(self) -> bool {
        matches!(self, Self::Orphaned(_) | Self::MoreAccelerators(_))
    }
}

/// Returns whether our AdmissionCheck has admitted this Workload for the child's accelerators. The
/// check judges Kueue's own count, which includes the defaults of a LimitRange.
pub fn is_admitted_for(workload: &KueueWorkload, child: &Workload, snapshot: &Snapshot) -> bool {
    let is_checked = workload.checks.iter().any(|entry| {
        entry.state == "Ready"
            && matches!(snapshot.facts.checks.get(&entry.name), Ok(Some(check)) if check.is_ours)
    });
    let Some(admission) = &workload.admission else { return false };
    let mut admitted = workload.as_workload(None, &admission.assignments);
    claims::count(&mut admitted, &snapshot.facts, &snapshot.settings.catalogue);
    is_checked && workload.is_running() && covers(&admitted, child)
}

/// Returns whether `ancestor` has a template for each of the child's pods. If the child's labels name
/// a pod set, only that one counts.
fn covers(ancestor: &Workload, child: &Workload) -> bool {
    let label = |key| labels::value(&child.labels, key).map(str::to_lowercase);
    let ray_head = label("ray.io/node-type").filter(|node_type| node_type == "head");
    let names = POD_SET_LABELS.into_iter().filter_map(label).chain(ray_head);
    let named: Vec<&PodSet> = names.filter_map(|name| ancestor.pod_set(&name)).collect();
    child.pod_sets.iter().filter(|pods| pods.is_accelerated()).all(|pods| {
        if named.is_empty() {
            ancestor.pod_sets.iter().any(|template| has_no_more_than(pods, template))
        } else {
            named.iter().all(|template| has_no_more_than(pods, template))
        }
    })
}

fn has_no_more_than(pods: &PodSet, template: &PodSet) -> bool {
    let in_template = |resource| template.accelerators.get(resource).copied().unwrap_or(Gpus::ZERO);
    pods.accelerators.iter().all(|(resource, gpus)| *gpus <= in_template(resource))
        && pods.claims.len() <= template.claims.len()
        && pods.claims.iter().zip(&template.claims).all(|(claim, written)| {
            (&claim.name, claim.is_shared) == (&written.name, written.is_shared)
        })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use xtask::{ValueExt, merged, samples};

    use super::*;
    use crate::model::json::Json;
    use crate::model::kinds::group_of;
    use crate::policy::tests::snapshot;

    fn read(object: &Value) -> Workload {
        let snapshot = snapshot(&Value::Null, &[]);
        let (group, kind) = (group_of(object.text("/apiVersion")), object.text("/kind"));
        let kind = snapshot.settings.catalogue.kind(group, kind).unwrap();
        kind.read(&Json::of(object), snapshot.context("ml")).unwrap()
    }

    fn with(kind: &str, gpus: u64, patch: Value) -> Workload {
        let template = samples::template("x", gpus);
        read(&merged(samples::workload(kind, &json!({"name": "x"}), &template), &patch))
    }

    fn plain(kind: &str, gpus: u64) -> Workload {
        with(kind, gpus, json!({}))
    }

    /// Returns the gap's variant and the kind of its ancestor, or "covered".
    fn gap(child: &Workload, chain: &[Workload]) -> String {
        match (Ancestors { chain: chain.to_vec(), ..Ancestors::default() }).gap(child) {
            None => "covered".to_owned(),
            Some(Gap::Missing) => "missing".to_owned(),
            Some(Gap::Deleted(ancestor)) => format!("deleted {}", ancestor.kind),
            Some(Gap::Ended(ancestor)) => format!("ended {}", ancestor.kind),
            Some(Gap::Suspended(ancestor)) => format!("suspended {}", ancestor.kind),
            Some(Gap::Orphaned(ancestor)) => format!("orphaned {}", ancestor.kind),
            Some(Gap::MoreAccelerators(parent)) => format!("more than {}", parent.kind),
        }
    }

    #[test]
    fn a_pod_is_covered_up_to_its_template_in_every_kind() {
        for kind in samples::ALL_KINDS.into_iter().filter(|kind| *kind != "Pod") {
            let parent = [plain(kind, 2)];
            assert_eq!(gap(&plain("Pod", 2), &parent), "covered", "{kind}");
            assert_eq!(gap(&plain("Pod", 3), &parent), format!("more than {kind}"));
        }
    }

    #[test]
    fn another_accelerator_or_a_claim_is_more_and_a_sidecar_is_not() {
        let container = |limits| json!({"name": "c", "resources": {"limits": limits}});
        let pod = |spec| gap(&with("Pod", 1, json!({"spec": spec})), &[plain("Job", 1)]);
        assert_eq!(
            pod(json!({"containers": [container(json!({"amd.com/gpu": 1}))]})),
            "more than Job"
        );
        assert_eq!(pod(json!({"resourceClaims": [{"resourceClaimName": "x"}]})), "more than Job");
        let own = container(json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": 3000}));
        assert_eq!(pod(json!({"containers": [own, container(json!({"cpu": 1}))]})), "covered");
    }

    #[test]
    fn a_ray_head_cannot_borrow_its_workers_template() {
        let pod = |labels| with("Pod", 1, json!({"metadata": {"labels": labels}}));
        let cluster = [plain("RayCluster", 8)];
        assert_eq!(gap(&pod(json!({"ray.io/group": "main"})), &cluster), "covered");
        let head = pod(json!({"ray.io/node-type": "head", "spark-role": "main"}));
        assert_eq!(gap(&head, &cluster), "more than RayCluster");
    }

    #[test]
    fn only_a_pods_children_are_compared_with_a_higher_ancestor() {
        let (pod, set) = (plain("Pod", 1), plain("LeaderWorkerSet", 1));
        assert_eq!(gap(&pod, &[plain("Pod", 0), plain("StatefulSet", 0), set.clone()]), "covered");
        assert_eq!(gap(&pod, &[plain("Job", 0), set]), "more than Job");
        assert_eq!(gap(&pod, &[plain("Pod", 1)]), "more than Pod");
    }

    #[test]
    fn every_ancestor_must_be_there_running_and_with_its_job() {
        let under = |patch| gap(&plain("Pod", 1), &[plain("Job", 1), with("JobSet", 1, patch)]);
        let suspended = json!({"spec": {"suspend": true}});
        assert_eq!(under(suspended.clone()), "suspended JobSet");
        let deleted = json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}});
        assert_eq!(under(deleted), "deleted JobSet");
        let orphaned = json!({"metadata": {"annotations": {keys::ORPHANED_FROM: "TrainJob/x"}}});
        assert_eq!(under(orphaned), "orphaned JobSet");
        let broken =
            Ancestors { chain: vec![plain("Job", 1)], is_broken: true, has_top_ended: false };
        assert_eq!(broken.gap(&plain("Pod", 1)), Some(Gap::Missing));
        let chain = vec![plain("RayCluster", 1), plain("RayJob", 1)];
        let ended = Ancestors { chain, is_broken: false, has_top_ended: true };
        assert_eq!(ended.gap(&plain("Pod", 1)), Some(Gap::Ended(&ended.chain[1])));
        // A suspended JobSet has its Jobs already, and they are suspended too.
        let parent = [with("JobSet", 1, suspended.clone())];
        assert_eq!(gap(&with("Job", 1, suspended), &parent), "covered");
    }
}
