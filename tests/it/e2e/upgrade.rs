//! The quick form of `cargo xtask upgrade`: this tree against a recording of what the release left.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use xtask::api::Api;
use xtask::cluster::Cluster;
use xtask::samples::{GATE, GPU};
use xtask::upgrade::checks;
use xtask::upgrade::installation::{Installation, Version};
use xtask::upgrade::recording::{NAMESPACE, Recording};
use xtask::upgrade::reports::Cli;
use xtask::upgrade::scenario::{BLOCKING_JOBS, HELD_JOBS, Scenario, settle};
use xtask::upgrade::state::{ClusterState, Phase, check_state, decision};
use xtask::upgrade::stored::StoredJournal;
use xtask::{ValueExt, eventually, merged, tools};

use crate::{assert_contains, binary};

/// The clock that gpugate sees. It starts just after the recording, so that on any date no run time
/// is over, no period has ended and no evidence has expired.
struct RecordedClock {
    offset: SignedDuration,
}

impl RecordedClock {
    fn after(recorded: Timestamp) -> Self {
        let seconds = recorded.as_second() + 30 - Timestamp::now().as_second();
        Self { offset: SignedDuration::from_secs(seconds) }
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second((Timestamp::now() + self.offset).as_second()).unwrap()
    }

    /// The environment that gives a process this clock.
    fn env(&self) -> Result<Vec<(&'static str, String)>> {
        let mut env = tools::faketime_env()?;
        env.push(("FAKETIME", format!("{:+}", self.offset.as_secs())));
        Ok(env)
    }
}

/// Writes Kueue's part by hand, because a running Kueue would write today's date into the Workloads.
struct ManualKueue<'a> {
    api: &'a Api,
    clock: &'a RecordedClock,
}

impl ManualKueue<'_> {
    fn set_condition(
        &self,
        workload: &Value,
        kind: &str,
        status: &str,
        reason: &str,
    ) -> Result<()> {
        let mut conditions = self.api.reread(workload)?.items("/status/conditions").to_vec();
        conditions.retain(|condition| condition["type"] != kind);
        let time = self.clock.now().to_string();
        conditions.push(
            json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": time}),
        );
        self.api.patch_status(workload, &json!({"conditions": conditions}))?;
        Ok(())
    }

    fn wait(&self, object: &Value, what: &str, is_so: impl Fn(&Value) -> bool) -> Result<()> {
        eventually(&format!("{} to be {what}", object.name()), || {
            let stored = self.api.reread(object)?;
            ensure!(is_so(&stored), "{stored}");
            Ok(())
        })
    }

    /// Takes a held Workload through to its admission, and waits for gpugate at each of its steps.
    fn admit(&self, job: &Value, workload: &Value) -> Result<()> {
        self.wait(workload, "reactivated", |w| w["spec"]["active"] == true)?;
        self.wait(job, "ungated", |job| job.annotation(GATE).is_empty())?;
        self.api.patch(workload, &json!({"metadata": {"annotations": {GATE: null}}}))?;
        self.set_condition(workload, "Evicted", "False", "QuotaReserved")?;

        self.set_condition(workload, "QuotaReserved", "True", "QuotaReserved")?;
        let assignment = json!({"name": "main", "count": 1, "flavors": {GPU: "a100"}, "resourceUsage": {GPU: "2"}});
        let admission = json!({"clusterQueue": "gpus", "podSetAssignments": [assignment]});
        self.api.patch_status(workload, &json!({"admission": admission}))?;
        self.wait(workload, "allowed", |w| check_state(w) == "Ready")?;

        self.set_condition(workload, "Admitted", "True", "Admitted")?;
        self.wait(workload, "running", |w| Phase::of(w) == Phase::Running)
    }
}

#[test]
fn this_tree_takes_over_the_work_and_the_journal_that_the_release_left() -> Result<()> {
    let recording = Recording::load()?;
    let (before, reports) = (recording.state(), &recording.reports);
    let cluster = Cluster::start()?;
    cluster.install_third_party_crds()?;
    recording.restore(&cluster)?;
    let api = &cluster.admin;

    let clock = RecordedClock::after(reports.until);
    let mut cli = Cli::new(binary(), &cluster);
    cli.env = clock.env()?;
    checks::reports_agree(reports, &cli.reports(reports.until)?)?;

    // The API server has the real date, and would refuse a certificate that gpugate issued itself.
    let gpugate = cluster.start_gpugate_on_own_clock(binary(), &Value::Null, |command, _| {
        command.envs(cli.env.clone()).arg("--inject-ca").arg("--tls-dir").arg(&cluster.pki.folder);
    })?;
    cluster.register(&gpugate)?;
    gpugate.wait_until_deciding()?;
    settle();
    checks::work_is_undisturbed(&before, &ClusterState::read(api)?)?;
    checks::balances_agree(&before.budgets, &checks::recomputed_budgets(api)?)?;
    checks::past_usage_is_unchanged(reports, &cli.reports(reports.until)?)?;

    // A re-apply drops the labels that the release's webhook added, and this one puts them back.
    let mutated = &api.reread(before.job(NAMESPACE, "held-by-cap")?)?;
    let manifest_labels = json!({"team": mutated.label("team")});
    let reapply = json!([{"op": "replace", "path": "/metadata/labels", "value": manifest_labels}]);
    let reapplied = api.patch(mutated, &reapply)?;
    assert_eq!(reapplied["metadata"]["labels"], mutated["metadata"]["labels"]);
    assert_eq!(reapplied["spec"], mutated["spec"]);

    // An open run that this tree reads from the release's checkpoint is written back unchanged.
    let recorded_runs = recording.journal()?.checkpoint["book"]["open"].take();
    assert_ne!(recorded_runs, json!({}));
    Scenario { api, namespace: NAMESPACE }.force_checkpoint()?;
    let checkpoint = eventually("the checkpoint", || StoredJournal::read(api))?.checkpoint;
    for (uid, run) in recorded_runs.as_object().unwrap() {
        assert_eq!(checkpoint["book"]["open"][uid], *run);
    }

    let kueue = ManualKueue { api, clock: &clock };
    let workload_of = |job| before.workloads_of(job).next().unwrap();
    for name in BLOCKING_JOBS {
        let workload = workload_of(before.job(NAMESPACE, name)?);
        kueue.set_condition(workload, "Finished", "True", "Succeeded")?;
    }
    for (name, _) in HELD_JOBS {
        let job = before.job(NAMESPACE, name)?;
        kueue.admit(job, workload_of(job))?;
    }
    settle();
    eventually("the charges to match", || {
        let (until, state) = (clock.now(), ClusterState::read(api)?);
        checks::charges_match_workloads(&state, until, |from| cli.usage(from, until))
    })?;
    checks::chain_continues(reports, &cli)?;

    let mut other_history = reports.clone();
    other_history.verify["hash"] = format!("sha256:{}", "1".repeat(64)).into();
    assert_fails(checks::chain_continues(&other_history, &cli), "does not verify");
    Ok(())
}

/// The starts of the keys that have been added since the release. It skips all but those about pods,
/// which are written only in format 2.
const ADDED_KEYS: [&str; 16] = [
    "annotation(HOLD).assignedIn",
    "annotation(HOLD).plan",
    "checkpoint.book.open.*.shortGracePeriod",
    "entry(decision).envelope.details.owner_uid",
    "entry(decision).inputs.endsBy",
    "entry(decision).inputs.loads[].plannedPeak",
    "entry(decision).inputs.passed",
    "entry(decision).inputs.workload.podSets[].requests",
    "entry(reserve).run.shortGracePeriod",
    "checkpoint.book.chargedUntil",
    "checkpoint.book.lostReplicas",
    "checkpoint.book.open.*.steadyRate",
    "checkpoint.book.pods",
    "entry(pods)",
    "entry(reserve).run.steadyRate",
    "entry(decision).inputs.loads[].usedByPods",
];

/// A rollback needs this: the release must be able to read what this tree writes in format 1.
#[test]
fn this_tree_stores_every_key_of_the_release_and_only_known_new_ones() -> Result<()> {
    let recording = Recording::load()?;
    let released = recording.journal()?.keys(&recording.state().workloads);

    let installation = Installation::install(&Version::this_tree(binary()))?;
    let api = &installation.cluster.admin;
    Scenario { api, namespace: NAMESPACE }.leave_work()?;
    let ours = StoredJournal::read(api)?.keys(&ClusterState::read(api)?.workloads);

    let added: Vec<_> = ours
        .difference(&released)
        .filter(|key| !ADDED_KEYS.iter().any(|known| key.starts_with(known)))
        .collect();
    let dropped: Vec<_> = released.difference(&ours).collect();
    assert!(added.is_empty() && dropped.is_empty(), "added: {added:#?}\ndropped: {dropped:#?}");
    Ok(())
}

#[test]
fn the_recording_covers_the_format() -> Result<()> {
    let recording = Recording::load()?;
    let keys = recording.journal()?.keys(&recording.state().workloads);
    for key in [
        "annotation(ALLOW).resetsAt: string",
        "annotation(DENY).code: string",
        "annotation(HOLD).assigned[].flavors: object",
        "checkpoint.archives[].blob: object",
        "checkpoint.book.open.*.isElastic: boolean",
        "checkpoint.book.open.*.isService: boolean",
        "checkpoint.book.open.*.past[]: object",
        "checkpoint.book.vacancies.*: array",
        "entry(decision).inputs.budgets[].fit: string",
        "entry(decision).inputs.exceptions: object",
        "entry(decision).inputs.loads[].used: number",
        "entry(decision).inputs.workload.deadline: array",
        "entry(decision).inputs.workload.podSets[].placement.terms: array",
        "entry(decision).inputs.workload.podSets[].placement.tolerations: array",
        "entry(resize).shares[].gpus: number",
        "entry(terms).terms.grants[].expires: string",
        "head.segments[].digest: string",
        "in-use[]: array",
        "usage.rows[]: array",
    ] {
        assert!(keys.contains(key), "{key} is not in {keys:#?}");
    }
    Ok(())
}

#[track_caller]
fn assert_fails(check: Result<String>, words: &str) {
    assert_contains(&format!("{:#}", check.unwrap_err()), words);
}

#[test]
fn the_check_on_jobs_finds_one_that_was_stopped_lost_or_let_go() -> Result<()> {
    let before = Recording::load()?.state();
    checks::work_is_undisturbed(&before, &before)?;

    let position = |phase| before.workloads.iter().position(|w| Phase::of(w) == phase).unwrap();
    let (running, held) = (position(Phase::Running), position(Phase::Held));
    let readmitted =
        json!({"type": "Admitted", "status": "True", "lastTransitionTime": "2999-01-01T00:00:00Z"});
    let redecided = merged(decision(&before.workloads[running]), &json!({"id": "new"})).to_string();
    let changes = [
        (running, json!({"spec": {"active": false}}), "was Running"),
        (running, json!({"status": {"conditions": [readmitted]}}), "new Admitted condition"),
        (running, json!({"metadata": {"uid": "replaced"}}), "is gone"),
        (
            running,
            json!({"metadata": {"annotations": {"gpugate.dev/decision": redecided}}}),
            "had the decision",
        ),
        (held, json!({"spec": {"active": true}}), "was Held"),
    ];
    for (index, patch, words) in changes {
        let mut after = before.clone();
        json_patch::merge(&mut after.workloads[index], &patch);
        assert_fails(checks::work_is_undisturbed(&before, &after), words);
    }
    let mut after = before.clone();
    after.jobs[0]["metadata"]["generation"] = 99.into();
    assert_fails(checks::work_is_undisturbed(&before, &after), "was changed");
    Ok(())
}

#[test]
fn the_checks_on_figures_find_a_double_charge_a_lost_charge_and_a_refilled_budget() -> Result<()> {
    let recording = Recording::load()?;
    let (mut state, reports) = (recording.state(), &recording.reports);
    // The recorded report starts before the resizes, so the resized jobs cannot be compared with it.
    let is_resized = |name: &str| name.ends_with("shrinks") || name.ends_with("grows");
    state.jobs.retain(|job| !is_resized(job.name()));
    let mut rows = reports.usage.items("/rows").to_vec();
    rows.retain(|row| !is_resized(row.text("/workload")));
    let check_charges = |rows: &[Value]| {
        checks::charges_match_workloads(&state, reports.until, |_| Ok(json!({"rows": rows})))
    };
    check_charges(&rows)?;
    assert_fails(check_charges(&[&rows[..1], &rows].concat()), "GPU-seconds and is charged");
    assert_fails(check_charges(&rows[1..]), "GPU-seconds and is charged 0");

    let mut changed = reports.clone();
    changed.usage["rows"][0]["cost"] = "0.01".into();
    assert_fails(checks::past_usage_is_unchanged(reports, &changed), "0.01");
    assert_fails(checks::reports_agree(reports, &changed), "usage differs");

    let mut refilled = state.budgets.clone();
    let cost = &mut refilled[0]["status"]["cost"];
    cost["remaining"] = cost["limit"].clone();
    assert_fails(checks::balances_agree(&state.budgets, &refilled), "cost/remaining");
    Ok(())
}
