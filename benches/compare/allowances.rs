//! The allowances of 1,000 namespaces: how fast they are written while all of them change, and that
//! none is written in a quiet cluster.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use xtask::cluster::{Cluster, SERVICE_ACCOUNT};
use xtask::{ValueExt, samples};

use crate::binary;
use crate::measure::{self, Memory};
use crate::workloads::{self, State};

const NAMESPACES: usize = 1000;
/// About the time in which every allowance is written once.
const ONE_ROUND: Duration = Duration::from_secs(225);
const QUIET_TIME: Duration = Duration::from_secs(70);

pub fn run() -> Result<()> {
    let cluster = workloads::start_cluster(0)?;
    workloads::in_parallel(NAMESPACES, |index| {
        let name = format!("tenant-{index}");
        cluster.admin.create(&samples::namespace(&name, &json!({"team": name})))?;
        cluster.admin.create(&samples::local_queue(&name, "gpu", "gpus"))
    })?;
    // This budget covers every namespace, so one running job changes every allowance all the time.
    let everyone = json!({"period": "Once", "start": "2020-01-01", "gpuHours": 1e6});
    cluster.admin.create(&samples::budget("everyone", &everyone))?;
    let running = workloads::create(&cluster.admin, "busy", 0, State::Running)?;
    let mut gpugate = cluster.start_gpugate(binary(), &Value::Null)?;
    gpugate.wait_until_deciding()?;

    let cpu_before = measure::cpu(&gpugate.process);
    sleep(ONE_ROUND);
    let busy_cpu = (measure::cpu(&gpugate.process) - cpu_before) / ONE_ROUND.as_micros() as f64;
    cluster.admin.delete(&running)?;
    let mut writes = allowance_writes(&cluster)?;
    loop {
        sleep(Duration::from_secs(15));
        let earlier = std::mem::replace(&mut writes, allowance_writes(&cluster)?);
        if earlier.len() == writes.len() {
            break;
        }
    }
    let mut by_namespace: HashMap<&str, Vec<f64>> = HashMap::new();
    for (time, namespace) in &writes {
        by_namespace.entry(namespace).or_default().push(*time);
    }
    ensure!(by_namespace.len() > NAMESPACES, "only {} were written", by_namespace.len());
    let gaps = by_namespace.values().flat_map(|times| times.windows(2).map(|two| two[1] - two[0]));
    let spans = |count: usize| writes.windows(count + 1).map(move |some| some[count].0 - some[0].0);
    let [one_second, one_minute] = [5, 300].map(|count| spans(count).fold(f64::MAX, f64::min));
    println!("{} writes to {} allowances", writes.len(), by_namespace.len());
    println!("s: the least for 5 writes {one_second:.3}, for 300 {one_minute:.1}");
    println!(
        "s: the least between two writes of one allowance {:.0}",
        gaps.fold(f64::MAX, f64::min)
    );
    println!("MiB: {}", Memory::of(&gpugate.process));

    let cpu_before = measure::cpu(&gpugate.process);
    sleep(QUIET_TIME);
    let quiet_cpu = (measure::cpu(&gpugate.process) - cpu_before) / QUIET_TIME.as_micros() as f64;
    gpugate.restart()?;
    gpugate.wait_until_deciding()?;
    sleep(QUIET_TIME);
    println!(
        "% of a core: while all change {:.1}, while quiet {:.1}",
        busy_cpu * 100.0,
        quiet_cpu * 100.0
    );
    println!(
        "writes while quiet, with a change of leader: {}",
        allowance_writes(&cluster)?.len() - writes.len()
    );
    Ok(())
}

/// Returns when the API server received each write, in seconds, and its namespace.
fn allowance_writes(cluster: &Cluster) -> Result<Vec<(f64, String)>> {
    let mut writes = Vec::new();
    for record in cluster.writes_by(SERVICE_ACCOUNT)? {
        if record.text("/objectRef/resource") == "gpuallowances" {
            let time: Timestamp = record.text("/requestReceivedTimestamp").parse()?;
            writes.push((
                time.as_microsecond() as f64 / 1e6,
                record.text("/objectRef/namespace").to_owned(),
            ));
        }
    }
    Ok(writes)
}
