//! The parts of the test harness that other tests' checks rely on.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::cluster::Cluster;
use xtask::{ValueExt, eventually};

#[test]
fn a_watch_that_the_server_closes_misses_no_change() -> Result<()> {
    let cluster = Cluster::start()?;
    let api = &cluster.admin;
    let metadata = json!({"namespace": "default", "name": "large"});
    let data = json!({"padding": "x".repeat(100_000), "count": "0"});
    let config_map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    api.create(&config_map)?;
    let events = api.watch("/api/v1/namespaces/default/configmaps")?;

    // Nothing reads the events yet, so the watch falls behind until the server closes it.
    let mut count = 0;
    eventually("the server to close the watch", || {
        for _ in 0..20 {
            count += 1;
            api.patch(&config_map, &json!({"data": {"count": count.to_string()}}))?;
        }
        let metrics = api.get("/metrics")?;
        let is_closed = metrics.text("").lines().any(|line| {
            line.starts_with("apiserver_terminated_watchers_total{")
                && line.contains(r#"resource="configmaps""#)
        });
        ensure!(is_closed, "it is open after {count} changes");
        Ok(())
    })?;
    api.delete(&config_map)?;

    let summary =
        |event: Value| format!("{} {}", event.text("/type"), event.text("/object/data/count"));
    let mut expected = vec!["ADDED 0".to_owned()];
    expected.extend((1..=count).map(|count| format!("MODIFIED {count}")));
    expected.push(format!("DELETED {count}"));
    // A missed event would make the reader wait for ever, so it runs on a thread of its own.
    let length = expected.len();
    let reader = std::thread::spawn(move || events.take(length).map(summary).collect::<Vec<_>>());
    eventually("every event", || {
        ensure!(reader.is_finished(), "fewer than {length} have arrived");
        Ok(())
    })?;
    assert_eq!(reader.join().unwrap(), expected);
    Ok(())
}
