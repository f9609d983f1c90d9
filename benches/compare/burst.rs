//! How fast gpugate answers 2,000 Workloads that all have quota, beside bare status patches.

use std::collections::HashSet;
use std::thread::JoinHandle;
use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::api::{Api, path_of};
use xtask::{ValueExt, merged, samples};

use crate::binary;
use crate::measure::{self, Rounds};
use crate::workloads::{self, NAMESPACE, State, TEAMS, WORKLOADS, in_parallel};

const COUNT: usize = 2000;

pub fn run() -> Result<()> {
    let cluster = workloads::start_cluster(0)?;
    let api = &cluster.admin;
    let bare_patches = || {
        let last_answer = create_and_watch(api)?;
        let start = Instant::now();
        in_parallel(COUNT, |index| set_ready(api, index))?;
        let rate = rate(start, last_answer);
        delete_all(api)?;
        Ok(rate)
    };
    let gpugate = || {
        let last_answer = create_and_watch(api)?;
        let gpugate = cluster.start_gpugate(binary(), &json!({"leaseDuration": "15s"}))?;
        // The clock starts when gpugate becomes leader, so the time includes listing the Workloads.
        measure::wait_for_gauge(&gpugate, "gpugate_leader");
        let rate = rate(Instant::now(), last_answer);
        gpugate.shut_down()?;
        delete_all(api)?;
        Ok(rate)
    };
    let [bare, ours] = Rounds::alternate_between(2, [&bare_patches, &gpugate])?;
    println!(
        "Writes a second: bare status patches {bare}, gpugate's answers {ours}; ratio {:.2}",
        ours.divided_by(&bare)
    );
    Ok(())
}

/// Creates the Workloads, and starts a thread that returns the time at which the last became Ready.
/// Both contenders are timed by this same watch.
fn create_and_watch(api: &Api) -> Result<JoinHandle<Instant>> {
    in_parallel(COUNT, |index| {
        workloads::create(api, &index.to_string(), index % TEAMS, State::QuotaReserved)
    })?;
    let list = api.get(&format!("{WORKLOADS}?limit=1"))?;
    let mut events = api.watch_from(WORKLOADS, list.text("/metadata/resourceVersion"))?;
    Ok(std::thread::spawn(move || {
        let mut ready = HashSet::new();
        while ready.len() < COUNT {
            let workload = &events.next().unwrap()["object"];
            if workloads::is_ready(workload) {
                ready.insert(workload.name().to_owned());
            }
        }
        Instant::now()
    }))
}

fn rate(start: Instant, last_answer: JoinHandle<Instant>) -> f64 {
    COUNT as f64 / (last_answer.join().unwrap() - start).as_secs_f64()
}

/// The least that a check can do: one server-side apply of its entry.
fn set_ready(api: &Api, index: usize) -> Result<Value> {
    let status = json!({"admissionChecks": [workloads::check_entry("Ready")]});
    let object = merged(
        samples::kueue("Workload", &format!("job-{index}"), &Value::Null),
        &json!({"spec": null, "metadata": {"namespace": NAMESPACE}, "status": status}),
    );
    let path = format!("{}/status?fieldManager=bare&force=true", path_of(&object));
    api.send("PATCH", &path, &object)?.ok()
}

fn delete_all(api: &Api) -> Result<()> {
    for path in [
        format!("/apis/kueue.x-k8s.io/v1beta2/namespaces/{NAMESPACE}/workloads"),
        format!("/apis/batch/v1/namespaces/{NAMESPACE}/jobs"),
    ] {
        api.send("DELETE", &path, &json!({"propagationPolicy": "Background"}))?.ok()?;
    }
    Ok(())
}
