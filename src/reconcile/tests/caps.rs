//! Work that must not get around a cap.

use serde_json::{Value, json};
use xtask::samples;

use super::fake_cluster::{FakeCluster, Job};
use crate::model::duration::Seconds;

fn under(spec: Value) -> FakeCluster {
    let mut cluster = FakeCluster::new("2027-03-10T00:00:00Z", &[]);
    cluster.apply(samples::policy("default", &spec));
    cluster
}

#[test]
fn work_with_no_team_is_stopped_by_a_quota_map_that_has_no_entry_for_others() {
    let mut cluster = under(json!({"teamGPUQuota": {"vision": 8}}));
    cluster.submit(&Job { name: "has-run", team: "", ..Job::ANY });
    cluster.change("has-run", |workload| workload.ran_before = Some(Seconds(1)));
    assert_eq!(cluster.state("has-run"), "HOLD team_not_in_quota_map");

    cluster.apply(samples::exception("any-team", "ml", &json!({"codes": ["missing_team_label"]})));
    let waived = Job { name: "waived", team: "", ..Job::ANY };
    assert_eq!(cluster.ask(&waived), "DENY team_not_in_quota_map");
}
