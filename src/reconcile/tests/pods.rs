//! What pods hold beyond their Workloads: how it fills limits, and what it is charged.

use serde_json::{Value, json};
use xtask::{merged, samples};

use super::fake_cluster::{FakeCluster, Job};
use super::fake_pods::{controlled_by, pod, pod_of};
use crate::ledger::report::GroupBy::{self, Flavor, Price, Source, Team, Workload};
use crate::metering::meter::PodEvent;
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::reconcile::annotation::DecisionAnnotation;

const OVER_CAP: &str = "HOLD over_team_quota";

fn cap(gpus: u32) -> Value {
    samples::policy("cap", &json!({"teamGPUQuota": {"*": gpus, "vision": gpus}}))
}

fn of_team(team: &str) -> Value {
    samples::namespace("ml", &json!({"team": team}))
}

fn job(name: &str, gpus: u64) -> Job<'_> {
    Job { name, gpus, ..Job::ANY }
}

/// Returns a cluster in which the job `first` has run its one pod of 8 GPUs for 100 seconds.
fn with_first_job(more: &[Value]) -> FakeCluster {
    let mut cluster = FakeCluster::with_pods(&Value::Null, more);
    assert_eq!(cluster.ask(&job("first", 8)), "ALLOW");
    cluster.start_pod(merged(pod_of("first", "p", 8), &controlled_by("Job", "j")));
    cluster.wait(100);
    cluster
}

/// Lets the last changes be settled, and returns the GPU-seconds of each group.
fn usage(cluster: &mut FakeCluster, by: &[GroupBy]) -> Vec<(String, u128)> {
    cluster.wait(10);
    let lines = cluster.report(by).lines.into_iter();
    let name = |key: Vec<Option<String>>| {
        key.into_iter().map(|it| it.unwrap_or("-".into())).collect::<Vec<_>>().join(" ")
    };
    lines.map(|(key, totals)| (name(key), totals.amount.time / 840)).collect()
}

fn lines<const N: usize>(expected: [(&str, u128); N]) -> Vec<(String, u128)> {
    expected.into_iter().map(|(key, seconds)| (key.to_owned(), seconds)).collect()
}

#[test]
fn a_job_whose_pods_end_with_it_leaves_nothing_about_pods_in_the_journal() {
    let mut cluster = with_first_job(&[]);
    cluster.finish_pod("p");
    cluster.finish("first", cluster.now);
    assert_eq!(usage(&mut cluster, &[Source]), lines([("queued", 800)]));
    assert_eq!(cluster.settlements, 1);
}

#[test]
fn orphaned_pods_fill_the_cap_and_are_charged_to_their_job_until_they_end() {
    let mut cluster = with_first_job(&[cap(8)]);
    cluster.patch_pod("p", &json!({"metadata": {"ownerReferences": null, "annotations": null}}));
    cluster.delete("first");
    assert_eq!(cluster.ask(&job("second", 8)), OVER_CAP);
    let message = DecisionAnnotation::on(&cluster.workloads["second"]).unwrap().message();
    assert!(message.contains("Lingering or unqueued pods hold 8 of those in use."), "{message}");

    // Nothing on the pod names its job now, so a new leader has only the journal to go by.
    cluster.wait(400);
    cluster.restart();
    cluster.wait(500);
    assert_eq!(cluster.state("second"), OVER_CAP);
    cluster.finish_pod("p");
    assert_eq!(cluster.state("second"), "ALLOW");
    cluster.delete("second");
    assert_eq!(
        usage(&mut cluster, &[Workload, Team, Price, Source]),
        lines([
            ("ml/Workload/first vision 2.50 lingering", 7200),
            ("ml/Workload/first vision 2.50 queued", 800)
        ])
    );
    assert_eq!(cluster.report(&[Team]).total.runs, 1);
}

#[test]
fn a_terminating_pod_on_a_dead_node_counts_until_its_grace_period_is_over() {
    let mut cluster = with_first_job(&[cap(8), samples::budget("b", &json!({"gpuHours": 100}))]);
    cluster.evict("first", cluster.now, "MaximumExecutionTimeExceeded");
    cluster.terminate_pod("p", 3600);
    assert_eq!(cluster.ask(&job("second", 8)), OVER_CAP);
    cluster.wait(1700);
    let hours = cluster.balance("b").gpu_hours.unwrap();
    assert_eq!([hours.spent, hours.reserved], ["4", "4.222"]);
    cluster.wait(1899);
    assert_eq!(cluster.state("second"), OVER_CAP);
    cluster.wait(1);
    assert_eq!(cluster.state("second"), "ALLOW");
    cluster.delete("second");
    assert_eq!(usage(&mut cluster, &[Source]), lines([("lingering", 28_800), ("queued", 800)]));
    assert_eq!(cluster.balance("b").gpu_hours.unwrap().spent, "8.222");
}

#[test]
fn a_grace_period_that_overflows_in_the_api_server_does_not_end_the_pod() {
    // The API server adds these as 268 years ago, as 100 seconds ago and as an hour from now.
    for (grace_period, added) in
        [(10_000_000_000_u64, -8_446_744_073), (18_446_743_974, -100), (18_446_747_674, 3600)]
    {
        let mut cluster = with_first_job(&[cap(8)]);
        let deadline = Time(cluster.now.0 + added);
        let metadata =
            json!({"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace_period});
        cluster.patch_pod("p", &json!({"metadata": metadata}));
        assert_eq!(cluster.published.replacement_limits.jobs[0].room, Gpus::ZERO);
        cluster.delete("first");
        assert_eq!(cluster.ask(&job("second", 8)), OVER_CAP);
        cluster.wait(2000);
        cluster.restart();
        cluster.wait(2000);
        assert_eq!(cluster.state("second"), OVER_CAP);
        cluster.finish_pod("p");
        cluster.delete("second");
        assert_eq!(usage(&mut cluster, &[Source]), lines([("lingering", 32_000), ("queued", 800)]));
    }
}

#[test]
fn a_job_that_is_admitted_again_pays_for_the_larger_figure_and_needs_room_for_both() {
    let mut cluster = with_first_job(&[cap(16)]);
    cluster.evict("first", cluster.now, "Preempted");
    cluster.terminate_pod("p", 600);
    cluster.wait(100);
    cluster.requeue("first");
    assert_eq!([cluster.state("first"), cluster.ask(&job("other", 1))], ["ALLOW", OVER_CAP]);
    cluster.delete("other");
    cluster.wait(200);
    cluster.start_pod(pod_of("first", "q", 8));
    cluster.wait(400);
    cluster.finish_pod("q");
    cluster.finish("first", cluster.now);
    assert_eq!(
        usage(&mut cluster, &[Source]),
        lines([("lingering", 8 * (100 + 300)), ("queued", 8 * (100 + 600))])
    );
}

#[test]
fn a_pod_that_outlives_its_workload_without_a_node_fills_the_cap_and_is_free() {
    let mut cluster = FakeCluster::with_pods(&Value::Null, &[cap(8)]);
    assert_eq!(cluster.ask(&job("first", 8)), "ALLOW");
    cluster.create_pod(pod_of("first", "p", 8));
    cluster.delete("first");
    cluster.wait(1000);
    cluster.restart();
    assert_eq!(cluster.ask(&job("second", 8)), OVER_CAP);
    assert_eq!(usage(&mut cluster, &[Source]), []);
    cluster.bind_pod("p", "a100");
    assert_eq!(usage(&mut cluster, &[Source]), lines([("lingering", 80)]));
}

#[test]
fn replacements_for_pods_that_still_hold_their_gpus_must_fit_the_cap() {
    let relabel = json!({"metadata": {"ownerReferences": null}});
    let departures: [&dyn Fn(&mut FakeCluster); 2] =
        [&|it| it.terminate_pod("p", 3600), &|it| it.patch_pod("p", &relabel)];
    for depart in departures {
        let mut cluster = with_first_job(&[cap(12)]);
        assert_eq!(cluster.published.replacement_limits.jobs, []);
        depart(&mut cluster);
        let [full] = &cluster.published.replacement_limits.jobs[..] else {
            panic!("{:?}", cluster.published)
        };
        assert_eq!((full.room, full.links.contains("ml/first")), (Gpus::ZERO, true));
        cluster.apply(cap(16));
        cluster.settle();
        assert_eq!(cluster.published.replacement_limits.jobs, []);
        cluster.apply(cap(8));
        cluster.wait(10);
        cluster.restart();
        cluster.settle();
        assert_eq!(cluster.published.replacement_limits.jobs.len(), 1);
        cluster.remove_pod("p");
        assert_eq!(cluster.published.replacement_limits.jobs, []);
    }
}

#[test]
fn running_work_fills_the_cap_of_its_namespaces_new_team_and_is_charged_to_the_old_one() {
    let mut cluster = with_first_job(&[cap(8), of_team("vision")]);
    cluster.apply(of_team("speech"));
    assert_eq!(cluster.ask(&Job { team: "speech", ..job("second", 8) }), OVER_CAP);
    assert_eq!(usage(&mut cluster, &[Team]), lines([("vision", 880)]));
}

#[test]
fn unqueued_use_is_reported_from_the_start_of_metering_and_fills_limits_only_if_set() {
    let exception = json!({
        "apiVersion": "gpugate.dev/v1alpha1", "kind": "GPUPolicyException", "metadata": {"name": "e"},
        "spec": {"namespaces": ["ml"], "codes": ["missing_queue"], "reason": "test", "expires": "2028-01-01T00:00:00Z"},
    });
    let budget = samples::budget("b", &json!({"gpuHours": 100}));
    for (is_counted, is_excepted) in [(false, false), (true, false), (true, true)] {
        let mut objects = vec![cap(8), of_team("vision"), budget.clone()];
        objects.extend(is_excepted.then(|| exception.clone()));
        let settings = json!({"countUnqueued": is_counted});
        let mut cluster = FakeCluster::with_settings("2027-03-10T00:00:00Z", &settings, &objects);
        cluster.pods.is_down = true;
        cluster.start_pod(merged(pod("old", 8), &controlled_by("DaemonSet", "d")));
        cluster.wait(5000);
        cluster.pods.is_watched = true;
        cluster.restart();
        cluster.settle();
        cluster.wait(890);

        let by = [Workload, Team, Flavor, Price, Source];
        let expected = lines([("ml/DaemonSet/d vision a100 2.50 unqueued", 7200)]);
        assert_eq!(usage(&mut cluster, &by), expected);
        let fills = is_counted && !is_excepted;
        assert_eq!(cluster.balance("b").gpu_hours.unwrap().spent, if fills { "2" } else { "0" });
        assert_eq!(cluster.ask(&job("new", 1)), if fills { OVER_CAP } else { "ALLOW" });
    }
}

#[test]
fn an_unqueued_pods_own_team_counts_only_if_a_policy_judged_it() {
    let values =
        samples::policy("values", &json!({"labelValues": {"team": {"oneOf": ["speech"]}}}));
    let mut cluster = FakeCluster::with_pods(&Value::Null, &[values]);
    let judged = json!({"gpugate.dev/submitter": "alice"});
    for (name, team, annotations) in
        [("a", "speech", &judged), ("b", "speech", &Value::Null), ("c", "vision", &judged)]
    {
        let metadata = json!({"labels": {"team": team}, "annotations": annotations});
        cluster.start_pod(merged(pod(name, 1), &json!({"metadata": metadata})));
    }
    assert_eq!(
        usage(&mut cluster, &[Workload, Team]),
        lines([("ml/Pod/a speech", 10), ("ml/Pod/b -", 10), ("ml/Pod/c -", 10)])
    );
}

#[test]
fn an_unqueued_pod_has_the_flavor_of_its_node_and_counts_on_a_node_that_is_gone() {
    let mut cluster = FakeCluster::with_pods(&Value::Null, &[]);
    let mig = json!({"name": "c", "resources": {"limits": {"nvidia.com/mig-1g.10gb": 7}}});
    cluster.create_pod(merged(pod("sliced", 0), &json!({"spec": {"containers": [mig]}})));
    cluster.create_pod(pod("lost", 2));
    cluster.create_pod(pod("waiting", 4));
    cluster.bind_pod("sliced", "l4");
    cluster.bind_pod("lost", "gone");
    assert_eq!(usage(&mut cluster, &[Flavor, Price]), lines([("- -", 20), ("l4 0.70", 10)]));
}

#[test]
fn a_claim_counts_as_it_is_stored_and_once_however_many_pods_share_it() {
    let mut cluster = FakeCluster::with_pods(&Value::Null, &[]);
    let claim = |class: &str, count: u64| {
        let request = json!({"exactly": {"deviceClassName": class, "count": count}});
        json!({"spec": {"devices": {"requests": [request]}}})
    };
    cluster.pods.claims.insert("shared".into(), claim("gpu.nvidia.com", 2));
    cluster.pods.claims.insert("own-x".into(), claim("gpu.nvidia.com", 3));
    cluster.pods.claims.insert("odd".into(), claim("unknown.example.com", 1));
    let with_claim = |name, claim: Value| {
        let status =
            json!({"resourceClaimStatuses": [{"name": "t", "resourceClaimName": "own-x"}]});
        merged(pod(name, 0), &json!({"spec": {"resourceClaims": [claim]}, "status": status}))
    };
    cluster.start_pod(with_claim("a", json!({"name": "s", "resourceClaimName": "shared"})));
    cluster.start_pod(with_claim("b", json!({"name": "s", "resourceClaimName": "shared"})));
    cluster.start_pod(with_claim("c", json!({"name": "t", "resourceClaimTemplateName": "gone"})));
    cluster.start_pod(with_claim("d", json!({"name": "s", "resourceClaimName": "odd"})));
    cluster.wait(50);
    cluster.remove_pod("a");
    cluster.wait(20);
    cluster.restart();
    cluster.wait(20);
    assert_eq!(usage(&mut cluster, &[Workload]), lines([("ml/Pod/a", 200), ("ml/Pod/c", 300)]));
    let uncounted = cluster.reconciler.ledger().pod_uses().filter(|pods| pods.has_uncounted_claim);
    assert_eq!(uncounted.map(|pods| &*pods.owner).collect::<Vec<_>>(), ["Pod/d"]);
}

#[test]
fn attaching_the_check_to_running_work_charges_each_second_once() {
    for unqueued_seconds in [0, 100] {
        let mut cluster = FakeCluster::with_pods(&Value::Null, &[]);
        let admitted = cluster.now;
        cluster.start_pod(pod_of("first", "p", 8));
        cluster.wait(unqueued_seconds);
        cluster.submit(&job("first", 8));
        cluster.change("first", |workload| workload.admitted = Some(admitted));
        cluster.settle();
        cluster.wait(40);
        let mut expected = lines([("queued", 400), ("unqueued", 8 * u128::from(unqueued_seconds))]);
        expected.retain(|(_, seconds)| *seconds > 0);
        assert_eq!(usage(&mut cluster, &[Source]), expected);
    }
}

#[test]
fn a_pod_that_vanishes_unseen_is_charged_the_most_and_the_span_is_listed() {
    let mut cluster = with_first_job(&[]);
    cluster.delete("first");
    cluster.wait(103);
    let stopped = Time(cluster.now.0 - 3);
    (cluster.pods.is_down, cluster.pods.keeps_history) = (true, false);
    cluster.remove_pod("p");
    cluster.now.0 += 47;
    cluster.restart();
    let unseen = Window { start: stopped, end: cluster.now };
    cluster.settle();
    assert_eq!(usage(&mut cluster, &[Source]), lines([("lingering", 8 * 150), ("queued", 800)]));
    assert_eq!(cluster.report(&[]).total.estimated.time / 840, 8 * 50);
    assert_eq!(cluster.reconciler.ledger().pods.as_ref().unwrap().unseen, [unseen]);
}

#[test]
fn an_end_that_is_reported_late_is_not_taken_for_a_pod_that_vanished() {
    for fate in ["ends", "vanishes", "fails with no time"] {
        let mut cluster = with_first_job(&[]);
        cluster.delete("first");
        cluster.start_pod(pod_of("first", "late", 8));
        cluster.wait(20);
        let ended = cluster.now;
        cluster.finish_pod("p");
        cluster.wait(10);
        let settled = cluster.reconciler.pod_meter().checked_until().unwrap();
        (cluster.pods.is_down, cluster.pods.keeps_history) = (true, false);
        cluster.now = ended;
        match fate {
            "ends" => cluster.finish_pod("late"),
            "vanishes" => cluster.remove_pod("late"),
            _ => cluster.patch_pod("late", &json!({"status": {"phase": "Failed"}})),
        }
        cluster.now = settled.plus(Seconds(50));
        cluster.restart();
        cluster.settle();
        let estimated = if fate == "ends" { 0 } else { 8 * 50 };
        let lingering = 16 * 20 + 8 * u128::from(settled.since(ended).0) + estimated;
        assert_eq!(
            usage(&mut cluster, &[Source]),
            lines([("lingering", lingering), ("queued", 800)])
        );
        assert_eq!(cluster.report(&[]).total.estimated.time / 840, estimated);
    }
}

#[test]
fn use_that_is_lost_with_the_leader_and_the_api_servers_history_is_listed_as_not_seen() {
    let mut cluster = with_first_job(&[]);
    let lingering_since = cluster.now;
    cluster.delete("first");
    cluster.wait(2);
    (cluster.pods.is_down, cluster.pods.keeps_history) = (true, false);
    cluster.remove_pod("p");
    cluster.now.0 += 5;
    cluster.restart();
    let unseen = Window { start: Time(lingering_since.0 - 3), end: cluster.now };
    cluster.settle();
    assert_eq!(usage(&mut cluster, &[Source]), lines([("queued", 800)]));
    assert_eq!(cluster.reconciler.ledger().pods.as_ref().unwrap().unseen, [unseen]);
}

#[test]
fn nothing_is_decided_before_the_pods_are_listed_unless_they_may_not_be() {
    let mut cluster = FakeCluster::new("2027-03-10T00:00:00Z", &[]);
    cluster.reconciler.expect_pods(None);
    cluster.submit(&Job::ANY);
    cluster.wait(100);
    assert_eq!(cluster.started, [""; 0]);
    cluster.reconciler.take_pod_event(PodEvent::Forbidden, cluster.now);
    assert_eq!(cluster.state("job"), "ALLOW");
    assert_eq!(cluster.reconciler.ledger().pods, None);
}

#[test]
fn a_burst_of_short_pods_is_one_journal_entry_in_five_seconds() {
    let mut cluster = FakeCluster::with_pods(&Value::Null, &[]);
    for second in 0..30 {
        let names: Vec<String> = (0..20).map(|index| format!("p-{second}-{index}")).collect();
        for name in &names {
            cluster.start_pod(pod(name, 1));
        }
        cluster.wait(1);
        for name in &names {
            cluster.remove_pod(name);
        }
    }
    assert_eq!(usage(&mut cluster, &[Source]), lines([("unqueued", 600)]));
    assert_eq!((cluster.settlements, cluster.report(&[]).total.runs), (1 + 7, 600));
}

#[test]
fn a_pod_whose_main_container_has_no_end_is_not_ended_with_its_init_container() {
    let mut cluster = FakeCluster::with_pods(&Value::Null, &[]);
    cluster.start_pod(pod("p", 1));
    let init = json!({"state": {"terminated": {"finishedAt": cluster.now}}});
    cluster.wait(1000);
    let main = json!({"state": {"terminated": {"reason": "ContainerStatusUnknown"}}});
    let evicted = json!({"type": "DisruptionTarget", "lastTransitionTime": cluster.now});
    let status = json!({"phase": "Failed", "conditions": [evicted], "initContainerStatuses": [init], "containerStatuses": [main]});
    cluster.patch_pod("p", &json!({"status": status}));
    assert_eq!(usage(&mut cluster, &[Source]), lines([("unqueued", 1000)]));
}

#[test]
fn pods_that_started_in_a_long_outage_are_charged_from_their_own_start() {
    let mut cluster = FakeCluster::with_pods(&Value::Null, &[]);
    let replica = |name| merged(pod(name, 1), &controlled_by("ReplicaSet", "r"));
    cluster.start_pod(replica("lost"));
    cluster.wait(10);
    (cluster.pods.is_down, cluster.pods.keeps_history) = (true, false);
    cluster.remove_pod("lost");
    for name in ["a", "b", "c"] {
        cluster.start_pod(replica(name));
    }
    cluster.now.0 += 3500;
    cluster.start_pod(pod("late", 1));
    cluster.now.0 += 90;
    cluster.restart();
    cluster.settle();
    let expected = lines([("ml/Pod/late", 100), ("ml/ReplicaSet/r", 10 + 3 * 3600)]);
    assert_eq!(usage(&mut cluster, &[Workload]), expected);
}

#[test]
fn a_watch_that_resumes_is_given_time_to_report_what_it_missed() {
    let mut cluster = with_first_job(&[]);
    cluster.reconciler.take_pod_event(PodEvent::Interrupted, cluster.now);
    cluster.pods.is_down = true;
    cluster.finish_pod("p");
    cluster.finish("first", cluster.now);
    cluster.wait(600);
    cluster.reconciler.take_pod_event(PodEvent::Resumed, cluster.now);
    cluster.settle();
    cluster.pods.is_down = false;
    cluster.patch_pod("p", &json!({}));
    assert_eq!(usage(&mut cluster, &[Source]), lines([("queued", 800)]));
    assert_eq!(cluster.settlements, 1);
}

#[test]
fn a_run_that_is_opened_again_is_not_charged_on_top_of_its_lingering_pods() {
    let mut cluster = with_first_job(&[]);
    // For a while the API server says that there are no Workloads.
    cluster.reconciler.list_ended(&std::collections::HashSet::new(), cluster.now);
    cluster.wait(200);
    cluster.start_pod(pod("other", 1));
    cluster.remove_pod("other");
    cluster.wait(10);
    cluster.restart();
    cluster.wait(80);
    assert_eq!(usage(&mut cluster, &[]), lines([("", 8 * 400)]));
}

#[test]
fn a_label_that_names_a_cheaper_job_does_not_move_a_pod_from_its_owners_job() {
    let mut cluster = FakeCluster::with_pods(&Value::Null, &[]);
    assert_eq!(cluster.ask(&Job { flavor: "l4", ..job("cheap", 1) }), "ALLOW");
    assert_eq!(cluster.ask(&job("dear", 8)), "ALLOW");
    let owner_uid = cluster.workloads["dear"].uid.clone();
    cluster.pods.top_owner = Some(owner_uid);
    cluster.start_pod(merged(pod_of("cheap", "p", 8), &controlled_by("RayCluster", "c")));
    cluster.delete("cheap");
    cluster.delete("dear");
    assert_eq!(usage(&mut cluster, &[Workload, Flavor]), lines([("ml/Workload/dear a100", 80)]));
}

#[test]
fn a_cap_keeps_room_for_a_deleted_pods_replacement_for_a_moment() {
    let mut cluster = with_first_job(&[cap(16)]);
    cluster.terminate_pod("p", 3600);
    assert_eq!(cluster.ask(&job("second", 8)), OVER_CAP);
    assert_eq!(cluster.published.replacement_limits.jobs, []);
    cluster.wait(15);
    assert_eq!(cluster.state("second"), "ALLOW");
    assert_eq!(cluster.published.replacement_limits.jobs[0].room, Gpus::ZERO);
}

#[test]
fn a_pod_that_is_deleted_as_soon_as_its_job_starts_is_not_replaced_past_the_cap() {
    for clock_lead in [0, 2] {
        let mut cluster = FakeCluster::with_pods(&Value::Null, &[cap(8)]);
        cluster.now.0 += clock_lead;
        assert_eq!(cluster.ask(&job("first", 8)), "ALLOW");
        cluster.now.0 -= clock_lead;
        cluster.start_pod(merged(pod_of("first", "p", 8), &controlled_by("Job", "j")));
        cluster.terminate_pod("p", 3600);
        cluster.wait(10);
        let rooms: Vec<_> =
            cluster.published.replacement_limits.jobs.iter().map(|it| it.room).collect();
        assert_eq!(rooms, [Gpus::ZERO], "{clock_lead}");
    }
}

#[test]
fn each_leader_publishes_the_last_deletion_of_a_jobs_running_pod() {
    let mut cluster = with_first_job(&[cap(16)]);
    let of_job = json!({"metadata": {"labels": {"batch.kubernetes.io/job-name": "first"}}});
    cluster.patch_pod("p", &of_job);
    let deleted_at = cluster.now;
    // A list is in the order of names, so one deletion says nothing of the others until it has ended.
    cluster.reconciler.take_pod_event(PodEvent::Interrupted, cluster.now);
    cluster.terminate_pod("p", 3600);
    assert_eq!(cluster.published.replacement_limits.last_deletion, Time::default());
    cluster.reconciler.take_pod_event(PodEvent::Resumed, cluster.now);
    cluster.settle();
    assert_eq!(cluster.published.replacement_limits.last_deletion, deleted_at);
    cluster.wait(10);
    cluster.start_pod(pod_of("first", "of-no-job", 1));
    cluster.terminate_pod("of-no-job", 3600);
    cluster.restart();
    cluster.settle();
    assert_eq!(cluster.published.replacement_limits.last_deletion, deleted_at);
}

#[test]
fn a_cap_keeps_no_room_for_a_pod_whose_replacement_waits_or_is_queued_by_itself() {
    for kind in ["ReplicaSet", "StatefulSet"] {
        let mut cluster = FakeCluster::with_pods(&Value::Null, &[cap(16)]);
        assert_eq!(cluster.ask(&job("first", 8)), "ALLOW");
        cluster.start_pod(merged(pod_of("first", "p", 8), &controlled_by(kind, "c")));
        cluster.wait(100);
        cluster.terminate_pod("p", 3600);
        assert_eq!(cluster.ask(&job("second", 8)), "ALLOW", "{kind}");
    }
}

#[test]
fn pods_that_are_replaced_in_one_batch_get_room_for_all_or_for_none() {
    // Returns the room after one of four pods has ended, and two have been changed.
    let room = |kind: &str, change: &dyn Fn(&mut FakeCluster, &str)| {
        let mut cluster = FakeCluster::with_pods(&Value::Null, &[cap(10)]);
        assert_eq!(cluster.ask(&job("first", 8)), "ALLOW");
        for name in ["a", "b", "c", "d"] {
            cluster.start_pod(merged(pod_of("first", name, 2), &controlled_by(kind, "j")));
        }
        cluster.wait(100);
        cluster.finish_pod("a");
        change(&mut cluster, "b");
        change(&mut cluster, "c");
        cluster.published.replacement_limits.jobs[0].room
    };
    let delete = |cluster: &mut FakeCluster, name: &str| cluster.terminate_pod(name, 3600);
    let edit = |cluster: &mut FakeCluster, name: &str| {
        cluster.patch_pod(name, &json!({"metadata": {"annotations": null}}));
    };
    assert_eq!(room("Job", &delete), Gpus::ZERO);
    // These controllers ask only for the pod that has ended, and that one must not wait.
    assert_eq!(room("StatefulSet", &delete), Gpus::whole(4));
    assert_eq!(room("Job", &edit), Gpus::whole(4));
}

#[test]
fn a_workload_that_is_deleted_in_an_outage_ends_when_its_pods_are_deleted() {
    let mut cluster = with_first_job(&[]);
    cluster.pods.is_down = true;
    cluster.now.0 += 10;
    let deleted = cluster.workloads.remove("first").unwrap();
    cluster.terminate_pod("p", 5);
    cluster.now.0 += 50;
    cluster.restart_after_deletions(&[deleted]);
    cluster.settle();
    assert_eq!(usage(&mut cluster, &[Source]), lines([("lingering", 40), ("queued", 880)]));
}
