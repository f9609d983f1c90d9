//! The AdmissionCheck and the console on the real API server, with 5,000 Workloads of which 1,000
//! are held.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::browser::{Browser, Console};
use xtask::cluster::{Cluster, SERVICE_ACCOUNT};
use xtask::gpugate::Gpugate;
use xtask::{ValueExt, eventually};

use crate::binary;
use crate::measure::{self, Memory, Rounds, metric};
use crate::workloads::{self, SMALL_BUDGET_TEAMS, State, TEAMS, WORKLOADS};

pub fn run() -> Result<()> {
    let cluster = workloads::start_cluster(TEAMS)?;
    time_to_ready(&cluster)?;

    // Each team has twenty Workloads. One runs and uses up the budget, so four gated ones are held.
    workloads::in_parallel(5000, |index| {
        let state =
            if (1..5).contains(&(index % 20)) { State::Gated } else { State::in_mix(index) };
        workloads::create(&cluster.admin, &index.to_string(), index / 20, state)
    })?;
    let gpugate = cluster.start_gpugate(binary(), &Value::Null)?;
    wait_for_holds(&cluster, &gpugate)?;

    writes_in_a_quiet_minute(&cluster)?;
    cost_of_a_decision(&cluster, &gpugate)?;
    console_load_times(&cluster)
}

fn time_to_ready(cluster: &Cluster) -> Result<()> {
    let start_once = || {
        let start = Instant::now();
        let gpugate = cluster.start_gpugate(binary(), &Value::Null)?;
        gpugate.wait_until_ready()?;
        let seconds = start.elapsed().as_secs_f64();
        gpugate.shut_down()?;
        Ok(seconds)
    };
    let [seconds] = Rounds::alternate_between(5, [&start_once])?;
    println!("Start to ready, s: {seconds:.2}");
    Ok(())
}

fn wait_for_holds(cluster: &Cluster, gpugate: &Gpugate) -> Result<()> {
    let workload_writes = || {
        let writes = cluster.writes_by(SERVICE_ACCOUNT)?;
        anyhow::Ok(
            writes.iter().filter(|write| write.text("/objectRef/resource") == "workloads").count(),
        )
    };
    eventually("1,000 holds to be written", || {
        let before = workload_writes()?;
        std::thread::sleep(Duration::from_secs(5));
        ensure!(metric(gpugate, "gpugate_held_workloads") == 1000.0);
        ensure!(workload_writes()? == before);
        Ok(())
    })
}

fn writes_in_a_quiet_minute(cluster: &Cluster) -> Result<()> {
    let earlier = cluster.writes_by(SERVICE_ACCOUNT)?.len();
    std::thread::sleep(Duration::from_secs(60));
    let mut counts = BTreeMap::<String, usize>::new();
    for write in &cluster.writes_by(SERVICE_ACCOUNT)?[earlier..] {
        let target = write.at("/objectRef");
        let resource = format!("{} {}", target.text("/resource"), target.text("/subresource"));
        *counts.entry(resource).or_default() += 1;
    }
    println!("Writes in a quiet minute: {counts:?}");
    Ok(())
}

/// Each Workload is allowed, admitted, annotated and deleted before the next one is created.
fn cost_of_a_decision(cluster: &Cluster, gpugate: &Gpugate) -> Result<()> {
    const COUNT: usize = 200;
    let api = &cluster.admin;
    let before = measure::cpu(&gpugate.process);
    for index in 0..COUNT {
        let (name, team) = (format!("probe-{index}"), SMALL_BUDGET_TEAMS + index);
        let workload = workloads::create(api, &name, team, State::QuotaReserved)?;
        let wait_for = |what, is_there: fn(&Value) -> bool| {
            eventually(what, || {
                ensure!(is_there(&api.reread(&workload)?));
                Ok(())
            })
        };
        wait_for("the check's answer", workloads::is_ready)?;
        api.patch_status(&workload, &json!({"conditions": State::Running.conditions()}))?;
        wait_for("the decision annotation", workloads::has_decision)?;
        api.delete(&workload)?;
    }
    let milliseconds = (measure::cpu(&gpugate.process) - before) / COUNT as f64 / 1000.0;
    println!(
        "Among 5,000 Workloads: {milliseconds:.1} ms of CPU for each decision, {:.0} MiB",
        Memory::of(&gpugate.process).peak
    );
    Ok(())
}

fn console_load_times(cluster: &Cluster) -> Result<()> {
    let browser = Browser::start()?;
    let start_console = || Console::start(binary(), &cluster.kubeconfig());
    let has_list = || -> Result<bool> { Ok(browser.text(".pages")?.contains("Page 1 of")) };
    // A page that is loading says so, and loads again by itself.
    let draw = |console: &Console, page: &str| {
        browser.open(&format!("{}{page}", console.url))?;
        ensure!(
            has_list()? || browser.text(".loading")?.contains("Loading"),
            "{}",
            browser.text("main")?
        );
        Ok(())
    };
    let wait_for_list = || {
        eventually("the list", || {
            ensure!(has_list()?);
            Ok(())
        })
    };
    // The first page that Chromium ever loads is slow, so it is not counted.
    let console = start_console()?;
    draw(&console, "workloads")?;
    wait_for_list()?;

    let first_page = || {
        let start = Instant::now();
        let console = start_console()?;
        draw(&console, "workloads")?;
        Ok(start.elapsed().as_secs_f64())
    };
    let first_list = || {
        let start = Instant::now();
        let console = start_console()?;
        draw(&console, "workloads")?;
        wait_for_list()?;
        Ok(start.elapsed().as_secs_f64())
    };
    let bare_list = || {
        let start = Instant::now();
        cluster.admin.get(WORKLOADS)?;
        Ok(start.elapsed().as_secs_f64())
    };
    let capacity = || {
        let start = Instant::now();
        ensure!(!cluster.report(binary(), &["capacity"])?.items("/rows").is_empty());
        Ok(start.elapsed().as_secs_f64())
    };
    let [first, full, bare, capacity] =
        Rounds::alternate_between(5, [&first_page, &first_list, &bare_list, &capacity])?;
    let [later, filtered] =
        Rounds::alternate(5, ["workloads", "workloads?state=policy"], |page| {
            let start = Instant::now();
            draw(&console, page)?;
            wait_for_list()?;
            Ok(start.elapsed().as_secs_f64())
        })?;
    println!(
        "The console, s from its start: the first page {first:.2}, the whole list {full:.2}; a bare list of them {bare:.2}"
    );
    println!(
        "A list after that, s: {later:.2}, filtered {filtered:.2}. gpugate capacity: {capacity:.2}"
    );
    Ok(())
}
