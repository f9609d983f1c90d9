//! The budget alerts, through a real Prometheus and a real Alertmanager with the guide's route.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use serde_json::{Value, json};
use xtask::https::read_message;
use xtask::process::{Process, Scratch, free_port};
use xtask::{ValueExt, debian, eventually, repo, samples};

use super::TestEnv;
use super::finance::adjust;

/// Starts a webhook receiver. Returns its port, and the path and the body of each request.
fn start_receiver() -> Result<(u16, Receiver<(String, Value)>)> {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0")?, mpsc::channel());
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream?);
            let (head, body) = read_message(&mut stream)?;
            stream
                .get_mut()
                .write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")?;
            sender.send((
                head.split(' ').nth(1).unwrap().to_owned(),
                serde_json::from_slice(&body)?,
            ))?;
        }
        anyhow::Ok(())
    });
    Ok((port, requests))
}

/// Starts Alertmanager with the guide's configuration, aimed at the receiver and with no delay.
fn start_alertmanager(scratch: &Scratch, port: u16, receiver: u16) -> Result<Process> {
    let guide = std::fs::read_to_string(repo("docs/budgets.md"))?;
    let block = guide.split("```").find_map(|block| block.strip_prefix("yaml\nroute:\n")).unwrap();
    let config = format!("route:\n  group_wait: 1s\n  group_interval: 1s\n{block}")
        .replace("https://hooks.example.com", &format!("http://127.0.0.1:{receiver}"));
    let mut command = debian::alertmanager()?;
    command.arg("--config.file").arg(scratch.write("alertmanager.yaml", config)?);
    command.arg("--storage.path").arg(scratch.path("alerts"));
    command.args([&format!("--web.listen-address=127.0.0.1:{port}"), "--cluster.listen-address="]);
    Process::start(command, &scratch.path("alertmanager.log"))
}

/// Starts Prometheus with the chart's rules, which fire at once here.
fn start_prometheus(scratch: &Scratch, gpugate: u16, alertmanager: u16) -> Result<Process> {
    let rules = std::fs::read_to_string(repo("charts/gpugate/files/alerts.yaml"))?;
    let rules =
        scratch.write("rules.yaml", &*Regex::new(r"for: \w+")?.replace_all(&rules, "for: 0s"))?;
    let at = |port| json!([{"targets": [format!("127.0.0.1:{port}")]}]);
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [rules],
        "scrape_configs": [{"job_name": "gpugate", "static_configs": at(gpugate)}],
        "alerting": {"alertmanagers": [{"static_configs": at(alertmanager)}]},
    });
    let mut command = Command::new(debian::prometheus()?);
    command.arg("--config.file").arg(scratch.write("prometheus.json", config.to_string())?);
    command.arg("--storage.tsdb.path").arg(scratch.path("data"));
    command.args([
        &format!("--web.listen-address=127.0.0.1:{}", free_port()?),
        "--rules.alert.resend-delay=1s",
    ]);
    Process::start(command, &scratch.path("prometheus.log"))
}

#[test]
fn a_budgets_alerts_reach_its_team_before_it_is_spent() -> Result<()> {
    let (env, scratch, port) = (TestEnv::shared(), Scratch::new()?, free_port()?);
    let api = &env.cluster.admin;
    let start = format!("{:.0}", Timestamp::now() - SignedDuration::from_hours(24 * 9));
    api.apply(&samples::namespace("alerted", &json!({"team": "speech"})))?;
    let budgets = [
        (
            "alerts-by-team",
            json!({"team": "vision", "labels": {"alerts": "a"}}),
            json!({"team": "vision", "labels": {"alerts": "a"}}),
            90,
        ),
        (
            "alerts-by-namespace",
            json!({"namespaces": ["alerted"]}),
            json!({"namespace": "alerted"}),
            50,
        ),
        ("alerts-of-nobody", json!({"users": ["alerted"]}), json!({"user": "alerted"}), 50),
    ];
    for (name, scope, payer, spent) in budgets {
        api.create(&samples::budget(
            name,
            &json!({"scope": scope, "period": "Once", "start": start, "gpuHours": 100}),
        ))?;
        adjust(
            api,
            name,
            json!({"charge": xtask::merged(payer, &json!({"gpuHours": spent, "at": start}))}),
        )?;
    }

    let (receiver, requests) = start_receiver()?;
    let mut servers = [
        start_alertmanager(&scratch, port, receiver)?,
        start_prometheus(&scratch, env.gpugate.admin_port, port)?,
    ];
    let mut received = std::collections::BTreeSet::new();
    eventually("the alerts", || {
        servers.iter_mut().try_for_each(Process::ensure_running)?;
        for (path, body) in requests.try_iter() {
            for alert in body
                .items("/alerts")
                .iter()
                .filter(|it| it.text("/labels/budget").starts_with("alerts-"))
            {
                let [name, budget, team] =
                    ["alertname", "budget", "team"].map(|it| alert["labels"][it].text(""));
                received.insert(format!("{path} {name} {budget} {team}"));
                assert!(!alert.text("/annotations/summary").contains("error"), "{alert}");
            }
        }
        ensure!(received.len() >= 4, "{received:?}");
        Ok(())
    })?;
    assert_eq!(
        Vec::from_iter(received),
        [
            "/platform GpugateBudgetRunsOut alerts-of-nobody ",
            "/speech GpugateBudgetRunsOut alerts-by-namespace speech",
            "/vision GpugateBudgetRunsOut alerts-by-team vision",
            "/vision GpugateBudgetThreshold alerts-by-team vision",
        ]
    );
    Ok(())
}
