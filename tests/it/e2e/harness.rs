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
        let closed = r#"apiserver_terminated_watchers_total{group="",resource="configmaps"}"#;
        ensure!(metrics.text("").contains(closed), "it is open after {count} changes");
        Ok(())
    })?;
    api.delete(&config_map)?;

    let summary =
        |event: Value| format!("{} {}", event.text("/type"), event.text("/object/data/count"));
    let mut expected = vec!["ADDED 0".to_owned()];
    expected.extend((1..=count).map(|count| format!("MODIFIED {count}")));
    expected.push(format!("DELETED {count}"));
    assert_eq!(events.take(expected.len()).map(summary).collect::<Vec<_>>(), expected);
    Ok(())
}
