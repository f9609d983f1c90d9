//! The AdmissionCheck and the console on the real API server. The benchmark writes Kueue's part.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::api::{Api, path_of};
use xtask::browser::{Browser, Console};
use xtask::cluster::{Cluster, SERVICE_ACCOUNT};
use xtask::gpugate::Gpugate;
use xtask::{ValueExt, eventually, merged, repo, samples};

use crate::measure::{self, Rounds};
use crate::{binary, reviews};

pub const WORKLOADS: &str = "/apis/kueue.x-k8s.io/v1beta2/workloads";
const PAST: &str = "2026-01-01T00:00:00Z";

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Finished,
    Queued,
    Running,
    /// It will be held, if its team's budget is spent.
    Gated,
    /// It has quota, and waits for the check.
    Asking,
}

impl State {
    /// Of each twenty in a crowd.
    pub fn of(index: usize) -> Self {
        match index % 20 {
            0 => Self::Running,
            1 => Self::Gated,
            2..10 => Self::Queued,
            _ => Self::Finished,
        }
    }

    pub fn conditions(self) -> Vec<Value> {
        let kinds: &[&str] = match self {
            Self::Finished => &["QuotaReserved", "Admitted", "Finished"],
            Self::Running => &["QuotaReserved", "Admitted"],
            Self::Asking => &["QuotaReserved"],
            Self::Queued | Self::Gated => &[],
        };
        let now = format!("{:.0}", jiff::Timestamp::now());
        kinds.iter().map(|kind| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": now})).collect()
    }
}

pub fn job(name: &str, team: usize) -> Value {
    let labels = json!({"team": format!("team-{team}"), "cost-center": "cc-100"});
    let template = merged(
        reviews::job().at("/request/object/spec/template").clone(),
        &json!({"metadata": {"labels": labels}}),
    );
    samples::workload(
        "Job",
        &json!({"name": name, "namespace": "ml-vision", "uid": name, "labels": labels}),
        &template,
    )
}

pub fn workload(job: &Value, state: State) -> Value {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": job.name(), "uid": job["metadata"]["uid"], "controller": true});
    let spec = json!({"queueName": "gpu", "podSets": [{"name": "main", "count": 1, "template": job["spec"]["template"]}]});
    let conditions = state.conditions();
    let assignment = json!({"name": "main", "count": 1, "flavors": {samples::GPU: "l4"}, "resourceUsage": {samples::GPU: "1"}});
    let admission = (!conditions.is_empty())
        .then(|| json!({"clusterQueue": "gpus", "podSetAssignments": [assignment]}));
    let metadata = json!({
        "namespace": "ml-vision", "ownerReferences": [owner], "labels": {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]},
        "annotations": {samples::GATE: (state == State::Gated).then_some("gpugate.dev/admission-check")},
    });
    let status = json!({"conditions": conditions, "admission": admission, "admissionChecks": [entry("Pending")]});
    merged(
        samples::kueue("Workload", &format!("job-{}", job.name()), &spec),
        &json!({"metadata": metadata, "status": status}),
    )
}

pub fn is_ready(workload: &Value) -> bool {
    workload.text("/status/admissionChecks/0/state") == "Ready"
}

pub fn has_note(workload: &Value) -> bool {
    !workload.annotation("gpugate.dev/decision").is_empty()
}

fn entry(state: &str) -> Value {
    json!({"name": "gpugate", "state": state, "message": "", "lastTransitionTime": PAST})
}

/// With a cap, and a budget for each team. One running job spends that of a team below 250.
pub fn furnished(budgets: usize) -> Result<Cluster> {
    let cluster = Cluster::start()?;
    cluster.install_third_party_crds()?;
    cluster.apply_file(&repo("examples/cluster.yaml"))?;
    cluster.admin.apply(&samples::namespace("ml-vision", &Value::Null))?;
    cluster.admin.apply(&merged(
        crate::contenders::rules()?.remove(0),
        &json!({"spec": {"namespaceGPUQuota": {"*": 100_000}}}),
    ))?;
    in_parallel(budgets, |team| {
        let spec = json!({"scope": {"team": format!("team-{team}")}, "gpuHours": if team < 250 { 1.5 } else { 1e6 }, "period": "Once", "start": "2020-01-01"});
        cluster.admin.create(&samples::budget(&format!("team-{team}"), &spec)).map(drop)
    })?;
    Ok(cluster)
}

/// As many calls at once as gpugate makes.
fn in_parallel(count: usize, call: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let call = &call;
        let lanes: Vec<_> = (0..16)
            .map(|lane| scope.spawn(move || (lane..count).step_by(16).try_for_each(call)))
            .collect();
        lanes.into_iter().try_for_each(|lane| lane.join().unwrap())
    })
}

/// A Job, if gpugate will read it, and its Workload.
fn store(api: &Api, name: &str, team: usize, state: State) -> Result<Value> {
    let job = job(name, team);
    let job =
        if matches!(state, State::Finished | State::Queued) { job } else { api.create(&job)? };
    let workload = workload(&job, state);
    api.create(&workload)?;
    api.patch_status(&workload, &workload["status"])
}

pub fn metric(gpugate: &Gpugate, name: &str) -> f64 {
    let metrics = gpugate.admin("/metrics").unwrap().body;
    let values = metrics.text("").lines().filter(|line| line.starts_with(name));
    values.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}

pub fn burst() -> Result<()> {
    const COUNT: usize = 2000;
    let cluster = furnished(0)?;
    let api = &cluster.admin;
    let [bare, ours] = &Rounds::alternate(2, 2, |index| {
        in_parallel(COUNT, |job| {
            store(api, &format!("{job}"), job % 500, State::Asking).map(drop)
        })?;
        // The same kind of watch sees the last answer of both.
        let version =
            api.get(&format!("{WORKLOADS}?limit=1"))?["metadata"]["resourceVersion"].take();
        let events = api.watch_from(WORKLOADS, version.text(""))?;
        let watcher = std::thread::spawn(move || {
            let mut ready = std::collections::HashSet::new();
            let answered = events.filter(|event| is_ready(&event["object"]));
            answered
                .take_while(|event| {
                    ready.insert(event["object"].name().to_owned());
                    ready.len() < COUNT
                })
                .for_each(drop);
            Instant::now()
        });
        let (gpugate, start) = if index == 0 {
            let start = Instant::now();
            in_parallel(COUNT, |job| {
                let object = merged(
                    samples::kueue("Workload", &format!("job-{job}"), &Value::Null),
                    &json!({"spec": null, "metadata": {"namespace": "ml-vision"}, "status": {"admissionChecks": [entry("Ready")]}}),
                );
                api.send(
                    "PATCH",
                    &format!("{}/status?fieldManager=bare&force=true", path_of(&object)),
                    &object,
                )?
                .ok()
                .map(drop)
            })?;
            (None, start)
        } else {
            let gpugate = cluster.start_gpugate(binary(), &json!({"leaseDuration": "15s"}))?;
            // From when it leads, so its list of them is part of its time.
            while metric(&gpugate, "gpugate_leader") == 0.0 {
                std::thread::sleep(Duration::from_millis(20));
            }
            (Some(gpugate), Instant::now())
        };
        let rate = COUNT as f64 / (watcher.join().unwrap() - start).as_secs_f64();
        if let Some(mut gpugate) = gpugate {
            gpugate.process.signal("TERM")?;
            gpugate.process.wait()?;
        }
        for path in [
            "/apis/kueue.x-k8s.io/v1beta2/namespaces/ml-vision/workloads",
            "/apis/batch/v1/namespaces/ml-vision/jobs",
        ] {
            api.send("DELETE", path, &json!({"propagationPolicy": "Background"}))?.ok()?;
        }
        Ok(rate)
    })?[..] else {
        unreachable!()
    };
    println!(
        "A second: bare status patches {bare}, gpugate's answers {ours}; ratio {:.2}",
        ours.over(bare)
    );
    Ok(())
}

/// Start to ready, and then 5,000 Workloads of which 1,000 are held.
pub fn cluster() -> Result<()> {
    let cluster = furnished(500)?;
    let starts = Rounds::alternate(5, 1, |_| {
        let (start, mut gpugate) = (Instant::now(), cluster.start_gpugate(binary(), &Value::Null)?);
        gpugate.wait_until_ready()?;
        let took = start.elapsed().as_secs_f64();
        gpugate.process.signal("TERM")?;
        gpugate.process.wait().map(|_| took)
    })?;
    println!("Start to ready, s: {:.2}", starts[0]);

    in_parallel(5000, |index| {
        let (state, team) = match (index % 20, State::of(index)) {
            (1..5, _) => (State::Gated, index / 20),
            (_, state) => (state, index / 20),
        };
        store(&cluster.admin, &index.to_string(), team, state).map(drop)
    })?;
    let gpugate = cluster.start_gpugate(binary(), &Value::Null)?;
    let writes = || cluster.writes_by(SERVICE_ACCOUNT);
    let work = || {
        anyhow::Ok(
            writes()?
                .iter()
                .filter(|write| write.text("/objectRef/resource") == "workloads")
                .count(),
        )
    };
    eventually("1,000 holds to be written", || {
        let before = work()?;
        std::thread::sleep(Duration::from_secs(5));
        ensure!(metric(&gpugate, "gpugate_held_workloads") == 1000.0 && work()? == before);
        Ok(())
    })?;
    let (before, mut counts) =
        (writes()?.len(), std::collections::BTreeMap::<String, usize>::new());
    std::thread::sleep(Duration::from_secs(60));
    for write in &writes()?[before..] {
        *counts
            .entry(format!(
                "{} {}",
                write.text("/objectRef/resource"),
                write.text("/objectRef/subresource")
            ))
            .or_default() += 1;
    }
    println!("Writes in a quiet minute: {counts:?}");

    let (before, count) = (measure::cpu(&gpugate.process), 200);
    for index in 0..count {
        let workload =
            store(&cluster.admin, &format!("probe-{index}"), 250 + index, State::Asking)?;
        let wait = |what, is_so: fn(&Value) -> bool| {
            eventually(what, || {
                ensure!(is_so(&cluster.admin.reread(&workload)?));
                Ok(())
            })
        };
        wait("its answer", is_ready)?;
        cluster
            .admin
            .patch_status(&workload, &json!({"conditions": State::Running.conditions()}))?;
        wait("its note", has_note)?;
        cluster.admin.delete(&workload)?;
    }
    let each = (measure::cpu(&gpugate.process) - before) / count as f64 / 1000.0;
    println!(
        "Among 5,000 Workloads: {each:.1} ms of CPU for each decision, {:.0} MiB",
        measure::memory(&gpugate.process, "VmHWM")
    );

    let (browser, start_console) =
        (Browser::start()?, || Console::start(binary(), &cluster.kubeconfig()));
    let open = |console: &Console, view: &str| {
        let start = Instant::now();
        browser.open(&format!("{}{view}", console.url))?;
        eventually("the end of the list", || {
            ensure!(browser.text(".pages")?.contains("Page 1 of"));
            Ok(())
        })?;
        Ok(start.elapsed().as_secs_f64())
    };
    // Chromium's own first page is slow, and is left out.
    let console = start_console()?;
    open(&console, "workloads")?;
    let first = Rounds::alternate(5, 2, |index| {
        if index == 0 {
            return open(&start_console()?, "workloads");
        }
        let start = Instant::now();
        cluster.admin.get(WORKLOADS).map(|_| start.elapsed().as_secs_f64())
    })?;
    let later = Rounds::alternate(5, 2, |index| {
        open(&console, ["workloads", "workloads?state=policy"][index])
    })?;
    println!(
        "The console's list, s: first after its start {:.2}, then {:.2}, filtered {:.2}; a bare list of them {:.2}",
        first[0], later[0], later[1], first[1]
    );
    Ok(())
}
