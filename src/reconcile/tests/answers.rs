//! The order of the writes that carry an answer.

use super::fake_cluster::{FakeCluster, Job};
use crate::reconcile::annotation::DecisionAnnotation;
use crate::reconcile::write::WorkloadChange;

#[test]
fn a_first_allow_is_annotated_once_it_has_started_the_job() {
    let mut cluster = FakeCluster::new("2027-03-10T00:00:00Z", &[]);
    cluster.submit(&Job { name: "first", ..Job::ANY });
    let mut changes = Vec::new();
    for _ in 0..5 {
        let plan = cluster.plan();
        changes.extend(plan.writes.iter().map(|write| write.change.clone()));
        cluster.act(&plan);
    }
    let [
        WorkloadChange::Answer { annotation, annotates: false, checks, .. },
        WorkloadChange::Answer { annotates: true, checks: none, .. },
    ] = &changes[..]
    else {
        panic!("{changes:?}")
    };
    assert_eq!((checks.len(), none.len()), (1, 0));
    assert_eq!(DecisionAnnotation::on(&cluster.workloads["first"]).as_ref(), Some(annotation));
}
