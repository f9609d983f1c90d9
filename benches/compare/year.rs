//! A year of 100,000 runs a month: the journal's size, a restart over it, and a month's report.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::cluster::NAMESPACE;
use xtask::{ValueExt, merged, samples, tools};

use crate::binary;
use crate::check::{furnished, metric};
use crate::measure::Rounds;

pub fn run() -> Result<()> {
    let cluster = furnished(0)?;
    // Only the library's own tests can run the desk and the journal with a clock of their own.
    let file = cluster.scratch.path("year.json");
    tools::run(
        tools::cargo()
            .args(["test", "--release", "--lib", "--", "--ignored", "write_a_year"])
            .env("GPUGATE_YEAR", &file),
    )?;
    let objects: Vec<Value> = serde_json::from_slice(&std::fs::read(file)?)?;
    let mut bytes = 0;
    for object in &objects {
        bytes +=
            object["binaryData"]["gz"].text("").len() * 3 / 4 + object["data"].to_string().len();
        cluster.admin.create(&merged(
            object.clone(),
            &json!({"metadata": {"namespace": NAMESPACE, "resourceVersion": null}}),
        ))?;
    }
    println!("{} ConfigMaps hold {:.0} MiB", objects.len(), bytes as f64 / f64::from(1 << 20));

    // A yearly budget has to read every row.
    cluster.admin.create(&samples::budget(
        "all",
        &json!({"period": "Once", "start": "2020-01-01", "gpuHours": 1e9}),
    ))?;
    let month = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * 60))
        .strftime("--month=%Y-%m")
        .to_string();
    let times = Rounds::alternate(3, 2, |index| {
        let start = Instant::now();
        if index == 1 {
            let report = tools::run(
                Command::new(binary())
                    .args(["usage", &month, "-ojson"])
                    .env("KUBECONFIG", cluster.kubeconfig()),
            )?;
            ensure!(
                serde_json::from_str::<Value>(&report)?["total"]["runs"].as_u64() > Some(90_000),
                "{report}"
            );
            return Ok(start.elapsed().as_secs_f64());
        }
        let mut gpugate = cluster.start_gpugate(binary(), &Value::Null)?;
        while metric(&gpugate, "gpugate_deciding") == 0.0 {
            std::thread::sleep(Duration::from_millis(20));
        }
        let took = start.elapsed().as_secs_f64();
        gpugate.process.signal("TERM")?;
        gpugate.process.wait().map(|_| took)
    })?;
    println!("s: from a start to deciding {:.2}, a month's report {:.2}", times[0], times[1]);
    Ok(())
}
