//! A year of 100,000 runs a month: the journal's size, a restart over it, a month's report, and
//! its archive.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use xtask::clock::Clock;
use xtask::cluster::{Cluster, NAMESPACE};
use xtask::process::Process;
use xtask::s3::{BUCKET, S3Server};
use xtask::{ValueExt, eventually, merged, samples, tools};

use crate::measure::{self, Rounds};
use crate::{binary, workloads};

pub fn run() -> Result<()> {
    let cluster = workloads::start_cluster(0)?;
    store_a_years_journal(&cluster)?;
    // This budget covers the whole year, so a starting leader has to read every usage record.
    let spec = json!({"period": "Once", "start": "2020-01-01", "gpuHours": 1e9});
    cluster.admin.create(&samples::budget("all", &spec))?;

    let [restart, report] =
        Rounds::alternate_between(3, [&|| time_restart(&cluster), &|| time_report(&cluster)])?;
    println!("s: from a start to deciding {restart:.2}, a month's report {report:.2}");
    archive(&cluster)
}

/// Reprices a month, archives the whole journal to a real S3 server, and reads it back.
fn archive(cluster: &Cluster) -> Result<()> {
    // The leader's clock moves on by a month, so that the reprice's lines are in a finished one.
    let (clock, s3, url) = (Clock::new()?, S3Server::start()?, format!("s3://{BUCKET}/year"));
    let days_ago =
        |days: i64| format!("{:.0}", Timestamp::now() - SignedDuration::from_hours(24 * days));
    let reprice = json!({"reprice": {"flavor": "a100", "price": "2", "from": days_ago(60), "to": days_ago(30)}});
    let author = json!({"metadata": {"annotations": {"gpugate.dev/author": "finance"}}});
    let gpugate =
        cluster.start_gpugate_on_own_clock(binary(), &Value::Null, |it, _| clock.attach(it))?;
    measure::wait_for_gauge(&gpugate, "gpugate_deciding");
    let start = Instant::now();
    let adjustment =
        cluster.admin.create(&merged(samples::adjustment("month", &reprice), &author))?;
    eventually("the reprice", || {
        ensure!(cluster.admin.reread(&adjustment)?.is("Applied"));
        Ok(())
    })?;
    println!("s: a reprice of one month {:.1}", start.elapsed().as_secs_f64());
    clock.set_ahead(32 * 86_400)?;
    std::thread::sleep(std::time::Duration::from_secs(20));
    gpugate.shut_down()?;

    let commands: [(&str, &[&str]); 4] = [
        ("the first run of archive", &["archive", &url]),
        ("the next run", &["archive", &url]),
        ("verify", &["evidence", "verify", "--archive", &url]),
        ("usage", &["usage", "--from=2020-01", "--archive", &url]),
    ];
    for (name, arguments) in commands {
        let mut command = Command::new(binary());
        s3.attach(command.args(arguments).env("KUBECONFIG", cluster.kubeconfig()), "writer");
        let start = Instant::now();
        let mut process = Process::start(command, &cluster.scratch.path(name))?;
        let peak = measure::peak_until_exit(&process);
        ensure!(process.wait()?.success(), "{}", process.tail());
        let summary = process.log().lines().next().unwrap_or_default().to_owned();
        println!(
            "{name}: {:.0} s, at the peak {peak:.0} MiB. {summary}",
            start.elapsed().as_secs_f64()
        );
    }
    Ok(())
}

fn store_a_years_journal(cluster: &Cluster) -> Result<()> {
    // A unit test writes the journal, because only the library can run on a simulated clock.
    let file = cluster.scratch.path("year.json");
    let test = ["test", "--release", "--lib", "--", "--ignored", "write_a_year"];
    tools::run(tools::cargo().args(test).env("GPUGATE_YEAR", &file))?;

    let config_maps: Vec<Value> = serde_json::from_slice(&std::fs::read(file)?)?;
    let metadata = json!({"metadata": {"namespace": NAMESPACE, "resourceVersion": null}});
    let mut bytes = 0;
    for config_map in &config_maps {
        let base64_length = config_map.text("/binaryData/gz").len();
        bytes += base64_length * 3 / 4 + config_map["data"].to_string().len();
        cluster.admin.create(&merged(config_map.clone(), &metadata))?;
    }
    println!("{} ConfigMaps hold {:.0} MiB", config_maps.len(), bytes as f64 / f64::from(1 << 20));
    Ok(())
}

fn time_restart(cluster: &Cluster) -> Result<f64> {
    let start = Instant::now();
    let gpugate = cluster.start_gpugate(binary(), &Value::Null)?;
    measure::wait_for_gauge(&gpugate, "gpugate_deciding");
    let seconds = start.elapsed().as_secs_f64();
    gpugate.shut_down()?;
    Ok(seconds)
}

fn time_report(cluster: &Cluster) -> Result<f64> {
    let two_months_ago = Timestamp::now() - SignedDuration::from_hours(24 * 60);
    let month = two_months_ago.strftime("--month=%Y-%m").to_string();
    let mut usage = Command::new(binary());
    usage.args(["usage", &month, "-ojson"]).env("KUBECONFIG", cluster.kubeconfig());

    let start = Instant::now();
    let report: Value = serde_json::from_str(&tools::run(&mut usage)?)?;
    ensure!(report["total"]["runs"].as_u64() > Some(90_000), "{report}");
    Ok(start.elapsed().as_secs_f64())
}
